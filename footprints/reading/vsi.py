"""Resolve the path that GDAL reads: the file itself, an archive member or a temporary copy."""

import glob
import gzip
import io
import re
import shutil
import sqlite3
import tempfile
import weakref
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from xml.parsers import expat

from pyogrio.util import vsi_path

from footprints.errors import FootprintsError
from footprints.geopackage import (
    connect_read_only,
    copy_database,
    is_being_edited,
    open_transaction,
)
from footprints.reading.text import decode_text

# Excludes a GML's .gfs, which may describe a previous version of the file.
_SIDECAR_SUFFIXES = {".shx", ".dbf", ".prj", ".cpg", ".xsd", ".csvt", ".dat", ".id", ".map", ".mid"}
_GML_SUFFIXES = (".gml", ".xml")  # GDAL would write a .gfs next to them
_TEXT_SUFFIXES = (
    ".csv",
    ".tsv",
    ".geojson",
    ".json",
    ".geojsonl",
    ".geojsons",
    *_GML_SUFFIXES,
    ".osm",
)
_LINE_DELIMITED_SUFFIXES = (".csv", ".tsv", ".geojsonl", ".geojsons")  # one row per line
_TAIL_SIZE = 2**20  # bytes
_UNSUPPORTED_ARCHIVE_SUFFIXES = (".bz2", ".xz", ".7z", ".rar")
_ARCHIVE_MEMBER_SUFFIXES = (".gpkg", ".geojson", ".gml", ".fgb", ".gdb")
# pyogrio cannot open a GeoPackage with a layer of these types, although it can read the geometries.
_UNSUPPORTED_LAYER_FILTER = (
    "geometry_type_name IN ('TIN', 'POLYHEDRALSURFACE', 'TRIANGLE') "
    "OR (geometry_type_name = 'GEOMETRY' AND 1 IN (z, m))"
)
_GENERIC_GEOMETRY_ASSIGNMENT = "geometry_type_name = 'GEOMETRY', z = 2 * (z > 0), m = 2 * (m > 0)"


