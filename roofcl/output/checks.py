"""Update the checks in an output, without loading a model or predicting."""

import uuid
from dataclasses import replace

import numpy as np

from footprints.columns import TaskColumns
from footprints.errors import FootprintsError
from footprints.geopackage import Table, open_transaction
from footprints.metadata import load_output_metadata, save_output_metadata
from footprints.results import read_current_checks, write_columns
from footprints.style import write_styles
from roofcl.data.checks import CheckStore
from roofcl.data.inputs import compute_vector_signature
from roofcl.data.label_files import JoinedLabels, apply_label_file
from roofcl.data.labels import build_vocabulary, merge_annotations
from roofcl.options import LabelOptions
from roofcl.output.columns import build_final_columns
from roofcl.scene.result_layers import ResultLayer
from roofcl.shapes import SHAPE_COLOURS
from roofcl.workspace.workspace import Workspace


def write_checks(workspace: Workspace, store: CheckStore, layer: ResultLayer, task: str) -> bool:
    """Write the latest checks of `task` to `layer`, whose edits `store` must have imported.

    Return False, and write nothing, if a conflicting change was saved since `layer` was read.
    """
    rows, record, names = layer.rows, layer.metadata, TaskColumns(task)
    required_columns = {names.checked, names.predicted, names.final}
    if not (record and task in record.tasks and required_columns <= set(rows.layer.columns)):
        return True
    latest = store.get_latest(task, rows.building_keys)
    outdated = (latest.times > 0) & (latest.texts != rows.read_checks(task))
    if not outdated.any():
        return True

    labelling, task_metadata = workspace.state.get_labelling(task), record.tasks[task]
    labels, predicted = (
        _read_task_labels(workspace, layer, task),
        rows.read_text_column(names.predicted),
    )
    annotated_classes, sources = merge_annotations(
        labels, latest.texts, build_vocabulary(labelling), task_metadata.classes
    )
    columns = {names.checked: latest.texts} | build_final_columns(
        names, annotated_classes, sources, predicted
    )
    if names.source not in rows.layer.columns:  # as in format 1
        del columns[names.source]
    tasks = record.tasks | {task: replace(task_metadata, checks=latest[latest.times > 0].to_rows())}

    fids, is_unchanged = rows.shapes.fids, not rows.has_changed
    with open_transaction(layer.path) as db:
        saved_record, table = (
            load_output_metadata(db, layer.path),
            Table.from_database(db, record.layer),
        )
        current_values = read_current_checks(db, table, names.checked, fids[outdated])
        if (
            not saved_record
            or saved_record.edition != record.edition
            or any(current_values != rows.read_checks(task)[outdated])
        ):
            return False
        write_columns(db, table, fids, columns, outdated)
        record = replace(record, edition=uuid.uuid4().hex, tasks=tasks)
        save_output_metadata(db, write_styles(db, table, record, SHAPE_COLOURS))
    file_signature = (
        compute_vector_signature(layer.path) if is_unchanged else rows.file_signature
    )  # forces a reread
    workspace.update_output(layer.path, edition=record.edition, stamp=file_signature)
    return True


def _read_task_labels(workspace: Workspace, layer: ResultLayer, task: str) -> np.ndarray:
    options = LabelOptions.from_arguments(workspace.state.get_labelling(task))
    if file := workspace.state.get_label_file(task):
        joined = JoinedLabels.load(workspace, apply_label_file(options, file, workspace))
        return joined.get_labels(layer.rows.building_keys)
    try:
        return layer.rows.read_text_column(options.labels or "")
    except FootprintsError:
        return np.full(len(layer.rows), "", object)
