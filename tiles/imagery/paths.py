"""Resolve the user's files, directories, globs and URLs to rasters and services.

A raster inside a container file is addressed by a subpath, as if the file were a directory:
ortho.zip/north.tif, photos.gpkg/2024.
"""

import glob
import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tiles.errors import TilesError
from tiles.imagery import geopackage

UNSUPPORTED_SUFFIXES = {".ecw": "ECW", ".sid": "MrSID", ".jxl": "JPEG XL"}
RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".vrt", ".png", ".jpg", ".jpeg", ".img", ".mbtiles"}
RASTER_SUFFIXES |= UNSUPPORTED_SUFFIXES.keys()
ARCHIVE_SUFFIXES = {".7z", ".rar", ".tar", ".tgz", ".gz", ".bz2", ".xz"}  # need extraction
TILE_NAME = re.compile(r"\d+\.(png|jpe?g|webp)", re.I)
TEMPLATE = re.compile(r"\{(x|tilecol|col|q|quadkey|bbox-epsg-3857)\}", re.I)
_URL = re.compile(r"(wmt?s:)?https?://", re.I)
_URL_LIKE = re.compile(r"https?:/|\?[\w-]+=", re.I)
_OGC = re.compile(r"^wmt?s:|[?&](service=wmt?s|request=get(map|tile|capabilities))\b", re.I)
_GDAL_NAMES = re.compile(r'GPKG:"?(.+?)"?:([^:]+)|/vsizip/\{?(.+?\.zip)\}?(?:/(.*))?', re.I)


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_malformed_url(location: str) -> bool:
    """Return True if `location` resembles a URL but is neither a URL nor an existing path.

    It may contain an API key, so a file-not-found message must not include it.
    """
    is_url_like = _URL_LIKE.search(location) and not is_url(location)
    return bool(is_url_like) and not os.path.exists(location)


def is_service(pattern: str) -> bool:
    """Return True if `pattern` names a tile pyramid, remote or local, rather than raster files."""
    if not is_url(pattern):
        return bool(
            find_pyramid_levels(pattern) if os.path.exists(pattern) else TEMPLATE.search(pattern)
        )
    path = pattern.partition("?")[0].lower()
    has_ogc_path = re.search("wmt?s", path) and get_suffix(path) not in RASTER_SUFFIXES
    return bool(TEMPLATE.search(unquote(pattern)) or _OGC.search(pattern) or has_ogc_path)


def find_pyramid_levels(directory: str) -> dict[int, str]:
    """Return the tile file suffix for each zoom level of a z/x/y `directory`."""
    levels = {}
    for level in _list_numeric_directories(directory):
        columns = _list_numeric_directories(level)
        if columns and int(level.name) <= 30 and int(columns[0].name) < 2 ** int(level.name):
            names = os.listdir(columns[0])
            tile_name = next(filter(TILE_NAME.fullmatch, names), None)
            # Rasters may also be stored in numbered directories, but they have world files.
            if tile_name and not any(get_suffix(name).endswith(("w", ".wld")) for name in names):
                levels[int(level.name)] = os.path.splitext(tile_name)[1]
    return levels


def get_host(url: str) -> str:
    return re.split("[/?#]", url.partition("://")[2])[0].rpartition("@")[2]


def get_display_name(location: str) -> str:
    """Return a display name without possible secrets: password, query or a service's path."""
    if not is_url(location):
        return os.path.basename(location.rstrip("/" + os.sep))
    name = "" if is_service(location) else Path(urlsplit(location).path).name
    return name if get_suffix(name) else get_host(location)


def redact_credentials(text: str) -> str:
    """Remove the credentials and query from each URL in the GDAL message `text`."""
    return re.sub(r"(?<=://)[^\s/]*@|\?[^\s'\"]+", "", text)


def get_suffix(location: str) -> str:
    return os.path.splitext(location)[1].lower()


def normalise_pattern(user_input: str | os.PathLike[str]) -> str:
    """Convert GDAL's GPKG: and /vsizip/ syntax to a subpath; strip a URL or expand ~."""
    user_input = os.fspath(user_input)
    if (match := _GDAL_NAMES.fullmatch(user_input)) and not os.path.exists(user_input):
        user_input = os.path.join(*filter(None, match.groups()))
    return user_input.strip() if is_url(user_input.strip()) else os.path.expanduser(user_input)


