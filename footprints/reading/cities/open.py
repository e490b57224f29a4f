"""Detect city models among XML and JSON files, and merge their tiles into one layer."""

import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast
from xml.etree.ElementTree import ParseError

import numpy as np
from pyproj.exceptions import CRSError
from shapely.errors import GEOSException

from footprints.errors import FootprintsError, format_list
from footprints.reading.cities.citygml import read_citygml
from footprints.reading.cities.cityjson import read_cityjson
from footprints.reading.cities.model import CityModel, build_attribute_table
from footprints.reading.layer import LoadedLayer
from footprints.reading.text import decode_text

File = Path | zipfile.Path
_FILE_NAME_PATTERN = re.compile(
    r"[^.].*\.(gml|xml|citygml|json|jsonl|cityjson)(\.gz)?", re.IGNORECASE
)
_HEADER_SIZE = 16_384  # bytes
_PARSE_ERRORS = ParseError, ValueError, LookupError, TypeError, CRSError, GEOSException


def is_city_model(file: File) -> bool:
    return bool(_FILE_NAME_PATTERN.fullmatch(file.name) and _detect_reader(file))


def open_city_model(path: Path, tiles: Sequence[File], encoding: str | None) -> LoadedLayer:
    models = [_read_tile(tile, encoding) for tile in tiles]
    if len(crs_values := {model.crs for model in models} - {None}) > 1:
        raise FootprintsError(
            f"The city models in {path.name} have different CRSs ({format_list(crs_values)}). "
            "Use a separate directory for each CRS."
        )
    buildings = [building for model in models for building in model.buildings]
    if not buildings:
        raise FootprintsError(f"{path.name} is a city model with no buildings.")
    table = build_attribute_table(buildings)
    return LoadedLayer(
        path=path,
        name=path.name.split(".")[0],
        driver="city model",
        crs=crs_values.pop() if crs_values else None,
        columns=tuple(table.column_names[:-1]),
        fids=np.arange(1, len(table) + 1),
        table=table,
    )


def _read_tile(tile: File, encoding: str | None) -> CityModel:
    reader = _detect_reader(tile) or read_citygml
    try:
        with _open_binary(tile) as file:
            return reader(
                io.StringIO(decode_text([file.read()], encoding)[0]) if encoding else file
            )
    except _PARSE_ERRORS as error:
        raise FootprintsError(
            f"{tile.name} cannot be read as a city model ({type(error).__name__}: {error}). "
            "Check that the file is complete. If it is not UTF-8, set --encoding."
        ) from None


def _detect_reader(file: File) -> Callable[[IO[Any]], CityModel] | None:
    """Return the reader for the format detected at the start of `file`, or None."""
    with _open_binary(file) as stream:
        header = stream.read(_HEADER_SIZE)
    if re.search(rb"<(\w+:)?CityModel\b|<\w+:FeatureCollection[^>]*/citygml/building/", header):
        return read_citygml
    return read_cityjson if re.search(rb'"City(JSON|Objects)"', header) else None


@contextmanager
def _open_binary(file: File) -> Iterator[IO[bytes]]:
    """Open `file` in binary mode, decompressing it if its name ends in .gz."""
    with file.open("rb") as stream:
        if file.name.lower().endswith(".gz"):
            with gzip.open(stream) as decompressed:
                yield cast(IO[bytes], decompressed)
        else:
            yield stream
