"""Select and load the initial weights for training."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from roofcl.errors import RoofclError
from roofcl.models import downloads
from roofcl.models.backbones import get_pretrained_config
from roofcl.models.model_file import ROOFNET, SCATTERING, Architecture, ModelInfo, read_info
from roofcl.models.network import Network
from roofcl.models.shipped import SHIPPED_WEIGHTS, has_shipped_weights
from roofcl.parsing import Preset, TorchgeoWeights, Weights
from roofcl.train.synthetic_pretraining import (
    compute_recipe_digest,
    get_or_build_weights,
    get_weights_cache_path,
)
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace
from tiles.framing import ChipSpec

_DEFAULT_WEIGHTS = {ROOFNET: Preset.rendered, SCATTERING: Preset.none}


@dataclass(frozen=True)
class InitialWeights:
    architecture: Architecture
    spec: ChipSpec
    weights: Weights
    file: Path  # the user's file, the shipped file, or the output path of `roofcl fetch`
    seed: int = 0

    def get_origin(self) -> str:
        if self.file.exists():
            return read_info(self.file).origin
        if self.weights == Preset.rendered:
            return compute_recipe_digest(self.architecture, self.spec)
        seed = self.weights == Preset.none and self.seed
        return files.compute_digest(self.architecture, self.weights, seed)

    def get_cache_key(self) -> dict[str, object]:
        weights = "file" if isinstance(self.weights, Path) else str(self.weights)
        return {**asdict(self.architecture), "weights": weights, "origin": self.get_origin()}

    @property
    def needs_building(self) -> bool:
        return self.weights == Preset.rendered and not (
            self.file.exists() or get_weights_cache_path(self.architecture, self.spec).exists()
        )

    def prepare(self, device: torch.device) -> None:
        """Build the weights if necessary, before several ranks request them concurrently."""
        if self.needs_building:
            get_or_build_weights(self.architecture, self.spec, device)

    def load(self, device: torch.device) -> Network:
        return Network.load(self.file) if self.file.exists() else self.create_network(device)

    def create_network(self, device: torch.device) -> Network:
        """Download, build or randomly initialise the weights, ignoring the workspace's copy."""
        if self.weights == Preset.rendered:
            return Network.load(get_or_build_weights(self.architecture, self.spec, device))
        info = ModelInfo(self.architecture, self.spec, self.get_origin())
        torch.manual_seed(self.seed if self.weights == Preset.none else 0)
        if self.weights == Preset.public:
            return Network(info, downloads.fetch_public_weights(self.architecture.backbone))
        if not isinstance(self.weights, TorchgeoWeights):
            return Network(info)
        name = self.weights.name
        network = Network(replace(info, normalisation=downloads.get_torchgeo_normalisation(name)))
        downloads.load_torchgeo_weights(name, network.encoder.backbone)
        return network


def resolve_initial_weights(
    workspace: Workspace,
    spec: ChipSpec,
    architecture: Architecture | None,
    weights: Weights | None,
    seed: int,
) -> InitialWeights:
    """Resolve the defaults of `architecture` and `weights`, and reject an incompatible pair."""
    if isinstance(weights, Path):
        return _from_file(weights, architecture, spec)
    if isinstance(weights, TorchgeoWeights):
        weights_architecture = Architecture(downloads.get_torchgeo_backbone(weights.name))
        architecture = _validate_architecture(weights_architecture, architecture, weights.name)
    architecture = architecture or Architecture()
    if architecture.backbone != SCATTERING or not architecture.adapter:
        get_pretrained_config(architecture.backbone)
    weights = weights or _DEFAULT_WEIGHTS.get(architecture.backbone, Preset.public)
    if weights == Preset.rendered and has_shipped_weights(architecture, spec):
        return InitialWeights(architecture, spec, weights, SHIPPED_WEIGHTS, seed)
    name = (
        f"{architecture.backbone}-{weights}-{files.compute_digest(architecture, spec)}.safetensors"
    )
    return InitialWeights(architecture, spec, weights, workspace.weights_directory / name, seed)


def _from_file(path: Path, architecture: Architecture | None, spec: ChipSpec) -> InitialWeights:
    info = read_info(path)
    if info.spec != spec:
        raise RoofclError(
            f"{path} was trained on {info.spec.framing} chips of {info.spec.size} pixels, but "
            f"the workspace has {spec.framing} chips of {spec.size} pixels. Tile with the same "
            "--framing and --size, or choose other --weights."
        )
    return InitialWeights(
        _validate_architecture(info.architecture, architecture, path.name), spec, path, path
    )


def _validate_architecture(
    actual: Architecture, requested: Architecture | None, name: str
) -> Architecture:
    if requested and requested != actual:
        raise RoofclError(
            f"The weights {name} are for {actual.backbone}, not {requested.backbone}. "
            "Omit --backbone."
        )
    return actual