def split_subpath(location: str) -> tuple[str, str]:
    """Split `location` into a file and the subpath inside it, which may be empty."""
    if not (is_url(location) or os.path.exists(location)):
        file = location
        while file != os.path.dirname(file) and not os.path.exists(file):
            file = os.path.dirname(file)
        if os.path.isfile(file):
            return file, Path(location).relative_to(file).as_posix()
    return location, ""


def is_present(pattern: str) -> bool:
    root = pattern.partition("{")[0] if is_service(pattern) else split_subpath(pattern)[0]
    return is_url(pattern) or os.path.exists(root or ".") or bool(glob.glob(pattern))


def get_raster_signature(location: str) -> tuple[int, int] | None:
    """Return a signature that changes whenever a local raster does, or None if it is no file."""
    file = split_subpath(location)[0]
    if not os.path.isfile(file):
        return None
    if geopackage.has_tiles_and_features(file):
        return geopackage.compute_tiles_signature(file)
    stat_result = os.stat(file)
    return stat_result.st_size, stat_result.st_mtime_ns


def find_rasters(patterns: Iterable[str]) -> dict[str, bool]:
    """Map each raster's location to True if it was named explicitly, False if found by search."""
    is_explicit: dict[str, bool] = {}
    for pattern in patterns:
        if is_service(pattern):
            continue
        file, subpath = split_subpath(pattern)
        if is_url(pattern):
            is_explicit[pattern] = True
        elif os.path.isfile(file) and (subpath or get_suffix(file) != ".zip"):
            is_explicit[os.path.abspath(pattern)] = True
        else:
            is_explicit = dict.fromkeys(_search_rasters(pattern), False) | is_explicit
    return is_explicit


def _search_rasters(pattern: str) -> list[str]:
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        # Retry with literal brackets, as in "survey [2024]/*.tif".
        matches = glob.glob(pattern.replace("[", "[[]"), recursive=True)
    if not matches:
        raise TilesError(
            f"{pattern} does not exist. Expected a raster file, a directory or a glob."
        )
    all_paths = [
        os.path.abspath(file)
        for match in matches
        for file in ([match] if os.path.isfile(match) else _list_descendants(match))
    ]
    files = [file for file in all_paths if _is_raster(file)]
    extracted_names = set(map(get_display_name, files))
    archives = [file for file in all_paths if get_suffix(file) == ".zip" and os.path.isfile(file)]
    files += [
        member
        for archive in archives
        for member in _list_zipped_rasters(archive)
        if get_display_name(member) not in extracted_names
    ]
    if not files:
        suffixes = ", ".join(sorted(RASTER_SUFFIXES - UNSUPPORTED_SUFFIXES.keys() | {".gpkg"}))
        unsupported_archives = [
            get_display_name(file) for file in all_paths if get_suffix(file) in ARCHIVE_SUFFIXES
        ]
        hint = f" Extract {unsupported_archives[0]} first." if unsupported_archives else ""
        raise TilesError(
            f"{pattern} contains no rasters. Supported extensions, also inside a .zip: "
            f"{suffixes}.{hint}"
        )
    # A VRT next to its source rasters would duplicate their pixels.
    return sorted([file for file in files if get_suffix(file) != ".vrt"] or files)


def _is_raster(file: str) -> bool:
    return get_suffix(file) in RASTER_SUFFIXES or bool(geopackage.list_tables(file, "tiles"))


def _list_zipped_rasters(archive: str) -> list[str]:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            names = zip_file.namelist()
    except zipfile.BadZipFile:
        raise TilesError(
            f"{get_display_name(archive)} is a truncated or corrupt ZIP file. Download it again, "
            "or remove it from the input."
        ) from None
    visible_names = [name for name in names if not get_display_name(name).startswith(".")]
    return [
        os.path.join(archive, name) for name in visible_names if get_suffix(name) in RASTER_SUFFIXES
    ]


def _list_numeric_directories(directory: str | Path) -> list[Path]:
    names = os.listdir(directory) if os.path.isdir(directory) else []
    entries = (Path(directory, name) for name in sorted(names) if name.isdecimal())
    return [entry for entry in entries if entry.is_dir()]


def _list_descendants(directory: str) -> list[str]:
    return glob.glob(os.path.join(glob.escape(directory), "**", "*"), recursive=True)
