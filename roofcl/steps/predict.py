import os
from dataclasses import replace
from pathlib import Path

from footprints.columns import DEFAULT_TASK
from roofcl import progress
from roofcl.data.chips import Chips
from roofcl.data.inputs import Footprints, Imagery, Inputs
from roofcl.errors import RoofclError, translate_errors
from roofcl.models.model_file import read_model_info
from roofcl.models.shipped import describe_zero_shot_model, read_shipped_tensors, write_model
from roofcl.options import (
    Area,
    FilePath,
    InputOptions,
    IntegerList,
    LabelSource,
    PredictOptions,
    Workdir,
)
from roofcl.output.pipeline import PredictionWriter, choose_output, create_scratch_directory
from roofcl.results import PredictResult
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.scene.scene import Scene
from roofcl.shapes import DEFAULT_SHAPES
from roofcl.workspace.workspace import MODEL_FILE, Workspace


@translate_errors()
def predict(
    imagery: Imagery | None = None,
    footprints: "Footprints | None" = None,
    *,
    workdir: Workdir = None,
    task: str | None = None,
    layer: str | None = None,
    raster_crs: str | int | None = None,
    footprints_crs: str | int | None = None,
    bands: IntegerList | None = None,
    zoom: int | None = None,
    area: Area | None = None,
    id: str | None = None,
    encoding: str | None = None,
    align: bool = PredictOptions.align,
    scheduler: str | None = None,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    device: str = PredictOptions.device,
    output: FilePath | None = None,
    overwrite: bool = PredictOptions.overwrite,
    planes: bool = PredictOptions.planes,
    model: FilePath | None = None,
    exact: bool = PredictOptions.exact,
) -> PredictResult:
    """Classify roofs, and write a GeoPackage or update an existing roofcl output in place.

    With no `imagery` and `footprints`, it classifies the tiled buildings. With no trained model, it
    uses the shipped one. The options are those of `roofcl predict`.
    """
    options = PredictOptions.from_arguments(save_geometry_arguments(locals()))
    workspace = Workspace(workdir)
    if (imagery is None) != (footprints is None):
        raise RoofclError(
            "Pass both the imagery and the footprints, or neither to classify the tiled buildings."
        )
    model_path = options.model or _find_task_model(workspace, options.task)
    info = (
        read_model_info(model_path)
        if model_path
        else describe_zero_shot_model(sorted(DEFAULT_SHAPES))
    )
    chips = Chips(workspace) if imagery is None else None
    footprints_path = (
        Path(footprints).expanduser() if isinstance(footprints, str | os.PathLike) else None
    )
    output_path = choose_output(
        workspace, options.output, chips.inputs.footprints if chips else footprints_path
    )

    with create_scratch_directory(output_path) as scratch_directory:
        if chips:
            defaults = vars(InputOptions())  # options left at their default inherit from `tile`
            overrides = {k: v for k, v in vars(options).items() if v != defaults.get(k, v)}
            inputs = replace(chips.inputs, options=replace(chips.inputs.options, **overrides))
        else:
            inputs = Inputs.from_arguments(imagery or [], footprints, options, scratch_directory)
        if not model_path:
            model_path = scratch_directory / MODEL_FILE
            write_model(model_path, read_shipped_tensors(info.outputs), info)
        task = options.task or info.labelling.get("task", DEFAULT_TASK)
        writer = PredictionWriter(workspace, Scene(inputs), output_path, task, options)
        return writer.predict_and_write(model_path, info, chips, scratch_directory)


def _find_task_model(workspace: Workspace, task: str | None) -> Path | None:
    """Return the model file of `task`, or None if the shipped weights are to be used."""
    state = workspace.state
    if state.resolve_task_name(task) != DEFAULT_TASK or DEFAULT_TASK in state.tasks:
        return workspace.get_model_path(task)
    progress.log_message(
        f"There is no model of roof shapes in {workspace.root}: using the shipped one."
    )
    return None
