"""A layer that contains roofcl's result columns, including any user edits."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from footprints.columns import TaskColumns, detect_tasks
from footprints.errors import FootprintsError
from footprints.metadata import OutputMetadata, TaskMetadata, read_geopackage_info
from roofcl.data.checks import Checks
from roofcl.data.matching import BuildingKeys, get_overlap_mask, match_buildings
from roofcl.options import InputOptions
from roofcl.scene.buildings import Buildings
from roofcl.workspace import files


@dataclass(frozen=True)
class ResultLayer:
    rows: Buildings
    metadata: OutputMetadata | None  # None for a copy or an export of an output

    @property
    def path(self) -> Path:
        return self.rows.layer.path

    @cached_property
    def tasks(self) -> dict[str, TaskMetadata]:
        columns = self.rows.layer.columns
        inferred = {
            task: TaskMetadata(TaskColumns(task).find_classes(columns))
            for task in detect_tasks(columns)
        }
        return self.metadata.tasks if self.metadata else inferred

    @property
    def saved_at(self) -> float:
        file_signatures = filter(
            None, map(files.get_file_signature, (self.path, Path(f"{self.path}-wal")))
        )
        return max(nanoseconds for size, nanoseconds in file_signatures if size) / 1e9

    def get_written_checks(self, task: str) -> Checks:
        return Checks.from_rows(self.tasks[task].checks)

    @cached_property
    def aliases(self) -> tuple[BuildingKeys, np.ndarray]:
        """All building keys that identify a row of the layer, and the row index of each.

        A row whose geometry the user has edited also keeps the key of the building it was written
        for.
        """
        current, rows = self.rows.building_keys, np.arange(len(self.rows))
        if not self.metadata:
            return current, rows
        written = BuildingKeys.from_signatures(self.metadata.signatures)
        matches = match_buildings(written, current)
        unmatched, changed = np.flatnonzero(matches < 0), np.setdiff1d(rows, matches)
        _, old_indices, new_indices = np.intersect1d(
            self.metadata.fids[unmatched], self.rows.shapes.fids[changed], return_indices=True
        )
        previous, current_rows = written[unmatched[old_indices]], changed[new_indices]
        overlapping = get_overlap_mask(
            previous, current[current_rows]
        )  # re-saving a layer can reassign its fids
        return current + previous[overlapping], np.append(rows, current_rows[overlapping])


def read_result_layers(
    path: Path, footprints: Buildings | None, id_column: str | None
) -> list[ResultLayer]:
    """Return the result layers of the GeoPackage at `path`, with the primary output layer last.

    `footprints` is reused if it is one of those layers.
    """
    info = read_geopackage_info(path)
    records: dict[str, OutputMetadata | None] = dict.fromkeys(info.other_result_layers)
    if info.metadata:
        records[info.metadata.layer] = info.metadata
    layers, full_layer = [], footprints if footprints and not footprints.options.area else None
    for name, record in records.items():
        if full_layer and full_layer.layer.name == name and path.samefile(full_layer.layer.path):
            rows = full_layer
        else:
            rows = Buildings(path, InputOptions(layer=name))
            with suppress(FootprintsError):  # the layer may derive from other footprints
                rows.id_column = id_column and rows.resolve_column(id_column)
        layers.append(ResultLayer(rows, record))
    return layers


def to_result_layer(footprints: Buildings) -> ResultLayer:
    """Return `footprints` as a result layer. It has tasks only if it is an output or an export."""
    record = (
        read_geopackage_info(footprints.layer.path).metadata
        if footprints.layer.driver == "GPKG"
        else None
    )
    return ResultLayer(
        footprints, record if record and record.layer == footprints.layer.name else None
    )
