"""Rasters inside container files: zip members, GeoPackage tables, pages and variables."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rasterio.io import DatasetReader

from tiles.errors import TilesError, UnreadableError, make_zoom_error
from tiles.imagery import geopackage
from tiles.imagery.paths import get_display_name, get_suffix, is_url, split_subpath
from tiles.imagery.sheets.gdal import open_raster


@dataclass(frozen=True)
class OpenArguments:
    """The path and open options that GDAL needs to open a raster."""

    path: str
    options: tuple[tuple[str, str], ...] = ()


def resolve_open_arguments(location: str, zoom: int | None) -> OpenArguments:
    """Return GDAL's open arguments for `location`.

    Raises if it has several tile tables and names none of them.
    """
    file, subpath = split_subpath(location)
    if get_suffix(file) == ".zip":
        return OpenArguments(f"/vsizip/{{{file}}}/{subpath}")
    if tables := geopackage.list_tables(file, "tiles"):
        table = _select_subdataset(file, subpath, tables)
        return OpenArguments(file, (("table", table), *_get_zoom_options(file, table, zoom)))
    if geopackage.list_tables(file, "features"):
        raise TilesError(
            f"{get_display_name(file)} contains vector data; expected imagery. Give the imagery "
            "first and the footprints last."
        )
    if not subpath:
        return OpenArguments(
            file, _get_zoom_options(file, "tiles", zoom) if get_suffix(file) == ".mbtiles" else ()
        )
    with open_raster(file) as dataset:
        subdatasets = _list_subdatasets(dataset)
    return OpenArguments(subdatasets[_select_subdataset(file, subpath, list(subdatasets))])


def require_single_raster(dataset: DatasetReader, location: str) -> None:
    """Raise if `dataset` has several rasters and `location` names none of them.

    Thumbnails and masks, which have no georeferencing, are ignored.
    """
    if not split_subpath(location)[1] and len(subdatasets := _list_subdatasets(dataset)) > 1:
        georeferenced = [
            name
            for name, path in subdatasets.items()
            if not dataset.count or _is_georeferenced(path)
        ]
        if len(georeferenced) > 1:
            _select_subdataset(location, "", georeferenced)


def read_sidecar(location: str, suffix: str) -> bytes | None:
    """Return the content of the sidecar file with `suffix` in lower or upper case, or None."""
    file, subpath = split_subpath(location)
    for variant in () if is_url(location) else (suffix, suffix.upper()):
        with suppress(FileNotFoundError, KeyError):
            if get_suffix(file) != ".zip":
                return Path(file).with_suffix(variant).read_bytes()
            with zipfile.ZipFile(file) as archive:
                return archive.read(str(PurePosixPath(subpath).with_suffix(variant)))
    return None


def _get_zoom_options(file: str, table: str, zoom: int | None) -> tuple[tuple[str, str], ...]:
    """Return the open options for `zoom`. If it is None, coarser levels serve as overviews."""
    if zoom is None:
        return ()
    if (levels := geopackage.list_zoom_levels(file, table)) and zoom not in levels:
        raise make_zoom_error(get_display_name(file), zoom, levels)
    return (("zoom_level", str(zoom)),)


def _list_subdatasets(dataset: DatasetReader) -> dict[str, str]:
    """Return GDAL's path for each subdataset, by page number or variable name."""
    paths = [path for tag, path in dataset.tags(ns="SUBDATASETS").items() if tag.endswith("_NAME")]
    is_paged = dataset.driver == "GTiff"
    return {path.split(":")[1 if is_paged else -1].strip('/"'): path for path in paths}


def _is_georeferenced(path: str) -> bool:
    with suppress(UnreadableError), open_raster(path) as page:
        return not page.transform.is_identity
    return False


def _select_subdataset(file: str, subpath: str, available: list[str]) -> str:
    if subpath in available or (len(available) == 1 and not subpath):
        return subpath or available[0]
    name = get_display_name(file)
    if not available:
        raise TilesError(
            f'{name} is a single raster, with no subdataset "{subpath}". Pass only the file path.'
        )
    problem = f'has no raster "{subpath}"' if subpath else "contains several rasters"
    hint = "Download it, and select" if is_url(file) else "Select"
    raise TilesError(
        f"{name} {problem}. {hint} one, e.g. {name}/{available[-1]}. "
        f"Its rasters: {', '.join(available[:20])}."
    )
