from dataclasses import replace

from roofcl.data.chips import Chips
from roofcl.errors import translate_errors
from roofcl.labeller.server import LabelPage
from roofcl.labeller.session import Session
from roofcl.options import (
    Codes,
    FilePath,
    FinetuneOptions,
    LabelSource,
    PageOptions,
    Renames,
    StringList,
    Workdir,
)
from roofcl.parsing import Preset
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.steps.finetune import apply_previous_label_options
from roofcl.steps.sync import can_read_sources, load_synced_chips
from roofcl.workspace import files
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace


@translate_errors()
def label(
    *,
    workdir: Workdir = None,
    task: str | None = None,
    port: int | None = None,
    browser: bool = PageOptions.browser,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    id: str | None = None,
    encoding: str | None = None,
    classes: Renames | None = None,
    codes: Codes | None = None,
    shapes: StringList | None = None,
    device: str = PageOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = PageOptions.seed,
) -> LabelPage:
    """Start the labelling page's server, and return without blocking.

    The result has `.address`, `.wait()` and `.close()`, and is a context manager. The options are
    those of `roofcl label`.
    """
    options, workspace = (
        PageOptions.from_arguments(save_geometry_arguments(locals())),
        Workspace(workdir),
    )
    task = workspace.state.resolve_task_name(options.task)
    training_options = apply_previous_label_options(
        FinetuneOptions.from_arguments(vars(options) | {"task": task}), workspace
    )
    # Reading the footprints takes seconds.
    if training_options.labels_from or not Chips(workspace).has_current_attributes():
        load_synced_chips(workspace, training_options)
    session = Session(
        workspace, _apply_previous_initial_weights(training_options, workspace), can_read_sources()
    )
    return LabelPage(session, options.port or 0, options.browser)


def _apply_previous_initial_weights(
    options: FinetuneOptions, workspace: Workspace
) -> FinetuneOptions:
    """Default `options` to the backbone and preset weights of the task's previous training."""
    previous_task = workspace.state.tasks.get(options.task)
    if not previous_task or options.weights or options.backbone:
        return options
    initial_weights = files.read_json(workspace.root / previous_task.model / SUMMARY_FILE)[
        "settings"
    ]["start"]
    if initial_weights["weights"] not in list(Preset) or workspace.state.encoder:
        return options
    return replace(
        options, backbone=initial_weights["backbone"], weights=Preset(initial_weights["weights"])
    )
