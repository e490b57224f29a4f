"""Detect the user's edits in a result layer, as opposed to unchanged or stale values."""

import time
from dataclasses import replace

import numpy as np

from footprints.columns import TaskColumns
from footprints.errors import FootprintsError, format_list
from footprints.labels import make_class_key
from roofcl import progress
from roofcl.data.checks import Checks, CheckSource, CheckStore
from roofcl.data.matching import BuildingKeys, gather_rows, match_buildings
from roofcl.scene.result_layers import ResultLayer

_TIME_EPSILON = 1e-3  # seconds


def import_checks(store: CheckStore, layer: ResultLayer) -> None:
    """Add to `store` the checks set, changed or cleared in `layer` since it was last read."""
    if not layer.tasks:
        return
    write_id, layer_name = (
        (layer.metadata.edition, "") if layer.metadata else ("", layer.rows.layer.name)
    )
    source_index, is_new = _register_source(
        store, CheckSource(write_id, store.workspace.serialize_path(layer.path), layer_name)
    )
    for task in layer.tasks:
        store.merge_newer_checks(task, layer.get_written_checks(task))
        if (column := TaskColumns(task).checked) in layer.rows.layer.columns:
            _import_edits(store, layer, task, source_index, is_new)
        else:
            progress.log_message(
                f"{layer.path.name} is missing the column {column}. The checks already imported "
                "are kept, and `predict` restores them. If you renamed the column, rename it "
                "back."
            )


def _import_edits(
    store: CheckStore, layer: ResultLayer, task: str, source_index: int, is_new: bool
) -> None:
    history = layer.get_written_checks(task) + store.get_history(task, [source_index])
    if not (len(history) or any(layer.rows.read_checks(task))):
        return
    keys, rows = layer.aliases
    texts, previous = layer.rows.read_checks(task)[rows], history.get_latest(keys, rows)
    times = np.maximum(min(layer.saved_at, time.time()), previous.times + _TIME_EPSILON)
    edits = Checks(keys, texts, times)[texts != previous.texts]
    if is_new:  # edits inherited from the original file keep their original timestamps
        write_id = store.sources[source_index].edition
        same_write_sources = [
            index for index, other in enumerate(store.sources) if other.edition == write_id
        ]
        edits = _restore_timestamps(
            edits, store.get_history(task, same_write_sources if write_id else None)
        )
    assigned, cleared = edits[edits.texts != ""], edits[edits.texts == ""]
    store.set(task, assigned.buildings, assigned.texts, assigned.times, source_index)
    store.clear(task, cleared.buildings, cleared.times, source_index)
    if len(rows) > len(layer.rows):  # propagate checks between the two aliases of a reshaped row
        latest = store.get_history(task).get_latest(keys, rows)
        store.merge_newer_checks(task, latest[np.bincount(rows)[rows] > 1])


def _restore_timestamps(checks: Checks, history: Checks) -> Checks:
    """Return `checks`, each with the time of its latest identical entry in `history`, if any."""
    times = checks.times.copy()
    for text in set(checks.texts):
        previous_times = history[history.texts == text].get_latest(checks.buildings).times
        times = np.where((checks.texts == text) & (previous_times > 0), previous_times, times)
    return replace(checks, times=times)


def _register_source(store: CheckStore, source: CheckSource) -> tuple[int, bool]:
    """Register `source` in `store`, and return its index and whether it is new.

    A file that has only moved keeps its index.
    """
    workspace, path = store.workspace, store.workspace.resolve_path(source.place)
    candidates = {
        index: other.place
        for index, other in enumerate(store.sources)
        if (other.edition, other.layer) == (source.edition, source.layer)
    }
    same_path = [
        index
        for index, stored_path in candidates.items()
        if workspace.is_same_path(stored_path, path)
    ]
    missing = [
        index
        for index, stored_path in candidates.items()
        if not workspace.resolve_path(stored_path).exists()
    ]
    for index in same_path or (missing if source.edition else []):
        store.sources[index] = source
        return index, False
    store.sources.append(source)
    return len(store.sources) - 1, True


def warn_edited_results(layer: ResultLayer, task: str) -> None:
    columns, rows = TaskColumns(task), layer.rows
    if {columns.source, columns.predicted, columns.final} <= set(rows.layer.columns):
        differs = rows.read_text_column(columns.predicted) != rows.read_text_column(columns.final)
        if len(
            fids := rows.shapes.fids[differs & (rows.read_text_column(columns.source) == "model")]
        ):
            progress.log_message(
                f"{columns.predicted} or {columns.final} was edited in {len(fids):,} row(s) of "
                f"{rows.name} (fid {format_list(fids, 10)}). roofcl overwrites those columns and "
                f"does not train on them: put corrections into {columns.checked}."
            )


def warn_edited_labels(
    layer: ResultLayer, task: str, column: str, buildings: BuildingKeys, labels: np.ndarray
) -> None:
    """Warn if `column` in `layer` differs from `labels`, the footprints' labels for `buildings`."""
    try:
        layer_labels = layer.rows.read_text_column(column)
    except FootprintsError:
        return
    if np.array_equal(layer_labels, labels):
        return
    rows = match_buildings(buildings, layer.rows.building_keys)
    layer_labels = gather_rows(layer_labels, rows, "")
    unchecked = gather_rows(layer.rows.read_checks(task), rows, "gone") == ""
    differing = np.flatnonzero(unchecked & (layer_labels != labels))
    if count := sum(
        make_class_key(layer_labels[row]) != make_class_key(labels[row]) for row in differing
    ):
        progress.log_message(
            f'"{column}" in {layer.path.name} differs from the footprints in {count:,} '
            "row(s), and only the footprints' labels are used. To correct a label, change it "
            f"in the footprints, or fill in {TaskColumns(task).checked}."
        )
