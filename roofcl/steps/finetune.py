from dataclasses import asdict, replace
from pathlib import Path

from roofcl import progress
from roofcl.audit.scoring import refresh_audit_result
from roofcl.data.checks import CheckStore
from roofcl.data.chips import Chips
from roofcl.data.class_list import ClassList
from roofcl.data.inputs import compute_vector_signature
from roofcl.data.label_files import (
    JoinedLabels,
    apply_label_file,
    describe_label_file,
    resolve_label_file,
)
from roofcl.data.labels import Labels, read_labels
from roofcl.data.tasks import get_existing_classes
from roofcl.errors import translate_errors
from roofcl.options import (
    Augment,
    Codes,
    FilePath,
    FinetuneOptions,
    LabelSampler,
    LabelSource,
    Recipe,
    Renames,
    StringList,
    Workdir,
)
from roofcl.parsing import format_option_value
from roofcl.results import FinetuneResult
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.steps.sync import extend_and_sync_chips
from roofcl.train.zero_shot import create_zero_shot_model, is_zero_shot
from roofcl.workspace.state import Task
from roofcl.workspace.workspace import ENCODER_FILE, Workspace


@translate_errors()
def finetune(
    *,
    workdir: Workdir = None,
    task: str = FinetuneOptions.task,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    id: str | None = None,
    encoding: str | None = None,
    classes: Renames | None = None,
    codes: Codes | None = None,
    device: str = FinetuneOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = FinetuneOptions.seed,
    augment: Augment | None = None,
    recipe: Recipe = FinetuneOptions.recipe,
    without: StringList = FinetuneOptions.without,
    affine: bool = FinetuneOptions.affine,
    sampler: LabelSampler = FinetuneOptions.sampler,
    shapes: StringList | None = None,
    self_training: bool = FinetuneOptions.self_training,
    rendered_roofs: bool = FinetuneOptions.rendered_roofs,
    freeze: bool = FinetuneOptions.freeze,
) -> FinetuneResult:
    """Train a classifier on labels and checks, from the latest pretrained encoder if there is one.

    With neither `labels` nor `shapes`, the task's previous values are used. With no labels at all,
    roof shapes come from the shipped weights. The options are those of `roofcl finetune`.
    """
    options = FinetuneOptions.from_arguments(save_geometry_arguments(locals()))
    workspace = Workspace(workdir)
    state = workspace.state
    options = apply_previous_label_options(options, workspace)
    is_encoder_applicable = options.labels or not state.encoder_needs_labels
    use_encoder = (
        state.encoder and is_encoder_applicable and not (options.weights or options.backbone)
    )
    encoder = workspace.root / str(state.encoder) / ENCODER_FILE if use_encoder else None
    chips = extend_and_sync_chips(workspace, options)
    options, training_labels = read_training_labels(chips, options)
    return finetune_on_chips(chips, training_labels, options, encoder)


def read_training_labels(chips: Chips, options: FinetuneOptions) -> tuple[FinetuneOptions, Labels]:
    """Return `options` and the training labels, with the labelling page's class list applied."""
    workspace, task = chips.workspace, options.task
    class_list = ClassList.load(workspace, task)
    options = class_list.apply_renames(options, chips)
    labels = read_labels(chips, options, options.shapes, for_model=True)
    previous = workspace.state.get_labelling(task)
    if list(options.shapes or []) == (previous.get("shapes") or []):  # --shapes is unchanged
        labels = class_list.drop_unused_classes(labels, get_existing_classes(workspace, task))
    return options, labels


def apply_previous_label_options(options: FinetuneOptions, workspace: Workspace) -> FinetuneOptions:
    """Return `options` with the task's previous label options, unless it sets labels or shapes."""
    previous = workspace.state.get_labelling(options.task)
    if options.labels:
        return resolve_label_file(options, Chips(workspace).columns, workspace)
    if options.shapes or not any(previous[name] for name in previous.keys() - {"task"}):
        return options
    explicit_options = {name: value for name, value in vars(options).items() if value is not None}
    options = FinetuneOptions.parse(previous | explicit_options)
    options = apply_label_file(options, workspace.state.get_label_file(options.task), workspace)
    reused_flags = (
        f"--{name} {format_option_value(value)}"
        for name, value in (options.labelling | {"labels-from": options.labels_from}).items()
        if value and name != "task"
    )
    progress.log_message(f"Reusing the previous options: {' '.join(reused_flags)}")
    return options


def finetune_on_chips(
    chips: Chips, labels: Labels, options: FinetuneOptions, encoder: Path | None
) -> FinetuneResult:
    check_count = len(CheckStore(chips.workspace))
    workspace, footprints = chips.workspace, chips.inputs.footprints
    file_signature, label_file = (
        compute_vector_signature(footprints),
        describe_label_file(options, workspace),
    )
    join_counts = JoinedLabels.load(workspace, options).counts if label_file else None
    with workspace.lock_step("finetune"):
        result = _create_model(chips, labels, options.with_encoder(encoder))
        model, imagery = workspace.get_relative_path(result.model.parent), asdict(chips.imagery)
        task = Task(
            model, options.labelling, imagery, workspace.serialize_path(footprints), file_signature
        )
        with workspace.lock_state():  # checks may have been added during training
            has_new_checks = CheckStore(workspace).has_new_training_labels(
                options.task, since=check_count
            )
            task = replace(task, has_new_checks=has_new_checks, label_file=label_file)
            workspace.set_task(options.task, task)
    return replace(result, audit=refresh_audit_result(workspace, options.task), joined=join_counts)


def _create_model(chips: Chips, labels: Labels, options: FinetuneOptions) -> FinetuneResult:
    if is_zero_shot(chips, labels, options):
        return create_zero_shot_model(chips, labels, options)
    from roofcl.train.finetune import Finetuning  # imports torch

    return Finetuning.plan(chips, options, labels).run()
