"""An output's metadata, stored in a table that GIS programs do not list."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from footprints.columns import DEFAULT_TASK, STATUS, TaskColumns, detect_tasks
from footprints.errors import FootprintsError
from footprints.geopackage import (
    connect_read_only,
    has_table,
    list_layer_columns,
    quote_identifier,
    roll_back_journal,
)

FORMAT = 2
ARCHIVE_SUFFIX = "_removed"
_TABLE = "roofcl_output"


@dataclass(frozen=True)
class TaskMetadata:
    classes: list[str] = field(default_factory=list)
    colours: dict[str, str] = field(default_factory=dict)
    # The checks as written, with timestamps. A value that differs from them is a user edit.
    checks: list[list[Any]] = field(default_factory=list)


@dataclass(frozen=True)
class OutputMetadata:
    layer: str
    imagery: dict[str, Any]  # identifies the imagery
    # Signature and output fid (or -1) of each footprint at the last write. They distinguish a new
    # footprint from a building that the user has deleted or reshaped in the output.
    signatures: np.ndarray
    fids: np.ndarray
    edition: str = ""  # write id: unique to each write, and shared by copies of the file
    columns: list[str] = field(default_factory=list)  # columns managed by roofcl
    tasks: dict[str, TaskMetadata] = field(default_factory=dict)
    styles: dict[str, str] = field(default_factory=dict)  # digests, by style name
    planes: str = ""  # name of the planes layer


@dataclass(frozen=True)
class GeoPackageInfo:
    """The roofcl metadata and result layers found in a file."""

    is_database: bool = False
    metadata: OutputMetadata | None = None  # None unless the file is an output and its layer exists
    other_result_layers: list[str] = field(default_factory=list)  # other layers with result columns


def read_geopackage_info(path: Path) -> GeoPackageInfo:
    """Inspect the GeoPackage at `path`.

    Raises FootprintsError if it is locked or corrupt, because it may be an output with checks.
    """
    if not path.is_file():
        return GeoPackageInfo()
    with _translate_sqlite_errors(path):
        try:
            with connect_read_only(path) as db:
                metadata = load_output_metadata(db, path)
                output_layer = metadata and metadata.layer
                return GeoPackageInfo(
                    True,
                    metadata,
                    [name for name in _list_result_layers(db) if name != output_layer],
                )
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname == "SQLITE_NOTADB":
                return GeoPackageInfo()
            if error.sqlite_errorname != "SQLITE_READONLY_ROLLBACK":
                raise
        roll_back_journal(path)
    return read_geopackage_info(path)


def has_stored_checks(path: Path) -> bool:
    """Return True if any layer has a non-empty check column, even without roofcl metadata."""
    if not read_geopackage_info(path).is_database:
        return False
    with _translate_sqlite_errors(path), connect_read_only(path) as db:
        return any(
            db.execute(
                f"SELECT 1 FROM {quote_identifier(layer)} WHERE {quote_identifier(name)} != ''"
            ).fetchone()
            for layer, columns in list_layer_columns(db).items()
            for name in columns
            if name.lower().endswith("_checked")
            and (name.lower() == TaskColumns(DEFAULT_TASK).checked or STATUS in columns)
        )


def load_output_metadata(db: sqlite3.Connection, path: Path) -> OutputMetadata | None:
    query = f"SELECT format, facts, signatures FROM {_TABLE}"
    if not (row := has_table(db, _TABLE) and db.execute(query).fetchone()):
        return None
    version, json_fields, values = row[0], json.loads(row[1]), np.frombuffer(row[2], "<f8")
    if version > FORMAT:
        raise FootprintsError(f"{path.name} was written by a newer roofcl. Upgrade roofcl.")
    if version == 1:
        metadata = _migrate_format_1(json_fields, values.reshape(-1, 6))
    else:
        table = values.reshape(-1, 7)
        json_fields["tasks"] = {
            name: TaskMetadata(**task) for name, task in json_fields["tasks"].items()
        }
        metadata = OutputMetadata(
            **json_fields, signatures=table[:, :6], fids=table[:, 6].astype(np.int64)
        )
    if metadata.layer in list_layer_columns(db):
        return metadata
    result_layers = _list_result_layers(db)
    return replace(metadata, layer=result_layers[0]) if len(result_layers) == 1 else None


def save_output_metadata(db: sqlite3.Connection, metadata: OutputMetadata) -> None:
    json_fields = {
        name: value for name, value in vars(metadata).items() if name not in ("signatures", "fids")
    }
    values = np.column_stack([metadata.signatures, metadata.fids]).astype("<f8")
    db.execute(
        f"CREATE TABLE IF NOT EXISTS main.{_TABLE} (format INTEGER, facts TEXT, signatures BLOB)"
    )
    db.execute(f"DELETE FROM main.{_TABLE}")
    db.execute(
        f"INSERT INTO main.{_TABLE} VALUES (?, ?, ?)",
        [FORMAT, json.dumps(json_fields, default=vars), values.data.cast("B")],
    )


def _migrate_format_1(json_fields: dict[str, Any], signatures: np.ndarray) -> OutputMetadata:
    names, classes = TaskColumns(DEFAULT_TASK), json_fields["classes"]
    columns = [STATUS, *names.fixed, *names.get_probability_columns(classes)]
    return OutputMetadata(
        json_fields["layer"],
        {"fingerprint": json_fields["imagery"], "name": json_fields["imagery_name"]},
        signatures,
        np.full(len(signatures), -1),
        columns=[name for name in columns if name != names.source],
        tasks={DEFAULT_TASK: TaskMetadata(classes, json_fields["colours"])},
        styles=json_fields["styles"],
    )


def _list_result_layers(db: sqlite3.Connection) -> list[str]:
    return [
        name
        for name, columns in list_layer_columns(db).items()
        if detect_tasks(columns) and not re.search(rf"{ARCHIVE_SUFFIX}(_\d+)?$", name)
    ]


@contextmanager
def _translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Convert SQLite errors from reading `path` to FootprintsError."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorname.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            advice = (
                "Another program is writing to it or has locked it. Try again when it finishes."
            )
        else:
            advice = "It may contain checks, so roofcl will not overwrite it. Restore or move it."
        raise FootprintsError(f"{path.name} cannot be read ({error}). {advice}") from error
