"""Select the network that embeds the chips: the task's model, or else initial weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from roofcl.data.chips import Chips
from roofcl.inference.classifier import Forward
from roofcl.inference.loading import load_classifier
from roofcl.models.model_file import Architecture, ModelInfo, read_model_info
from roofcl.options import TrainingOptions
from roofcl.parsing import Preset
from roofcl.workspace.workspace import ENCODER_FILE


@dataclass(frozen=True)
class Encoder:
    model: ModelInfo | None  # None for initial weights, whose logits are not the task's
    load: Callable[[], tuple[str, Callable[[], Forward]]]  # returns (origin, forward loader)


def choose_encoder(chips: Chips, options: TrainingOptions) -> Encoder:
    if options.task in chips.workspace.state.tasks:
        path = chips.workspace.get_model_path(options.task)
        if (info := read_model_info(path)).spec == chips.spec:
            key = path.resolve(), info.origin, options.device, False
            return Encoder(
                info, lambda: (info.origin, lambda: load_classifier(*key).compute_outputs)
            )
    return Encoder(None, partial(_prepare_initial_encoder, chips, options))


def _prepare_initial_encoder(
    chips: Chips, options: TrainingOptions
) -> tuple[str, Callable[[], Forward]]:
    """Return the origin and a loader for initial weights.

    This imports torch, so it is deferred to avoid delaying the page.
    """
    from roofcl.inference.torch_backend import build_torch_forward
    from roofcl.models.devices import select_device
    from roofcl.train.weights import resolve_initial_weights

    workspace, weights, device = chips.workspace, options.weights, select_device(options.device)
    if workspace.state.encoder and not (weights or options.backbone):
        weights = workspace.root / workspace.state.encoder / ENCODER_FILE
    architecture = Architecture(options.backbone) if options.backbone else None
    initial_weights = resolve_initial_weights(
        workspace, chips.spec, architecture, weights, options.seed
    )
    if initial_weights.needs_building:  # defer the build until training
        initial_weights = resolve_initial_weights(
            workspace, chips.spec, architecture, Preset.public, options.seed
        )
    return initial_weights.get_origin(), lambda: build_torch_forward(
        initial_weights.load(device).to(device)
    )
