"""Synchronise the workspace's cached labels and checks with the user's files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footprints.errors import FootprintsError
from roofcl import progress
from roofcl.data.checks import CheckStore
from roofcl.data.chips import ATTRIBUTES_FILE, Chips
from roofcl.data.matching import BuildingKeys, match_buildings
from roofcl.scene.buildings import Buildings
from roofcl.scene.edits import import_checks
from roofcl.scene.result_layers import ResultLayer, read_result_layers, to_result_layer
from roofcl.scene.scene import Scene
from roofcl.workspace.workspace import Workspace
from tiles.atomic import atomic_write


def sync_checks(
    workspace: Workspace,
    footprints: Buildings | None,
    id_column: str | None,
    opened: Sequence[ResultLayer] = (),
) -> tuple[CheckStore, list[ResultLayer]]:
    """Import checks from the outputs, `footprints` and `opened`; return the store and layers."""
    layers = [*_read_output_layers(workspace, footprints, id_column, opened), *opened]
    if footprints and not any(layer.rows is footprints for layer in layers):
        layers.append(to_result_layer(footprints))
    with CheckStore.open_transaction(workspace) as store:
        for layer in layers:
            import_checks(store, layer)
    for layer in layers:
        if layer.metadata and workspace.find_output(layer.path):
            classes = {task: task_metadata.classes for task, task_metadata in layer.tasks.items()}
            write_id, file_signature = layer.metadata.edition, layer.rows.file_signature
            workspace.update_output(
                layer.path, edition=write_id, stamp=file_signature, classes=classes
            )
    return store, layers


def sync_labels(chips: Chips, scene: Scene) -> None:
    if chips.has_current_attributes():
        return
    buildings = scene.buildings
    rows = match_buildings(BuildingKeys.from_signatures(chips.signatures), buildings.building_keys)
    if buildings.geometry_digest != chips.geometry_digest:
        progress.log_message(
            f"The fids or outlines of {buildings.name} have changed since tiling. Labels were "
            f"matched by geometry: {(rows < 0).sum()} chip(s) match no building and stay "
            "unlabelled. Run `roofcl tile` again to extract chips for new and changed "
            "buildings."
        )
    store_attributes(chips.directory, buildings, rows)


def store_attributes(directory: Path, buildings: Buildings, rows: np.ndarray) -> None:
    """Save the attributes of each chip's building. `rows` indexes `buildings`; -1 is no match."""
    table = buildings.read_attributes()
    table = table.take(pa.array(rows, mask=rows < 0)) if table.num_columns else pa.table({})
    with atomic_write(directory / ATTRIBUTES_FILE) as temporary_path:
        pq.write_table(
            table.replace_schema_metadata({"stamp": buildings.file_signature}), temporary_path
        )


def _read_output_layers(
    workspace: Workspace,
    footprints: Buildings | None,
    id_column: str | None,
    opened: Sequence[ResultLayer],
) -> Iterator[ResultLayer]:
    for output in workspace.state.outputs:
        path = workspace.resolve_path(output.place)
        if any(workspace.is_same_path(output.place, layer.path) for layer in opened):
            continue
        try:
            layers = read_result_layers(path, footprints, id_column)
        except FootprintsError as error:
            progress.log_message(f"{error} Until then, the checks last imported from it are used.")
            continue
        if not layers and output.stamp is not None:
            progress.log_message(
                f"{path.name} is missing, or no longer contains results. The checks imported from "
                "it are kept. If you moved it, pass its new path once to `roofcl predict -o`."
            )
            workspace.update_output(path, stamp=None)
        yield from layers
