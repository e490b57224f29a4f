"""The metadata of a weights file. Reading it does not require torch.

Initial weights, encoders and models are each a single safetensors file with this metadata.
"""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from roofcl.errors import RoofclError
from roofcl.workspace import files
from tiles.framing import ChipSpec

FORMAT = 3
ROOFNET = "roofnet"
SCATTERING = "scattering"
GRAPH_TENSOR = "int8.onnx"  # a copy of the network, quantised for prediction on a CPU
# A decoder's channels: no roof, level and eight directions of slope; then, if it has the cover
# maps, visible roof and solar panel.
SLOPE_CHANNELS, COVER_CHANNELS = 10, 2


@dataclass(frozen=True)
class Architecture:
    backbone: str = ROOFNET
    scales: int | None = None
    orientations: int | None = None
    adapter: str | None = None


@dataclass(frozen=True)
class ModelInfo:
    architecture: Architecture
    spec: ChipSpec
    origin: str  # a digest of all inputs that produced the weights
    classes: list[str] = field(default_factory=list)
    # Class priors. The logits assume a uniform prior; these convert them to posteriors.
    shares: list[float] = field(default_factory=list)
    # The scene that the priors come from: hashes of a sample of its buildings, and their total
    # count. With no hashes recorded, the priors apply to every scene.
    scene_hashes: list[int] | None = None
    scene_building_count: int = 0
    temperature: float = 1.0
    labelling: dict[str, Any] = field(default_factory=dict)
    # Auxiliary classes: shapes that the network predicts but that are not in `classes`. Their
    # logits follow those of `classes`, and each prior is relative to the sum of `shares`.
    left_out: dict[str, float] = field(default_factory=dict)
    sees_footprint: bool = False  # the backbone takes the mask as a fourth channel
    has_decoder: bool = False  # the slope decoder
    has_cover_maps: bool = False  # the decoder also predicts visible roof and solar panels
    # Per-channel means, then standard deviations, for weights that specify them. White is 1.
    normalisation: list[list[float]] = field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        return [*self.classes, *self.left_out]

    @property
    def output_priors(self) -> list[float]:
        return [*self.shares, *self.left_out.values()]

    def with_priors(self, priors: list[float]) -> "ModelInfo":
        """Return a copy with `priors`, one per output on any scale, normalised over the classes."""
        priors = [prior / sum(priors[: len(self.classes)]) for prior in priors]
        auxiliary_priors = dict(zip(self.left_out, priors[len(self.classes) :], strict=True))
        return replace(self, shares=priors[: len(self.classes)], left_out=auxiliary_priors)

    def to_metadata(self) -> dict[str, str]:
        return {"roofcl": json.dumps({"format": FORMAT, **asdict(self)})}


def read_info(path: Path) -> ModelInfo:
    if not files.normalize_path(path).is_file():
        raise RoofclError(f"{path} does not exist. Check the path to the model.")
    try:
        with safe_open(path, "numpy") as file:
            saved = json.loads(file.metadata()["roofcl"])
        if saved.pop("format") > FORMAT:
            raise RoofclError(f"{path} was written by a newer roofcl. Upgrade roofcl.")
        nested_fields = {
            "architecture": Architecture(**saved["architecture"]),
            "spec": ChipSpec(**saved["spec"]),
        }
        return ModelInfo(**saved | nested_fields)
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise make_corrupt_model_error(path) from None


def read_model_info(path: Path) -> ModelInfo:
    """Return the metadata at `path`. Raise RoofclError if the file is only an encoder."""
    info = read_info(path)
    if not info.shares:
        raise RoofclError(
            f"{path} is an encoder, not a model. Run `roofcl finetune` to train a model from it."
        )
    return info


def read_graph(path: Path) -> bytes | None:
    with safe_open(path, "numpy") as file:
        names = file.keys()
        return (
            np.asarray(file.get_tensor(GRAPH_TENSOR)).tobytes() if GRAPH_TENSOR in names else None
        )


def make_corrupt_model_error(path: Path) -> RoofclError:
    return RoofclError(f"{path} is corrupt, or is not a roofcl model. Copy or train it again.")
