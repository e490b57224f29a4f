"""Select the buildings to store with `--sample`: a sample, plus all with a label or a check."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from roofcl.data.checks import CheckStore
from roofcl.data.labels import build_vocabulary, merge_annotations
from roofcl.options import LabelOptions
from roofcl.scene.buildings import Buildings
from tiles.cells import TilingPlan, plan_cells

Parts = list[list[int]]  # footprint row indices; parts do not share cells


def find_annotated_rows(
    buildings: Buildings, labels: np.ndarray, store: CheckStore, options: LabelOptions
) -> np.ndarray:
    """Return the indices of the `buildings` that have a label, or a check in any task."""
    is_annotated = np.zeros(len(buildings), bool)
    for task in {options.task, *store.tasks}:
        checks = store.get_latest(task, buildings.building_keys).texts
        is_annotated |= (
            merge_annotations(labels, checks, build_vocabulary(vars(options)), ())[1] != ""
        )
    return np.flatnonzero(is_annotated)


def select_sample_parts(
    plan: TilingPlan, size: int, annotated_rows: np.ndarray, previous_parts: Parts
) -> Parts:
    """Return the sample's parts. `previous_parts` are unchanged, so that their chips are reused."""
    in_map_order = np.concatenate(plan.rows)
    sampled_rows = in_map_order[np.linspace(0, len(in_map_order) - 1, size).astype(int)]
    parts = previous_parts or [np.union1d(sampled_rows, annotated_rows).tolist()]
    added = np.setdiff1d(annotated_rows, np.concatenate(parts))
    return [*parts, added.tolist()] if len(added) else parts


def plan_parts(full_plan: TilingPlan, parts: Parts) -> tuple[TilingPlan, np.ndarray]:
    """Return a plan for the buildings of all `parts`, and their row indices in `full_plan`."""
    rows = np.sort(np.concatenate(parts))
    cells, raster_indices = [], []
    for part in map(np.array, parts):
        plan = plan_cells(
            full_plan.outlines[part],
            full_plan.mosaic,
            full_plan.spec,
            full_plan.shifts[part],
            full_plan.refine,
        )
        cells += [np.searchsorted(rows, part[members]) for members in plan.rows]
        raster_indices += plan.raster_indices[: len(plan.rows)]
    sample = replace(
        full_plan, rows=cells, raster_indices=raster_indices, statuses=full_plan.statuses[rows]
    )
    return replace(sample, outlines=full_plan.outlines[rows], shifts=full_plan.shifts[rows]), rows


def link_stored_cells(previous_directory: Path, directory: Path) -> None:
    """Link or copy the cells of `previous_directory`, which stays intact, into `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for file in previous_directory.glob("[0-9]*.np[yz]"):
        if not (directory / file.name).exists():
            try:
                os.link(file, directory / file.name)
            except OSError:  # FAT and many network drives do not support hard links
                shutil.copyfile(file, directory / file.name)
