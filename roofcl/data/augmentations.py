"""Random augmentation of whole batches of chips, on the training device."""

import math
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

UniformSampler = Callable[..., Tensor]  # (low, high, *shape) to uniform samples for each chip
STRONG_AFFINE = 0.5
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class Augmentation:
    """Augmentation parameters.

    The defaults are weak, because a tight crop removes the hip ends that define a class.
    """

    crop: float = 0.78  # the minimum fraction of the area that a view retains
    flip: Literal["none", "mirror", "all"] = "all"  # all: the eight symmetries of a square
    colour: float = 0.25  # jitter of brightness, contrast and saturation; a quarter of it for hue
    colour_chance: float = 1.0
    grey: float = 0.08  # the probability of conversion to greyscale
    affine: float = 0.05  # radians of rotation and shear

    def get_cache_key(self) -> dict[str, object]:
        return asdict(self)

    def apply_options(self, without: Iterable[str], strong_affine: bool) -> "Augmentation":
        disabled_values = {
            "crop": {"crop": 1.0},
            "flip": {"flip": "none"},
            "blur": {},  # only the papers' augmentations include blur
        }
        result = replace(self, affine=STRONG_AFFINE) if strong_affine else self
        for name in without:
            result = replace(result, **disabled_values.get(name, {name: 0.0}))  # type: ignore[arg-type]
        return result


ROOF_VIEW = Augmentation(crop=0.45, colour=0.4, colour_chance=0.9, grey=0.15)


def chips_to_images(chips: Tensor, pixels: int | None = None) -> Tensor:
    """Convert `chips` (n, size, size, 4) to images (n, 4, pixels, pixels) in [0, 1]."""
    images = chips.permute(0, 3, 1, 2).float() / 255
    return F.interpolate(images, (pixels, pixels), mode="bilinear") if pixels else images


def augment_chips(
    chips: Tensor, augmentation: Augmentation, pixels: int, generator: torch.Generator
) -> Tensor:
    """Return a random view of each of `chips`, in the format of `chips_to_images`."""
    return augment_with_transforms(chips, augmentation, pixels, generator)[0]


def augment_with_transforms(
    chips: Tensor, augmentation: Augmentation, pixels: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Return a random view of each of `chips`, and the view-to-chip affine matrices (n, 2, 3).

    `generator` is on the same device as `chips`, so no operation waits for a transfer.
    """

    def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
        samples = torch.empty(len(chips), *shape, device=chips.device)
        return samples.uniform_(low, high, generator=generator)

    with torch.autocast(chips.device.type, enabled=False):
        transforms = _sample_transforms(augmentation, sample_uniform)
        images = _warp_images(chips_to_images(chips), transforms, pixels)
        images[:, :3] = _jitter_colours(images[:, :3], augmentation, sample_uniform)
        return images, transforms


def _sample_transforms(augmentation: Augmentation, sample_uniform: UniformSampler) -> Tensor:
    """Return one affine matrix per chip that combines a random crop, rotation, shear and flips."""
    max_log_ratio = min(math.log(4 / 3), -math.log(augmentation.crop) / 2)
    area = sample_uniform(augmentation.crop, 1)
    ratio = sample_uniform(-max_log_ratio, max_log_ratio).exp()
    scale = torch.stack([area * ratio, area / ratio], 1).sqrt().clamp(max=1)
    extra_shift = 0.04 * (augmentation.crop < 1)  # about the typical footprint offset
    shift = sample_uniform(-1, 1, 2) * (1 - scale + extra_shift)
    angle = sample_uniform(-augmentation.affine, augmentation.affine)
    sheared_angle = angle + sample_uniform(-augmentation.affine, augmentation.affine) / 2
    matrix = torch.stack(
        [angle.cos(), -sheared_angle.sin(), angle.sin(), sheared_angle.cos()], 1
    ).view(-1, 2, 2)
    matrix = scale[:, :, None] * matrix

    flip_mask = sample_uniform(0, 1, 3, 1, 1) < 0.5
    flip_mask[:, {"none": 0, "mirror": 1, "all": 3}[augmentation.flip] :] = False
    matrix = matrix * torch.where(flip_mask[:, :2, 0].mT, -1, 1)
    matrix = torch.where(flip_mask[:, 2], matrix.flip(2), matrix)
    return torch.cat([matrix, shift[:, :, None]], 2)


def _warp_images(images: Tensor, transforms: Tensor, pixels: int) -> Tensor:
    grid = F.affine_grid(transforms, [len(images), 1, pixels, pixels], align_corners=False)
    # Clamping the grid emulates border padding, which MPS does not support.
    max_coordinate = 1 - 1 / images.shape[-1]
    return F.grid_sample(images, grid.clamp(-max_coordinate, max_coordinate), align_corners=False)


def _jitter_colours(
    colours: Tensor, augmentation: Augmentation, sample_uniform: UniformSampler
) -> Tensor:
    """Jitter saturation, hue, contrast and brightness, by one matrix and offset per chip."""
    strength = augmentation.colour * (sample_uniform(0, 1, 1, 1) < augmentation.colour_chance)
    saturation, contrast, brightness = (
        1 + strength * sample_uniform(-1, 1, 1, 1) for _ in range(3)
    )
    saturation = saturation * (sample_uniform(0, 1, 1, 1) >= augmentation.grey)
    # The papers rotate the hue by up to 72 degrees. The angle is quadratic in `strength`, so weaker
    # settings reduce it faster than the other terms: a roof's colour is informative.
    hue = strength**2 / 0.8 * sample_uniform(-1, 1, 1, 1) * math.pi / 2
    identity = torch.eye(3, device=colours.device)
    luma = sum(weight * identity[channel] for channel, weight in enumerate(_LUMA_WEIGHTS))
    grey = luma.expand(3, 3)  # type: ignore[union-attr]
    hue_rotation_90 = (identity.roll(1, 0) - identity.roll(-1, 0)) / math.sqrt(3)
    matrix = grey + saturation * (hue.cos() * (identity - grey) + hue.sin() * hue_rotation_90)
    gain = brightness * (1 + (saturation > 0) * strength / 4 * sample_uniform(-1, 1, 3, 1))
    flattened = colours.flatten(2)
    offset = gain * (1 - contrast) * flattened.mean((1, 2), keepdim=True)
    return torch.baddbmm(offset, gain * contrast * matrix, flattened).clamp_(0, 1).view_as(colours)
