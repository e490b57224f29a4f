"""Public weights. Downloading them is the only network request that roofcl itself initiates."""

import logging
from pathlib import Path

import huggingface_hub
import numpy as np
import timm
import torch

from roofcl import progress
from roofcl.errors import RoofclError
from roofcl.models.backbones import get_pretrained_config

_DOWNLOAD_HINT = (
    "Check the network. For an offline machine, run `roofcl fetch` on an online one and "
    "copy the workspace. --weights none uses random initialisation."
)
_SENTINEL_WHITE = 3558  # the reflectance, in ten thousandths, of white in ESA's true-colour images


def fetch_public_weights(backbone: str) -> Path:
    """Return the path of the public weights of `backbone`, downloading them on a cache miss."""
    config = get_pretrained_config(backbone)
    if not config.hf_hub_id:
        raise RoofclError(f"timm has no public weights for {backbone}. Pass --weights none.")
    cached = huggingface_hub.try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    progress.log_message(f"Downloading {config.hf_hub_id} from huggingface.co.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with huggingface_hub.utils.disable_progress_bars():
            return Path(huggingface_hub.hf_hub_download(config.hf_hub_id, "model.safetensors"))
    except Exception as error:  # the hub client propagates its HTTP library's exceptions
        raise RoofclError(
            f"The weights {config.hf_hub_id} could not be downloaded ({type(error).__name__}). "
            + _DOWNLOAD_HINT
        ) from error


def get_torchgeo_backbone(name: str) -> str:
    """Return the name of the timm model for the torchgeo weights `name`."""
    from torchgeo.models import get_weight

    try:
        metadata = get_weight(name).meta
    except (KeyError, ValueError):
        raise RoofclError(
            f'Invalid value "{name}" for --weights. Expected rendered, public, none, a roofcl '
            "file, or a torchgeo weights name such as ResNet18_Weights.SENTINEL2_RGB_MOCO."
        ) from None
    if metadata.get("in_chans") != 3 or not timm.is_model(metadata.get("model", "")):
        raise RoofclError(f"{name} are not RGB weights for a timm backbone, which roofcl requires.")
    prefix = name.partition("_")[0].lower()  # torchgeo tags its ResNet-152 weights as resnet50
    return prefix if timm.is_model(prefix) else metadata["model"]


def get_torchgeo_normalisation(name: str) -> list[list[float]]:
    """Return the mean and standard deviation of the last normalisation of the weights `name`.

    Earlier ones convert raw sensor counts to an image, which a chip already is.
    """
    from torchgeo.models import get_weight

    transforms = [
        transform
        for transform in get_weight(name).transforms.modules()
        if hasattr(transform, "std")
    ]
    if not transforms:
        return []
    mean, std = (np.broadcast_to(values, 3) for values in (transforms[-1].mean, transforms[-1].std))
    white_level = 1 if std.max() <= 1 else 255 if std.max() <= 255 else _SENTINEL_WHITE
    return [(mean / white_level).tolist(), (std / white_level).tolist()]


def load_torchgeo_weights(name: str, backbone: torch.nn.Module) -> None:
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
    from torchgeo.models import get_weight

    try:
        # weights_only loads tensors without executing code.
        state = get_weight(name).get_state_dict(
            progress=False, weights_only=True, map_location="cpu"
        )
    except (OSError, RuntimeError) as error:
        raise RoofclError(
            f"The weights {name} could not be downloaded ({error}). {_DOWNLOAD_HINT}"
        ) from error
    if isinstance(backbone, VisionTransformer):
        state = checkpoint_filter_fn(state, backbone)  # resamples the position embedding
    missing_keys, unexpected_keys = backbone.load_state_dict(state, strict=False)
    if missing_keys:
        raise RoofclError(
            f"The weights {name} do not fit timm's model: missing key {missing_keys[0]}."
        )
    module_names = {
        key.partition(".")[0] for key in backbone.state_dict()
    }  # an unused head is allowed
    if extra_keys := [key for key in unexpected_keys if key.partition(".")[0] in module_names]:
        raise RoofclError(
            f"The weights {name} do not fit timm's model: unexpected key {extra_keys[0]}."
        )
