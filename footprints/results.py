"""Write columns into a layer of a GeoPackage, inside the caller's transaction."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from footprints.columns import DEFAULT_TASK, STATUS, TaskColumns
from footprints.copying import reserve_unique_name
from footprints.errors import FootprintsError
from footprints.geopackage import (
    Table,
    casefold_name,
    connect_read_only,
    quote_identifier,
    suspend_triggers,
)
from footprints.labels import normalize_check

_WRITE_BATCH_SIZE = 50_000
# SQL type and placeholder by NumPy dtype kind. "", 0 and NaN are stored as NULL.
_SQL_BY_DTYPE_KIND = {
    "O": ("TEXT", "nullif(?, '')"),
    "i": ("INTEGER", "nullif(?, 0)"),
    "f": ("REAL", "?"),
}


def rename_conflicting_columns(db: sqlite3.Connection, table: Table, names: Iterable[str]) -> None:
    """Rename the user's columns `names`, which conflict with result columns, to original_*."""
    used_names = set(map(casefold_name, table.columns))
    for name in names:
        renamed = quote_identifier(reserve_unique_name(f"original_{name}", used_names))
        db.execute(
            f"ALTER TABLE {quote_identifier(table.name)} RENAME COLUMN {quote_identifier(name)} TO "
            f"{renamed}"
        )


def add_columns(db: sqlite3.Connection, table: Table, columns: Mapping[str, np.ndarray]) -> None:
    """Add those of `columns` that `table` does not have yet."""
    for name, values in columns.items():
        if not table.has_column(name):
            sql_type, _ = _SQL_BY_DTYPE_KIND[values.dtype.kind]
            db.execute(
                f"ALTER TABLE main.{quote_identifier(table.name)} ADD COLUMN "
                f"{quote_identifier(name)} {sql_type}"
            )


def write_columns(
    db: sqlite3.Connection,
    table: Table,
    fids: np.ndarray,
    columns: Mapping[str, np.ndarray],
    row_mask: np.ndarray,
) -> None:
    """Write the rows selected by `row_mask`. Each of `columns` has one value per item of `fids`."""
    assignments = ", ".join(
        f"{quote_identifier(name)} = {_SQL_BY_DTYPE_KIND[values.dtype.kind][1]}"
        for name, values in columns.items()
    )
    update = (
        f"UPDATE main.{quote_identifier(table.name)} SET {assignments} WHERE "
        f"{quote_identifier(table.key)} = ?"
    )
    order = np.flatnonzero(row_mask)[np.argsort(fids[row_mask])]
    with suspend_triggers(db, table.name):
        for rows in np.array_split(order, len(order) // _WRITE_BATCH_SIZE + 1):
            # Convert to lists, because SQLite would bind NumPy scalars as blobs.
            arrays = (array[rows].tolist() for array in (*columns.values(), fids))
            if db.executemany(update, zip(*arrays, strict=True)).rowcount != len(rows):
                raise FootprintsError(
                    f'Buildings were deleted from "{table.name}" while roofcl was running. '
                    "Nothing was written: run the command again."
                )
    db.execute(
        "UPDATE main.gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now') "
        "WHERE table_name = ?",
        [table.name],
    )


def read_current_checks(
    db: sqlite3.Connection, table: Table, column: str, fids: np.ndarray
) -> np.ndarray:
    """Return the current values of `column` for `fids`, which may have changed since loading."""
    query = (
        f"SELECT {quote_identifier(table.key)}, {quote_identifier(column)} FROM "
        f"main.{quote_identifier(table.name)} WHERE {quote_identifier(table.key)} IN (SELECT value "
        "FROM json_each(?))"
    )
    values_by_fid = dict(db.execute(query, [json.dumps(fids.tolist())]))
    return np.array([normalize_check(values_by_fid.get(fid)) for fid in fids.tolist()], object)


def remove_columns(db: sqlite3.Connection, table: Table, names: list[str], drop: bool) -> None:
    """Drop the columns `names`, or set them to NULL if `drop` is False.

    QGIS cannot save pending edits to a table that has lost a column.
    """
    target = f"main.{quote_identifier(table.name)}"
    with suspend_triggers(db, table.name):
        for name in filter(table.has_column, names):
            if drop:
                db.execute(f"ALTER TABLE {target} DROP COLUMN {quote_identifier(name)}")
            else:
                db.execute(f"UPDATE {target} SET {quote_identifier(name)} = NULL")


def count_statuses_and_classes(
    path: Path, layer: str, task: str = DEFAULT_TASK
) -> list[dict[str, int]]:
    """Return the building counts of `layer` by status and by predicted class."""
    with connect_read_only(path) as db:
        table = Table.from_database(db, layer)
        query = "SELECT {0}, count(*) FROM {1} WHERE {0} NOT NULL GROUP BY 1 ORDER BY 2 DESC"
        return [
            dict(db.execute(query.format(quote_identifier(column), quote_identifier(layer))))
            if table.has_column(column)
            else {}
            for column in (STATUS, TaskColumns(task).predicted)
        ]
