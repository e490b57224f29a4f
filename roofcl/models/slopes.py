"""Per-pixel slope and cover prediction, trained on the renderer's label maps."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roofcl.models.model_file import COVER_CHANNELS, SLOPE_CHANNELS
from roofcl.rendering.plot import BEARING_COUNT, FLAT_SLOPE
from roofcl.rendering.surface import PANEL, ROOF

# Classes after "no roof" and "level": evenly spaced downhill directions, clockwise from the right
DIRECTION_COUNT = 8
_WIDTH = 48
_VISIBLE_WEIGHT, _SOLAR_WEIGHT = 0.5, 5.0  # relative to the slope loss; panels cover few pixels


class SlopeDecoder(nn.Module):
    """Maps a backbone's stages, finest first, to logits (n, c, h, w) at the finest resolution.

    All layers can be quantised to 8 bits. A finer grid, or smooth upsampling, costs three times as
    much and gains nothing.
    """

    def __init__(self, widths: Sequence[int], has_cover_maps: bool) -> None:
        super().__init__()
        channel_count = SLOPE_CHANNELS + (COVER_CHANNELS if has_cover_maps else 0)
        self.laterals = nn.ModuleList(_build_conv_norm(width, _WIDTH, 1) for width in widths)
        self.output = nn.Sequential(
            nn.ReLU(), _build_conv_norm(_WIDTH, 32, 3), nn.ReLU(), nn.Conv2d(32, channel_count, 1)
        )

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        *finer, merged = (layer(stage) for layer, stage in zip(self.laterals, stages, strict=True))
        for stage in reversed(finer):
            merged = stage + F.interpolate(merged, stage.shape[2:], mode="nearest")
        return self.output(merged)


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def compute_slope_targets(slopes: Tensor, transforms: Tensor) -> Tensor:
    """Return the decoder's classes (n, h, w) for the renderer's slope codes (n, h, w) in a view.

    `transforms` (n, 2, 3) map each view to its chip. Flipping, rotating or stretching a view also
    changes the directions.
    """
    with torch.autocast(slopes.device.type, enabled=False):
        angles = torch.arange(BEARING_COUNT, device=slopes.device) * (2 * math.pi / BEARING_COUNT)
        x, y = (torch.stack([angles.cos(), angles.sin()], 1) @ transforms[:, :, :2]).unbind(2)
    directions = (
        torch.atan2(y, x) * (DIRECTION_COUNT / (2 * math.pi))
    ).round().long() % DIRECTION_COUNT
    unsloped = torch.arange(FLAT_SLOPE + 1, device=slopes.device).expand(len(slopes), -1)
    classes = torch.cat([unsloped, FLAT_SLOPE + 1 + directions], 1)
    return classes.gather(1, slopes.flatten(1)).view_as(slopes)


def warp_label_maps(label_maps: Tensor, transforms: Tensor, size: int) -> Tensor:
    """Return `label_maps` (n, c, h, w) warped by `transforms`, as (n, c, size, size)."""
    with torch.autocast(label_maps.device.type, enabled=False):
        grid = F.affine_grid(transforms, [len(label_maps), 1, size, size], align_corners=False)
        max_coordinate = 1 - 1 / label_maps.shape[-1]
        grid = grid.clamp(-max_coordinate, max_coordinate)
        return F.grid_sample(label_maps.float(), grid, "nearest", align_corners=False).long()


def compute_map_loss(logits: Tensor, label_maps: Tensor, transforms: Tensor) -> Tensor:
    """Return the cross-entropy of a decoder's `logits` against the renderer's `label_maps`.

    Each cell has four targets, so its probabilities encode the sub-cell position of a crease or an
    edge.
    """
    slopes, parts = warp_label_maps(label_maps, transforms, 2 * logits.shape[-1]).unbind(1)
    slope_logits, cover_logits = logits.float().tensor_split([SLOPE_CHANNELS], 1)
    upsampled = F.interpolate(slope_logits.log_softmax(1), scale_factor=2.0, mode="nearest")
    loss = F.nll_loss(upsampled, compute_slope_targets(slopes, transforms))
    if not cover_logits.shape[1]:
        return loss
    cover = torch.stack([(parts == ROOF) | (parts == PANEL), parts == PANEL], 1).float()
    visible_loss, solar_loss = F.binary_cross_entropy_with_logits(
        cover_logits, F.avg_pool2d(cover, 2), reduction="none"
    ).mean((0, 2, 3))
    return loss + _VISIBLE_WEIGHT * visible_loss + _SOLAR_WEIGHT * solar_loss