class TemporaryCopy:
    """A copy of a file and its sidecars under a safe name, deleted with this object."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        directory = Path(tempfile.mkdtemp(prefix="roofcl-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        self.path = copy_path = directory / re.sub("[!;?]", "_", path.name)
        if _has_unsupported_layers(path):
            copy_database(path, copy_path)
            with open_transaction(copy_path) as db:
                db.execute(
                    f"UPDATE gpkg_geometry_columns SET {_GENERIC_GEOMETRY_ASSIGNMENT} WHERE "
                    f"{_UNSUPPORTED_LAYER_FILTER}"
                )
        elif is_being_edited(path):
            # Gives all reads one consistent state, and keeps GDAL's and Python's SQLite libraries
            # from sharing a write-ahead log.
            copy_database(path, copy_path)
        elif path.is_dir():
            shutil.copytree(path, copy_path)
        else:
            for file in path.parent.glob(f"{glob.escape(path.stem)}.*"):
                if file == path or file.suffix.lower() in _SIDECAR_SUFFIXES:
                    shutil.copyfile(
                        file, copy_path.with_name(copy_path.stem + file.name[len(path.stem) :])
                    )
        if encoding and path.suffix.lower() in _TEXT_SUFFIXES:
            (text,) = decode_text([copy_path.read_bytes()], encoding)
            # The XML declaration names the previous encoding.
            copy_path.write_bytes(re.sub(r"^<\?xml.*?>\s*", "", text).encode())


def resolve_gdal_path(path: Path, encoding: str | None) -> tuple[str, TemporaryCopy | None]:
    """Return the GDAL path for `path`, and any temporary copy, which must outlive its use."""
    source, suffix, temporary_copy = path.absolute(), path.suffix.lower(), None
    if suffix in _UNSUPPORTED_ARCHIVE_SUFFIXES:
        raise FootprintsError(f"{path.name} is in an unsupported archive format. Extract it first.")
    needs_rewrite = (encoding and suffix in _TEXT_SUFFIXES) or _has_unsupported_layers(path)
    if (
        is_being_edited(path)
        or not is_pyogrio_safe_path(source)
        or suffix in _GML_SUFFIXES
        or needs_rewrite
    ):
        source = (temporary_copy := TemporaryCopy(source, encoding)).path
    _require_complete_file(source)
    if suffix == ".zip" and zipfile.is_zipfile(source):
        return _resolve_archive_member(source), temporary_copy
    gdal_path = f"/vsigzip/{source}" if suffix == ".gz" else str(source)
    if is_csv(path.name) and _has_json_prefix(source):  # as Microsoft's "CSV" does
        gdal_path = f"GeoJSONSeq:{gdal_path}"
    return gdal_path, temporary_copy


def is_csv(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def is_pyogrio_safe_path(path: Path) -> bool:
    """Return False if pyogrio would split `path`, as it does at a "!"."""
    absolute_path = str(path.absolute())
    return vsi_path(absolute_path) in (absolute_path, f"/vsizip/{absolute_path}")


def _has_unsupported_layers(path: Path) -> bool:
    if path.suffix.lower() == ".gpkg":
        with (
            suppress(sqlite3.DatabaseError),
            connect_read_only(path) as db,
        ):  # GDAL reports corruption
            return any(
                db.execute(f"SELECT 1 FROM gpkg_geometry_columns WHERE {_UNSUPPORTED_LAYER_FILTER}")
            )
    return False


def _require_complete_file(path: Path) -> None:
    """Raise FootprintsError if `path` is truncated. GDAL would silently return the first rows.

    For a .gz file, the error from `gzip` propagates instead.
    """
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as decompressed:
            decompressed.seek(0, io.SEEK_END)
    elif path.suffix.lower() in _LINE_DELIMITED_SUFFIXES and _is_last_row_truncated(path):
        raise FootprintsError(
            f"{path.name} appears truncated: the last row has an incomplete geometry and no "
            "trailing newline. If the file is complete, add the newline."
        )
    elif path.suffix.lower() in (*_GML_SUFFIXES, ".osm"):
        try:
            with path.open("rb") as file:
                expat.ParserCreate().ParseFile(file)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise FootprintsError(
                f"{path.name} cannot be read as XML ({error}). Check that the file is complete. "
                "If it is not UTF-8, set --encoding."
            ) from None


def _is_last_row_truncated(path: Path) -> bool:
    """Return True if the last line has no newline and, unlike the previous, no complete polygon."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_SIZE))
        *_, previous_line, last_line = [b"", *file.read().split(b"\n")]
    return (
        bool(last_line.strip())
        and _has_complete_polygon(previous_line)
        and not _has_complete_polygon(last_line)
    )


def _has_complete_polygon(line: bytes) -> bool:
    is_balanced = all(line.count(start) == line.count(end) for start, end in (b"()", b"{}"))
    return is_balanced and bool(re.search(rb"(?i)polygon", line) and re.search(rb"[)}]", line))


def _has_json_prefix(path: Path) -> bool:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return file.read(1) == b"{"


def _resolve_archive_member(path: Path) -> str:
    """Return the GDAL path of the only dataset in the ZIP archive `path`, or else `path`.

    Users often archive the enclosing directory, and GDAL searches only the top level.
    """
    with zipfile.ZipFile(path) as archive:
        members = [m for m in map(PurePosixPath, archive.namelist()) if not m.name.startswith(".")]
    datasets = {member.parent for member in members if member.suffix.lower() == ".shp"} or {
        candidate
        for member in members
        for candidate in (member, member.parent)
        if candidate.suffix.lower() in _ARCHIVE_MEMBER_SUFFIXES and candidate.parts[0] != "__MACOSX"
    }
    datasets = datasets or {member for member in members if is_csv(member.suffix)}
    if len(datasets) != 1:
        return str(path)
    return f"/vsizip/{{{path.resolve()}}}/{datasets.pop()}".removesuffix("/.")
