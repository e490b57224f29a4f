"""Synchronise an output's rows with footprints that have gained or lost buildings."""

import json
import re
import sqlite3
from collections.abc import Iterable, Sequence

from footprints.copying import reserve_unique_name
from footprints.geopackage import Table, casefold_name, has_table, quote_identifier
from footprints.metadata import ARCHIVE_SUFFIX


def archive_rows(db: sqlite3.Connection, table: Table, fids: Sequence[int]) -> str:
    """Move the rows `fids` to a new archive layer, so that no edit is lost, and return its name."""
    used_names = {casefold_name(name) for (name,) in db.execute("SELECT name FROM sqlite_master")}
    name = reserve_unique_name(f"{table.name}{ARCHIVE_SUFFIX}", used_names)
    columns = ", ".join(
        f"{quote_identifier(column)} {column_type}"
        + (" PRIMARY KEY AUTOINCREMENT NOT NULL" if column == table.key else "")
        for column, column_type in table.columns.items()
    )
    db.execute(f"CREATE TABLE main.{quote_identifier(name)} ({columns})")
    db.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
        "SELECT ?1, data_type, ?1, srs_id FROM gpkg_contents WHERE table_name = ?2",
        [name, table.name],
    )
    db.execute(
        "INSERT INTO gpkg_geometry_columns SELECT ?, column_name, geometry_type_name, srs_id, z, m "
        "FROM gpkg_geometry_columns WHERE table_name = ?",
        [name, table.name],
    )
    condition = f"{quote_identifier(table.key)} IN (SELECT value FROM json_each(?))"
    from_clause = f"FROM main.{quote_identifier(table.name)} WHERE {condition}"
    db.execute(
        f"INSERT INTO main.{quote_identifier(name)} SELECT * {from_clause}", [json.dumps(fids)]
    )
    db.execute(f"DELETE {from_clause}", [json.dumps(fids)])
    return name


def insert_rows(
    db: sqlite3.Connection,
    table: Table,
    layer: str,
    fids: Sequence[int],
    managed_columns: Iterable[str],
) -> list[int]:
    """Copy the rows `fids` from `layer` of the attached GeoPackage, and return their new fids.

    `managed_columns` are not copied.
    """
    source = Table.from_database(db, layer, "other")
    target = f"main.{quote_identifier(table.name)}"
    excluded_columns = set(
        map(
            casefold_name,
            [source.key, source.geometry, table.key, table.geometry, *managed_columns],
        )
    )
    copied_columns = [
        column for column in source.columns if casefold_name(column) not in excluded_columns
    ]
    for column in copied_columns:
        if not table.has_column(column):
            db.execute(
                f"ALTER TABLE {target} ADD COLUMN {quote_identifier(column)} "
                f"{source.columns[column]}"
            )
    insert = (
        f"INSERT INTO {target} "
        f"({', '.join(map(quote_identifier, [table.geometry, *copied_columns]))}) SELECT "
        f"{', '.join(map(quote_identifier, [source.geometry, *copied_columns]))} FROM "
        f"other.{quote_identifier(layer)} WHERE {quote_identifier(source.key)} = ?"
    )
    new_fids = [int(db.execute(insert, [fid]).lastrowid or 0) for fid in fids]
    db.execute(
        "UPDATE main.gpkg_contents SET min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL "
        "WHERE table_name = ?",  # readers then recompute the extent
        [table.name],
    )
    _widen_geometry(db, table, source)
    return new_fids


def _widen_geometry(db: sqlite3.Connection, table: Table, source: Table) -> None:
    """Widen the geometry type of `table` to accept those of `source`: MultiPolygons, Z, curves."""
    query = "SELECT geometry_type_name, z, m FROM {}.gpkg_geometry_columns WHERE table_name = ?"
    target_declaration = db.execute(query.format("main"), [table.name]).fetchone()
    source_declaration = db.execute(query.format("other"), [source.name]).fetchone()
    geometry_type, z, m = (
        target_value if target_value == source_value else generic_value
        for target_value, source_value, generic_value in zip(
            target_declaration, source_declaration, ("GEOMETRY", 2, 2), strict=True
        )
    )
    db.execute(
        "UPDATE main.gpkg_geometry_columns SET geometry_type_name = ?, z = ?, m = ? "
        "WHERE table_name = ?",
        [geometry_type, z, m, table.name],
    )
    if has_table(db, "gpkg_extensions") and has_table(db, "gpkg_extensions", "other"):
        db.execute(
            "INSERT OR IGNORE INTO main.gpkg_extensions SELECT ?, ?, extension_name, definition, "
            "scope FROM other.gpkg_extensions WHERE table_name = ? "
            "AND extension_name LIKE 'gpkg_geom_%'",
            [table.name, table.geometry, source.name],
        )
    if geometry_type != target_declaration[0]:
        _redeclare_geometry(db, table, str(geometry_type))


def _redeclare_geometry(db: sqlite3.Connection, table: Table, geometry_type: str) -> None:
    """Change the declared type of the geometry column without rewriting any row.

    Follows the procedure in SQLite's ALTER TABLE documentation.
    """
    condition = "type = 'table' AND name = ?"
    (sql,) = db.execute(
        f"SELECT sql FROM main.sqlite_master WHERE {condition}", [table.name]
    ).fetchone()
    name_pattern = "|".join(map(re.escape, [quote_identifier(table.geometry), table.geometry]))
    declaration = rf"([(,]\s*[`'\[]?(?:{name_pattern})[`'\]]?\s+){table.columns[table.geometry]}\b"
    sql = re.sub(declaration, rf"\g<1>{geometry_type}", sql, count=1, flags=re.IGNORECASE)
    (version,) = db.execute("PRAGMA main.schema_version").fetchone()
    db.execute("PRAGMA writable_schema = ON")
    db.execute(f"UPDATE main.sqlite_master SET sql = ? WHERE {condition}", [sql, table.name])
    db.execute(f"PRAGMA main.schema_version = {version + 1}")
    db.execute("PRAGMA writable_schema = RESET")
