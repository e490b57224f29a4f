from roofcl.data.chips import InitialChips
from roofcl.data.labels import read_labels
from roofcl.errors import translate_errors
from roofcl.options import (
    Adapter,
    Augment,
    Codes,
    FilePath,
    LabelSource,
    MethodName,
    PretextName,
    PretrainOptions,
    Recipe,
    Renames,
    Sampler,
    StringList,
    Workdir,
)
from roofcl.results import PretrainResult
from roofcl.scene.geodataframes import save_geometry_arguments
from roofcl.steps.sync import load_synced_chips
from roofcl.workspace.workspace import Workspace


@translate_errors()
def pretrain(
    *,
    workdir: Workdir = None,
    task: str = PretrainOptions.task,
    labels: str | None = None,
    labels_from: LabelSource | None = None,
    id: str | None = None,
    encoding: str | None = None,
    classes: Renames | None = None,
    codes: Codes | None = None,
    device: str = PretrainOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    seed: int = PretrainOptions.seed,
    augment: Augment | None = None,
    recipe: Recipe = PretrainOptions.recipe,
    without: StringList = PretrainOptions.without,
    affine: bool = PretrainOptions.affine,
    method: MethodName = PretrainOptions.method,
    sampler: Sampler = PretrainOptions.sampler,
    pretext: PretextName = PretrainOptions.pretext,
    scales: int | None = None,
    orientations: int | None = None,
    adapter: Adapter | int | None = None,
    devices: int = PretrainOptions.devices,
    compile: bool | None = None,
) -> PretrainResult:
    """Pretrain an encoder on the chips, without labels, by a contrastive method.

    Call it again to resume. The options are those of `roofcl pretrain`.
    """
    options = PretrainOptions.from_arguments(save_geometry_arguments(locals()))
    workspace = Workspace(workdir)
    chips = load_synced_chips(workspace, options) if options.has_labels else InitialChips(workspace)
    chip_labels = read_labels(chips, options) if options.has_labels else None

    # Import torch late, so that invalid arguments fail fast.
    from roofcl.train.distributed import get_launcher_ranks
    from roofcl.train.pretrain import Pretraining

    job = Pretraining.plan(chips, options, chip_labels)
    if get_launcher_ranks()[0] > 0:  # only rank 0 locks and updates the workspace
        return job.run()
    with workspace.lock_step("pretrain"):
        result = job.run()
        workspace.update(
            encoder=workspace.get_relative_path(result.encoder.parent), encoder_needs_labels=False
        )
    return result
