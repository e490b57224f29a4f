from pathlib import Path

from roofcl.data.chips import Chips
from roofcl.errors import translate_errors
from roofcl.models import dinov2
from roofcl.models.devices import select_device
from roofcl.models.model_file import Architecture
from roofcl.models.shipped import SHIPPED_WEIGHTS
from roofcl.options import (
    FilePath,
    InitialWeightsOptions,
    Workdir,
)
from roofcl.parsing import Preset
from roofcl.train.weights import resolve_initial_weights
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace
from tiles.framing import ChipSpec


@translate_errors()
def fetch(
    *,
    workdir: Workdir = None,
    device: str = InitialWeightsOptions.device,
    backbone: str | None = None,
    weights: FilePath | None = None,
) -> Path:
    """Store the initial weights in the workspace, for a machine with no network.

    Returns the path of the weights; the default weights are already in the package. The options are
    those of `roofcl fetch`.
    """
    options, workspace = InitialWeightsOptions.from_arguments(locals()), Workspace(workdir)
    spec = Chips(workspace).spec if workspace.state.chips else ChipSpec()
    architecture = Architecture(options.backbone) if options.backbone else None
    initial_weights = resolve_initial_weights(
        workspace, spec, architecture, options.weights, seed=0
    )
    if isinstance(initial_weights.weights, Path):
        return initial_weights.file
    path = initial_weights.file
    if initial_weights.weights == Preset.none:  # at `path` they would be reused for every seed
        path = path.with_stem(f"{path.stem}-seed-0")
    if path != SHIPPED_WEIGHTS:
        initial_weights.create_network(select_device(options.device)).save(path)
    if initial_weights.weights == Preset.rendered and (
        teacher_path := dinov2.find_weights(workspace.weights_directory)
    ):
        files.write_bytes(
            workspace.weights_directory / dinov2.WEIGHTS_FILE, teacher_path.read_bytes()
        )
    return path
