"""Select the labels that override the model's predictions in the output."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from footprints.errors import FootprintsError
from roofcl import progress
from roofcl.data.chips import Chips
from roofcl.data.label_files import apply_label_file, resolve_label_file
from roofcl.data.provenance import has_same_labels
from roofcl.errors import RoofclError
from roofcl.models.model_file import ModelInfo
from roofcl.options import InputOptions, LabelColumn, LabelOptions
from roofcl.scene.buildings import Buildings
from roofcl.scene.labels import read_building_labels
from roofcl.workspace.workspace import Workspace


def resolve_output_labels(
    workspace: Workspace, buildings: Buildings, model: Path, info: ModelInfo, requested: LabelColumn
) -> tuple[np.ndarray, str | None]:
    """Return each building's label, and the footprints' column that holds the labels, if any.

    The labels are those that `requested` names, or else those that the model was trained on.
    """
    training_options = LabelOptions.from_arguments(info.labelling)
    options = replace(training_options, **LabelColumn.select_fields(vars(requested)))
    options = replace(options, labels=requested.labels or training_options.labels)
    task_state = workspace.state.tasks.get(training_options.task)
    is_latest = bool(task_state and task_state.model.endswith(info.origin))
    if requested.has_labels:
        options = resolve_label_file(options, buildings.columns, workspace)
    elif is_latest:
        options = apply_label_file(
            options, workspace.state.get_label_file(training_options.task), workspace
        )
    column = None if options.labels_from else options.labels
    tile_options = _get_tiling_options(buildings, workspace)
    is_other_area = bool(tile_options and tile_options.area != buildings.options.area)
    if requested.has_labels or (options.labels_from and tile_options and not is_other_area):
        return read_building_labels(buildings, options, workspace), column

    with suppress(FootprintsError, RoofclError):  # other footprints may lack these labels
        labels = read_building_labels(buildings, options, workspace)
        if is_latest and is_other_area:  # that area may contain none of the training labels
            are_training_labels = True
        elif "provenance" in info.labelling:
            signatures = buildings.building_keys.signatures
            are_training_labels = has_same_labels(info.labelling["provenance"], signatures, labels)
        else:  # format 1 stores no provenance
            are_training_labels = bool(tile_options) and model.resolve().is_relative_to(
                workspace.root.resolve()
            )
        if are_training_labels:
            return labels, column
        if any(labels):
            source = options.labels_from.name if options.labels_from else buildings.name
            flag = f"--labels-from {source}" if options.labels_from else f'--labels "{column}"'
            progress.log_message(
                f'The model was not trained on "{options.labels}" of {source}, so that column is '
                f"ignored. If it contains labels, pass {flag}."
            )
    return np.full(len(buildings), "", object), None


def _get_tiling_options(buildings: Buildings, workspace: Workspace) -> InputOptions | None:
    """Return the options with which `buildings` were tiled, or None if they were not."""
    inputs = Chips(workspace).inputs if workspace.state.chips else None
    is_same = inputs and inputs.footprints.resolve() == buildings.layer.path.resolve()
    return inputs.options if inputs and is_same else None
