"""Detect and write an output's layer of roof planes."""

import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np

from footprints import planes
from footprints.geopackage import Table, connect_read_only
from footprints.metadata import OutputMetadata
from footprints.planes import PlaneRows
from footprints.style import write_planes_style
from roofcl.errors import RoofclError
from roofcl.scene.result_layers import ResultLayer


def has_planes(layer: ResultLayer) -> bool:
    if not (layer.metadata and layer.metadata.planes):
        return False
    with connect_read_only(layer.path) as db:
        return planes.is_managed_layer(db, layer.metadata.planes)


def require_planes_name_available(layer: ResultLayer) -> None:
    """Raise RoofclError if a user's layer has the name that the planes layer needs.

    `layer` is in an output, or in the footprints, whose other layers are copied to a new output.
    """
    if layer.path.suffix.lower() == ".gpkg" and not has_planes(layer):
        with connect_read_only(layer.path) as db:
            _require_name_available(db, layer.rows.layer.name + planes.SUFFIX, layer.path)


def write_planes(
    db: sqlite3.Connection,
    record: OutputMetadata,
    parts: list[PlaneRows] | None,
    fids: np.ndarray,
    keep_previous: np.ndarray,
    source: Path,
) -> OutputMetadata:
    """Write `parts` to the planes layer, and return the updated `record`.

    Rows with `keep_previous` retain their planes. If `parts` is None, all rows in `fids` do.
    """
    if planes.is_managed_layer(db, record.planes):
        planes.migrate_layer(db, record.planes)
        planes.delete_other_planes(
            db, record.planes, fids if parts is None else fids[keep_previous]
        )
    elif parts is None:
        return replace(record, planes="")
    else:
        record = replace(record, planes=record.layer + planes.SUFFIX)
        _require_name_available(db, record.planes, source)
        planes.create_layer(db, record.planes, Table.from_database(db, record.layer))
    planes.add_planes(db, record.planes, parts or [], fids)
    return write_planes_style(db, record)


def _require_name_available(db: sqlite3.Connection, name: str, path: Path) -> None:
    if planes.is_name_in_use(db, name):
        raise RoofclError(
            f'{path.name} has a layer "{name}" that roofcl did not create, and the planes '
            "layer needs that name. Rename it, or omit --planes."
        )
