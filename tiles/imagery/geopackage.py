"""Inspect a GeoPackage's tile and feature tables without creating sidecar files."""

import os
import sqlite3
import zlib
from contextlib import closing, suppress
from urllib.parse import quote


def list_tables(file: str, data_type: str) -> list[str]:
    """Return the tables of `data_type` ("tiles" or "features"); none if `file` is no .gpkg."""
    query = "SELECT table_name FROM gpkg_contents WHERE data_type = ? ORDER BY 1"
    return (
        [name for (name,) in _execute_query(file, query, data_type)]
        if file.lower().endswith(".gpkg")
        else []
    )


def list_zoom_levels(file: str, table: str) -> list[int]:
    """Return the zoom levels in `table`. Also works for the "tiles" table of MBTiles."""
    query = f"SELECT DISTINCT zoom_level FROM {_quote_identifier(table)} ORDER BY 1"
    return [level for (level,) in _execute_query(file, query)]


def has_tiles_and_features(file: str) -> bool:
    return bool(list_tables(file, "tiles") and list_tables(file, "features"))


def compute_tiles_signature(file: str) -> tuple[int, int]:
    """Return a signature of the tile tables that is unaffected by edits to feature tables."""
    query = "SELECT id, length(tile_data) FROM {}"
    sizes = [
        _execute_query(file, query.format(_quote_identifier(table)))
        for table in list_tables(file, "tiles")
    ]
    return sum(map(len, sizes)), zlib.crc32(repr(sizes).encode())


def _quote_identifier(table: str) -> str:
    return '"{}"'.format(table.replace('"', '""'))


def _execute_query(file: str, query: str, *parameters: str) -> list[tuple]:
    uri = f"file:{quote(os.fsencode(file), safe='')}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        return connection.execute(query, parameters).fetchall()
    return []
