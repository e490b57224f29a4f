"""Direct SQLite access to a GeoPackage, which makes no implicit changes to the file."""

import re
import sqlite3
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath

import shapely

_BUSY_TIMEOUT_SECONDS = 30  # for QGIS to finish saving


@dataclass(frozen=True)
class Table:
    name: str
    key: str
    geometry: str
    columns: dict[str, str]  # declared types, by name

    @classmethod
    def from_database(cls, db: sqlite3.Connection, name: str, schema: str = "main") -> "Table":
        rows = db.execute("SELECT name, type, pk FROM pragma_table_info(?, ?)", [name, schema])
        column_info = rows.fetchall()
        (geometry,) = db.execute(
            f"SELECT column_name FROM {schema}.gpkg_geometry_columns "
            "WHERE table_name = ? COLLATE NOCASE",
            [name],
        ).fetchone()
        key = next((column for column, _, is_key in column_info if is_key), "")
        return cls(
            name, key, geometry, {column: column_type for column, column_type, _ in column_info}
        )

    def has_column(self, column: str) -> bool:
        return casefold_name(column) in map(casefold_name, self.columns)


def casefold_name(name: str) -> str:
    """Return `name` as SQLite compares it, with only ASCII letters in lower case."""
    return name.encode().lower().decode()


def quote_identifier(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def has_table(db: sqlite3.Connection, name: str, schema: str = "main") -> bool:
    query = f"SELECT 1 FROM {schema}.sqlite_master WHERE type = 'table' AND name = ? COLLATE NOCASE"
    return db.execute(query, [name]).fetchone() is not None


def is_being_edited(path: Path) -> bool:
    """Return True if `path` has a write-ahead log, which QGIS keeps while editing."""
    return Path(f"{path}-wal").exists()


def make_sqlite_uri(path: PurePath) -> str:
    """Return the URI of `path`. SQLite accepts no host, so a UNC server goes into the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


def list_layer_columns(db: sqlite3.Connection) -> dict[str, list[str]]:
    """Return the column names of each table that has a geometry column."""
    layers = defaultdict(list)
    if has_table(db, "gpkg_geometry_columns"):
        query = "SELECT table_name, name FROM gpkg_geometry_columns, pragma_table_info(table_name)"
        for layer, column in db.execute(query):
            layers[layer].append(column)
    return dict(layers)


def connect_read_only(path: Path) -> closing[sqlite3.Connection]:
    # Open as immutable unless there is a log to read, to create no lock files next to user data.
    has_log = is_being_edited(path) or Path(f"{path}-journal").exists()
    uri = f"{make_sqlite_uri(path.resolve())}?{'mode=ro' if has_log else 'immutable=1'}"
    return closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS))


def copy_database(path: Path, target: Path) -> None:
    """Copy a GeoPackage page by page. A file copy would miss edits in the write-ahead log."""
    with connect_read_only(path) as source, closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA synchronous = OFF")  # its first transaction syncs it to disk
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")


def roll_back_journal(path: Path) -> None:
    """Roll back a killed writer's transaction, which a read-only connection cannot do."""
    if Path(f"{path}-journal").exists():
        with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS)) as db:
            db.execute("SELECT count(*) FROM sqlite_master")


@contextmanager
def open_transaction(
    path: Path, attach: Path | None = None, is_temporary: bool = False
) -> Iterator[sqlite3.Connection]:
    """Open `path` in a transaction that commits if the block succeeds.

    The GeoPackage `attach` is attached as the schema `other`. `is_temporary` disables the journal,
    so the file must be discarded after a failure.
    """
    with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)) as db:
        # The spatial index's triggers call these.
        db.create_function("ST_IsEmpty", 1, lambda blob: blob and blob[3] >> 4 & 1)
        for index, name in enumerate(("MinX", "MaxX", "MinY", "MaxY")):
            db.create_function(f"ST_{name}", 1, partial(_get_envelope_bound, index))
        if attach:
            db.execute("ATTACH ? AS other", [str(attach)])
        if is_temporary:
            db.execute("PRAGMA journal_mode = OFF")
        else:  # pages stay in memory until the commit, so a killed process leaves the file intact
            db.execute("PRAGMA cache_spill = OFF")
        db.execute("BEGIN IMMEDIATE")
        yield db
        db.execute("COMMIT")


@contextmanager
def suspend_triggers(db: sqlite3.Connection, table: str) -> Iterator[None]:
    """Drop the triggers of `table` for the duration of the block. Requires a transaction.

    User-defined triggers would otherwise mark every row as edited.
    """
    query = (
        "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE"
    )
    triggers = db.execute(query, [table]).fetchall()
    for name, _ in triggers:
        db.execute(f"DROP TRIGGER main.{quote_identifier(name)}")
    yield
    for _, sql in triggers:
        db.execute(sql)


def _get_envelope_bound(index: int, blob: bytes) -> float:
    """Return item `index` of (min x, max x, min y, max y) for the GeoPackage geometry `blob`."""
    flags = blob[3]
    if flags & 0b1110:
        return struct.unpack_from("<d" if flags & 1 else ">d", blob, 8 + 8 * index)[0]
    return shapely.from_wkb(blob[8:]).bounds[(0, 2, 1, 3)[index]]
