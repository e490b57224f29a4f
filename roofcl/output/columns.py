"""Join predictions, labels and checks into the columns of the output."""

from dataclasses import dataclass, replace

import numpy as np

from footprints.columns import STATUS, TaskColumns
from roofcl.data.checks import Checks, CheckStore
from roofcl.data.labels import build_vocabulary, merge_annotations
from roofcl.data.matching import gather_rows
from roofcl.inference.classifier import predict_classes
from roofcl.inference.predictions import Columns, Predictions
from roofcl.inference.review import compute_review_order
from roofcl.models.model_file import ModelInfo
from roofcl.output.merge import OutputDiff
from roofcl.scene.buildings import Buildings
from roofcl.scene.result_layers import to_result_layer
from tiles import status


@dataclass(frozen=True)
class CheckColumn:
    current_values: np.ndarray  # the layer's values when it was read
    latest: Checks  # the values to write


@dataclass(frozen=True)
class Results:
    """One row per building of the footprints, followed by one per extra row of the output."""

    task: str
    classes: list[str]
    predicted: Columns  # the model's outputs
    derived: Columns  # the status, and columns that also depend on labels and checks
    checks: dict[str, CheckColumn]  # for every task in the layer
    keep_previous: (
        np.ndarray
    )  # rows that keep their previous prediction, as the imagery was unreadable


def build_check_columns(
    store: CheckStore, task: str, buildings: Buildings, diff: OutputDiff | None
) -> dict[str, CheckColumn]:
    layer, building_keys = to_result_layer(buildings), buildings.building_keys
    output_rows = np.arange(len(buildings))
    if diff:
        layer, output_rows = diff.layers[-1], diff.result_rows
        if len(diff.extra):
            building_keys += diff.rows.building_keys[diff.extra]
    columns = {}
    for name in dict.fromkeys([*layer.tasks, task]):
        current_values = np.full(len(output_rows), "", object)
        if name in layer.tasks:
            current_values = gather_rows(layer.rows.read_checks(name), output_rows, "")
        latest = store.get_latest(name, building_keys)
        # The store has no entries for buildings without a geometry.
        texts = np.where(latest.times > 0, latest.texts, current_values)
        columns[name] = CheckColumn(current_values, replace(latest, texts=texts))
    return columns


def build_results(
    task: str,
    info: ModelInfo,
    predictions: Predictions,
    labels: np.ndarray,
    checks: dict[str, CheckColumn],
    diff: OutputDiff | None,
) -> Results:
    names, checked = TaskColumns(task), checks[task].latest.texts
    labels = np.append(labels, np.full(len(predictions) - len(labels), "", object))
    annotated_classes, sources = merge_annotations(
        labels, checked, build_vocabulary(info.labelling), info.classes
    )
    columns = _build_prediction_columns(names, info, predictions, annotated_classes, checked != "")
    review, classes = columns.pop(names.review), columns[names.predicted]

    is_unreadable = predictions.statuses == status.Status.unreadable
    if is_unreadable.any() and diff and names.predicted in diff.rows.layer.columns:
        previous_classes = gather_rows(
            diff.rows.read_text_column(names.predicted), diff.result_rows, ""
        )
        classes = np.where(is_unreadable, previous_classes, classes)
    derived_columns = {STATUS: status.get_status_names(predictions.statuses), names.review: review}
    derived_columns |= build_final_columns(names, annotated_classes, sources, classes)
    return Results(
        task, info.classes, columns, derived_columns, checks, is_unreadable & (classes != "")
    )


def build_final_columns(
    names: TaskColumns, annotated_classes: np.ndarray, sources: np.ndarray, predicted: np.ndarray
) -> Columns:
    """Return the final class and its source: the annotation if there is one, else `predicted`."""
    use_prediction = (sources == "") & (predicted != "")
    return {
        names.final: np.where(use_prediction, predicted, annotated_classes),
        names.source: np.where(use_prediction, "model", sources),
    }


def _build_prediction_columns(
    names: TaskColumns,
    info: ModelInfo,
    predictions: Predictions,
    annotated_classes: np.ndarray,
    checked: np.ndarray,
) -> Columns:
    row_count, rows = len(predictions), np.flatnonzero(status.has_chip(predictions.statuses))
    blank = np.full((row_count, len(info.classes)), np.nan)
    probabilities = predictions.columns.get("probabilities", blank)
    rounded, class_indices = (
        probabilities.astype(float).round(6),
        predict_classes(info, probabilities[rows]),
    )
    classes, confidence, review = (
        np.full(row_count, "", object),
        blank[:, 0].copy(),
        np.zeros(row_count, int),
    )
    classes[rows], confidence[rows] = (
        np.array(info.classes, object)[class_indices],
        rounded[rows, class_indices],
    )
    if len(rows):
        index_by_name = {name: index for index, name in enumerate(info.classes)}
        targets = np.array([index_by_name.get(name, -1) for name in annotated_classes[rows]])
        embeddings = predictions.columns["embeddings"][rows]
        order = compute_review_order(probabilities[rows], embeddings, targets, checked[rows])
        review[rows[order]] = np.arange(1, len(rows) + 1)
    return {
        names.predicted: classes,
        names.confidence: confidence,
        names.review: review,
        **dict(zip(names.get_probability_columns(info.classes), rounded.T, strict=True)),
        **{
            name: values for name, values in predictions.columns.items() if name.startswith("roof_")
        },
    }
