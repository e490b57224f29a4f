from dataclasses import replace
from pathlib import Path

from roofcl import progress
from roofcl.data.inputs import Footprints, Imagery, Inputs
from roofcl.errors import translate_errors
from roofcl.models.model_file import read_model_info
from roofcl.options import (
    Area,
    Augment,
    Codes,
    FilePath,
    FinetuneOptions,
    Framing,
    IntegerList,
    LabelSource,
    MethodChoice,
    PredictOptions,
    PretrainOptions,
    Renames,
    RunOptions,
    StringList,
    Workdir,
)
from roofcl.output.pipeline import PredictionWriter, choose_output, create_scratch_directory
from roofcl.results import RunResult
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.scene.scene import Scene
from roofcl.scene.tiling import tile_scene
from roofcl.steps.finetune import finetune_on_chips, read_training_labels
from roofcl.steps.pretrain import pretrain
from roofcl.steps.report import report
from roofcl.steps.sync import load_synced_chips
from roofcl.workspace.workspace import Workspace

DEFAULT_SAMPLE_SIZE = 50_000  # of more buildings, only a sample is stored for training
_PRETRAINING_FRACTION = 0.4  # of --minutes


@translate_errors()
def run(
    imagery: Imagery,
    footprints: Footprints,
    *,
    workdir: Workdir = None,
    layer: str | None = None,
    raster_crs: str | int | None = None,
    footprints_crs: str | int | None = None,
    bands: IntegerList | None = None,
    zoom: int | None = None,
    area: Area | None = None,
    id: str | None = None,
    encoding: str | None = None,
    align: bool = RunOptions.align,
    scheduler: str | None = None,
    task: str = RunOptions.task,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    classes: Renames | None = None,
    codes: Codes | None = None,
    size: int = RunOptions.size,
    framing: Framing = RunOptions.framing,
    sample: int | None = None,
    device: str = RunOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = RunOptions.seed,
    augment: Augment | None = None,
    method: MethodChoice | None = None,
    shapes: StringList | None = None,
    self_training: bool = RunOptions.self_training,
    rendered_roofs: bool = RunOptions.rendered_roofs,
    output: FilePath | None = None,
    overwrite: bool = RunOptions.overwrite,
    planes: bool = RunOptions.planes,
) -> RunResult:
    """Run all steps: tile, train, predict and report.

    A completed step is reused unless its inputs or settings have changed. The options are those of
    `roofcl run`.
    """
    options, workspace = (
        RunOptions.from_arguments(save_geometry_arguments(locals())),
        Workspace(workdir),
    )
    finetuning = FinetuneOptions.from_arguments(vars(options))
    pretraining = _get_pretrain_options(options)
    scene = Scene(Inputs.from_arguments(imagery, footprints, options, workspace.root / "inputs"))
    output_path = choose_output(workspace, options.output, scene.inputs.footprints)
    writer = PredictionWriter(
        workspace, scene, output_path, options.task, PredictOptions.from_arguments(vars(options))
    )
    # Validate the output file before training rather than after it.
    if existing := writer.inspect_output(scene.imagery):
        workspace.update_output(
            output_path, edition=existing.record.edition
        )  # to import its checks
    report_result = progress.get_reporter().report_result

    tile_options = replace(options, sample=options.sample or DEFAULT_SAMPLE_SIZE)
    report_result(tile_result := tile_scene(workspace, scene, tile_options, finetuning))
    chips = load_synced_chips(workspace, finetuning, scene)
    finetuning, training_labels = read_training_labels(chips, finetuning)
    pretrain_result = None
    if pretraining and (options.method or _should_pretrain(pretraining, finetuning, len(chips))):
        report_result(pretrain_result := pretrain(workdir=workspace.root, **vars(pretraining)))
        workspace.update(encoder_needs_labels=not options.method)
        if options.minutes:
            finetuning = replace(finetuning, minutes=options.minutes * (1 - _PRETRAINING_FRACTION))
    encoder = pretrain_result.encoder if pretrain_result else None
    report_result(finetune_result := finetune_on_chips(chips, training_labels, finetuning, encoder))
    scene.refresh()
    with create_scratch_directory(output_path) as scratch_directory:
        info = read_model_info(finetune_result.model)
        report_result(
            predict_result := writer.predict_and_write(
                finetune_result.model, info, chips, scratch_directory
            )
        )
    report_path = report(workdir=workspace.root, task=options.task)
    return RunResult(tile_result, pretrain_result, finetune_result, predict_result, report_path)


def _get_pretrain_options(options: RunOptions) -> PretrainOptions | None:
    """Return the pretraining options, or None for `--method none`.

    Label options are removed, so that new labels do not invalidate the encoder.
    """
    if options.method == "none":
        return None
    no_labels = dict.fromkeys(["labels", "labels_from", "classes", "codes"])
    minutes = options.minutes and options.minutes * _PRETRAINING_FRACTION
    return PretrainOptions.from_arguments(vars(options) | no_labels | {"minutes": minutes})


def _should_pretrain(
    pretraining: PretrainOptions, finetuning: FinetuneOptions, chip_count: int
) -> bool:
    """Return True if `run` should pretrain although `--method` is not set.

    This needs labels, enough chips and CUDA. Without labels the initial weights are used unchanged,
    and a weights file is the user's explicit choice.
    """
    if not finetuning.labels or isinstance(pretraining.weights, Path):
        return False
    from roofcl.models.devices import select_device
    from roofcl.train.pretrain import MIN_CHIPS

    if chip_count < MIN_CHIPS:
        return False
    if select_device(pretraining.device).type != "cuda":
        progress.log_message(
            "No pretraining: without CUDA it is too slow for its benefit. --method enables it."
        )
        return False
    progress.log_message(f"Pretraining with {pretraining.method} first. --method none skips it.")
    return True
