"""ScatSimCLR's encoder: fixed scattering, then a small residual adapter (Kinakh et al. 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.resnet import BasicBlock

from roofcl.errors import RoofclError
from roofcl.models.model_file import Architecture
from roofcl.models.scattering import Scattering

# The stem's width, then each stage's width and block count. From the authors' released code.
_PUBLISHED_LAYOUTS = {
    "8": (32, [(64, 4), (128, 4)]),
    "12": (256, [(128, 4), (64, 4), (128, 4)]),
    "16": (256, [(128, 6), (64, 4), (128, 6)]),
    "30": (256, [(128, 30)]),
}


def build_scattering_backbone(architecture: Architecture, size: int) -> nn.Module:
    scales = architecture.scales
    orientations = architecture.orientations
    adapter_type = architecture.adapter
    assert scales and orientations and adapter_type
    if size < 2 ** (scales + 2):
        raise RoofclError(
            f"--scales {scales} needs chips of {2 ** (scales + 2)} pixels or more, got {size}."
        )
    scattering = Scattering(size, scales, orientations)
    return nn.Sequential(
        scattering, build_adapter(3 * scattering.paths, size >> scales, adapter_type)
    )


def build_adapter(channels: int, map_size: int, adapter_type: str) -> nn.Module:
    """Return the network from scattering coefficients to the representation h (128 x 4 x 4)."""
    if adapter_type == "light":
        # A pointwise stem and half the resolution save most of the computation.
        layers = [
            nn.BatchNorm2d(channels),
            *_build_stem(channels, 64, 1),
            _build_block(64, 128, 2),
            _build_block(128, 128),
        ]
        map_size = (map_size + 1) // 2
    else:
        width, stages = _PUBLISHED_LAYOUTS[adapter_type]
        layers = _build_stem(channels, width, 3)
        for stage_width in (
            stage_width for stage_width, block_count in stages for _ in range(block_count)
        ):
            layers.append(_build_block(width, stage_width))
            width = stage_width
    # Most coefficients have a variance below 1e-4. A running variance initialised to 1 would be
    # too large for about 100 steps, and would suppress them in any earlier evaluation.
    first_norm = next(layer for layer in layers if isinstance(layer, nn.BatchNorm2d))
    first_norm.get_buffer("running_var").zero_()
    return nn.Sequential(*layers, _Pool(map_size))


class _Pool(nn.Module):
    """Adaptive average pooling to 4 x 4 by matrix products, which ONNX and MPS support."""

    matrix: Tensor

    def __init__(self, side: int) -> None:
        super().__init__()
        self.register_buffer("matrix", F.adaptive_avg_pool1d(torch.eye(side), 4), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        return (self.matrix.T @ maps @ self.matrix).flatten(1)


def _build_stem(channels: int, width: int, kernel_size: int) -> list[nn.Module]:
    convolution = nn.Conv2d(channels, width, kernel_size, padding=kernel_size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def _build_block(channels: int, width: int, stride: int = 1) -> nn.Module:
    shortcut = None
    if channels != width or stride != 1:
        shortcut = nn.Sequential(
            nn.Conv2d(channels, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        )
    return BasicBlock(channels, width, stride, shortcut)
