"""Validate the output path, and match an existing output's rows to the footprints."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from footprints.columns import find_managed_columns
from footprints.errors import format_list
from footprints.geopackage import is_being_edited
from footprints.metadata import OutputMetadata, has_stored_checks
from roofcl.data.inputs import ImageryId
from roofcl.data.matching import BuildingKeys, locate_buildings, match_buildings
from roofcl.errors import RoofclError
from roofcl.scene.buildings import Buildings
from roofcl.scene.result_layers import ResultLayer, read_result_layers, to_result_layer
from tiles.ground import format_crs, parse_crs

_MAX_NAME_BYTES = 200  # bytes; the temporary file's longer name must fit in 255


@dataclass(frozen=True)
class OutputDiff:
    """The difference between an existing output and the footprints. Rows are in fid order."""

    layers: list[ResultLayer]  # the user's copies of the result layer, then the layer itself
    record: OutputMetadata
    output_rows: np.ndarray  # output row of each building in the footprints, or -1
    added: np.ndarray  # buildings added to the footprints
    removed: np.ndarray  # unchecked rows whose building was removed from the footprints
    extra: np.ndarray  # other unmatched rows: checked, or drawn by the user

    @property
    def rows(self) -> Buildings:
        return self.layers[-1].rows

    @property
    def result_rows(self) -> np.ndarray:
        """The output row of each result: first the footprints' buildings, then the extra rows."""
        return np.append(self.output_rows, self.extra)


def inspect_destination(
    path: Path, overwrite: bool, task: str, buildings: Buildings, imagery: ImageryId
) -> OutputDiff | None:
    """Return the diff for the output at `path`, or None if a new file is to be created.

    Raise RoofclError if writing would destroy data without `overwrite`, or a check in any case.
    """
    layers = read_result_layers(path, buildings, buildings.id_column)
    record = layers[-1].metadata if layers else None
    if record is None:
        _require_path_available(path, overwrite, buildings)
        if not overwrite and task not in (tasks := to_result_layer(buildings).tasks):
            managed_columns = find_managed_columns(buildings.layer.columns, tasks)
            require_no_column_conflict(
                buildings, find_managed_columns(buildings.layer.columns, [task]), managed_columns
            )
        return None
    rows, previous_imagery = layers[-1].rows, ImageryId(**record.imagery)
    if not overwrite and task not in record.tasks:
        require_no_column_conflict(
            rows, find_managed_columns(rows.layer.columns, [task]), record.columns
        )
    if not (overwrite or imagery.is_same(previous_imagery)):
        raise RoofclError(
            f"{path.name} contains results from other imagery ({previous_imagery.name}). "
            "Choose another -o, or pass --overwrite to replace them; your edits are kept "
            "either way."
        )
    diff = _compute_diff(layers, record, buildings)
    if not overwrite and len(diff.removed) > max(1, len(rows) / 2):
        source_description = (
            f"{buildings.name}{' has in that --area' * bool(buildings.options.area)}"
        )
        raise RoofclError(
            f"{path.name} contains different buildings than {source_description}: "
            f"{len(diff.removed):,} of them would be moved to an archive layer. Choose "
            "another -o, or pass --overwrite."
        )
    if len(diff.added) and parse_crs(rows.crs) != parse_crs(buildings.crs):
        raise RoofclError(
            f"{buildings.name} has new buildings in {format_crs(buildings.crs)}, but "
            f"{path.name} is in {format_crs(rows.crs)}. Choose another -o: your checks are "
            "carried over."
        )
    return diff


def require_no_column_conflict(
    layer: Buildings, names: list[str], managed_columns: list[str]
) -> None:
    if conflicts := [name for name in names if name not in managed_columns]:
        raise RoofclError(
            f"{layer.name} already has column(s) that roofcl writes: "
            f"{format_list(conflicts)}. Rename them, or pass --overwrite to keep them in the "
            "output as original_*."
        )


def require_not_input(path: Path, inputs: Iterable[str | Path]) -> None:
    if path.exists() and any(os.path.exists(file) and path.samefile(file) for file in inputs):
        raise RoofclError(f"{path} is an input, and inputs are never changed. Choose another -o.")


def require_writable(path: Path, is_update: bool) -> None:
    """Raise RoofclError if `path` is not writable, so that a run fails before training.

    Missing parent directories are allowed: they are created later.
    """
    if is_update and not os.access(path, os.W_OK):
        raise RoofclError(f"{path} is read-only. Allow writing to it, or choose another -o.")
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise RoofclError(
            f"{path} cannot be written into {directory} ({error.strerror}). Choose another -o."
        ) from None
    if len(os.fsencode(path.name)) > _MAX_NAME_BYTES:
        raise RoofclError(
            f"The output file name {path.name} is longer than {_MAX_NAME_BYTES} bytes. Choose "
            "another -o."
        )


def _require_path_available(path: Path, overwrite: bool, buildings: Buildings) -> None:
    if path.is_dir():
        raise RoofclError(f"{path} is a directory. Pass a file path to -o.")
    require_not_input(path, [buildings.layer.path])
    if has_stored_checks(path):
        raise RoofclError(
            f"{path} contains checks, but is no longer an output that roofcl can update, and "
            "checks are never overwritten. Choose another -o, and pass this file as the "
            "footprints."
        )
    if path.exists() and not overwrite:
        raise RoofclError(
            f"{path} exists, and is not a roofcl output. Choose another -o, or pass --overwrite."
        )
    if is_being_edited(path):
        raise RoofclError(
            f"{path.name} is open in another program, such as QGIS, and replacing it would corrupt "
            f"it. Close it, or choose another -o. If it is not open, delete {path.name}-wal."
        )


def _compute_diff(
    layers: list[ResultLayer], record: OutputMetadata, buildings: Buildings
) -> OutputDiff:
    """Return a three-way diff of the footprints, the output, and what was last written to it."""
    rows, empty = layers[-1].rows, np.empty(0, int)
    if rows is not buildings and rows.layer.path.samefile(buildings.layer.path):
        qualifier = "all of " * bool(buildings.options.area)
        raise RoofclError(
            f'{rows.name} contains results for {qualifier}"{record.layer}". Choose another -o.'
        )
    if rows.geometry_digest == buildings.geometry_digest:
        return OutputDiff(layers, record, np.arange(len(buildings)), empty, empty, empty)

    footprint_keys, output_keys = buildings.building_keys, rows.building_keys
    output_rows = match_buildings(footprint_keys, output_keys)
    # Features with no geometry can only be paired in order.
    without_geometry = [
        np.flatnonzero(np.isnan(keys.points[:, 0])) for keys in (footprint_keys, output_keys)
    ]
    pair_count = min(map(len, without_geometry))
    output_rows[without_geometry[0][:pair_count]] = without_geometry[1][:pair_count]

    written_keys = BuildingKeys.from_signatures(record.signatures)
    added = np.flatnonzero((output_rows < 0) & (match_buildings(footprint_keys, written_keys) < 0))
    unmatched_rows = np.setdiff1d(np.arange(len(rows)), output_rows)
    is_replaced = np.isin(locate_buildings(output_keys, footprint_keys)[unmatched_rows], added)
    is_unchecked = np.all(
        [rows.read_checks(task)[unmatched_rows] == "" for task in record.tasks], axis=0
    )
    is_removed = (match_buildings(output_keys, written_keys)[unmatched_rows] >= 0) & (
        is_unchecked | is_replaced
    )
    return OutputDiff(
        layers, record, output_rows, added, unmatched_rows[is_removed], unmatched_rows[~is_removed]
    )
