"""The backbone networks that an encoder can use."""

import re
from pathlib import Path
from typing import Any

import timm
import torch.nn.functional as F
from timm.models import PretrainedCfg
from torch import nn

from roofcl.errors import RoofclError
from roofcl.models.adapters import build_scattering_backbone
from roofcl.models.model_file import ROOFNET, SCATTERING, Architecture
from roofcl.models.winograd import replace_convolutions

_ROOFNET_BASE = "resnet18.a1_in1k"
ROOFNET_STAGES = (64, 128, 256)  # the channel count of each stage


def build_backbone(
    architecture: Architecture, chip_size: int, weights: Path | None = None
) -> tuple[nn.Module, int]:
    """Return the backbone of `architecture`, and its input size in pixels for `chip_size`."""
    name = architecture.backbone
    if name == SCATTERING:
        return build_scattering_backbone(architecture, chip_size), chip_size
    config = get_pretrained_config(name)
    input_size, model_arguments = chip_size, dict[str, Any]()
    if config.fixed_input_size:
        input_size = config.input_size[-1]
        if patch_match := re.match(r"(?:vit|deit).*_patch(\d+)", name):
            input_size = model_arguments["img_size"] = round(chip_size / int(patch_match[1])) * int(
                patch_match[1]
            )
    if weights:
        model_arguments |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights)}}
    backbone = timm.create_model(_get_timm_name(name), num_classes=0, **model_arguments)
    if name == ROOFNET:
        # Without its last stage, and on smaller views, ResNet-18 needs a third of the computation.
        # On a CPU that allows three times the steps, which gains more than depth or resolution.
        backbone.layer4 = nn.Identity()
        replace_convolutions(backbone)
        input_size = chip_size * 2 // 3
    return backbone, input_size


def add_input_channel(backbone: nn.Module) -> None:
    """Add an input channel with zero-initialised weights to the ResNet `backbone`."""
    stem = backbone.get_submodule("conv1")
    assert isinstance(stem, nn.Conv2d)
    stem.weight = nn.Parameter(F.pad(stem.weight.detach(), (0, 0, 0, 0, 0, 1)))
    stem.in_channels += 1


def get_pretrained_config(name: str) -> PretrainedCfg:
    """Return timm's configuration of the backbone `name`, which locates its public weights."""
    try:
        config = timm.get_pretrained_cfg(_get_timm_name(name)) if ":" not in name else None
    except RuntimeError:
        config = None
    if config is None:
        suggestions = timm.list_models(f"*{name[:5]}*")[:6] or [
            "resnet18",
            "resnet34",
            "convnext_tiny",
        ]
        raise RoofclError(
            f'timm has no backbone "{name}". Available backbones include: {", ".join(suggestions)}.'
        )
    return config


def get_backbone_lr_scale(architecture: Architecture) -> float:
    """Return the learning rate multiplier for `architecture`.

    The default rates are tuned for networks with BatchNorm, and are too high for a transformer.
    """
    batch_norm_prefixes = (
        ROOFNET,
        SCATTERING,
        "res",
        "mobilenet",
        "efficientnet",
        "regnet",
        "densenet",
    )
    return 1.0 if architecture.backbone.startswith(batch_norm_prefixes) else 0.05


def _get_timm_name(name: str) -> str:
    return _ROOFNET_BASE if name == ROOFNET else name
