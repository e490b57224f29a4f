"""Compute the affine transforms that georeference chips.

A frame is a 2 x 3 affine matrix from the chip's unit square (right, down) to ground metres (east,
north).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from tiles.errors import TilesError

Framing = Literal["rectified", "north-up"]
CHIP_SIZES = range(32, 513, 16)

# A rectangle has two valid orientations in a chip, a square four. Choosing the one closest to this
# direction moves the ties to uncommon angles, away from buildings that face due north.
_REFERENCE_HEADING = np.array([np.cos(0.2), np.sin(0.2)])
_MAX_SQUARE_ASPECT_RATIO = 1.013


@dataclass(frozen=True)
class ChipSpec:
    """Chip extraction parameters. A model stores them, so that inference matches training."""

    size: int = 96
    framing: Framing = "rectified"
    margin_share: float = 0.15
    margin_metres: float = 0.6

    def __post_init__(self) -> None:
        if self.size not in CHIP_SIZES:
            raise TilesError(
                f"Invalid chip size {self.size}. Expected a multiple of "
                f"{CHIP_SIZES.step} from {CHIP_SIZES[0]} to {CHIP_SIZES[-1]} pixels."
            )


def compute_frames(corners: Sequence[np.ndarray], spec: ChipSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames (n, 2, 3), and each building's length and width (n, 2).

    `corners` holds one array (k, 2) per building, in metres from a nearby origin.
    """
    centre, heading, sizes = _fit_rectangles(corners)
    extent = sizes
    if spec.framing == "north-up":
        low = np.array([points.min(axis=0) for points in corners])
        high = np.array([points.max(axis=0) for points in corners])
        centre = (low + high) / 2
        heading = np.tile([1.0, 0.0], (len(corners), 1))
        extent = (high - low).max(axis=1, keepdims=True).repeat(2, axis=1)
    extent = extent * (1 + spec.margin_share) + spec.margin_metres
    right = heading * extent[:, :1]
    down = _rotate_clockwise(heading) * extent[:, 1:]
    return np.stack([right, down, centre - (right + down) / 2], axis=2), sizes


def compose_affine(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Return the affine matrices (..., 2, 3) that apply `inner`, then `outer`."""
    product = outer[..., :2] @ inner
    product[..., 2] += outer[..., 2]
    return product


def translate_frames(frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return `frames` translated by `shifts` (n, 2), in metres east and north."""
    return frames + shifts[:, :, None] * [0, 0, 1]


def invert_affine(matrices: np.ndarray) -> np.ndarray:
    """Return the inverses of the affine `matrices` (n, 2, 3)."""
    axes = np.linalg.inv(matrices[:, :, :2])
    return np.concatenate([axes, -axes @ matrices[:, :, 2:]], axis=2)


def to_unit_square(frames: np.ndarray, points: np.ndarray, frame_indices: np.ndarray) -> np.ndarray:
    """Map each of the ground `points` to the unit square of its frame in `frame_indices`."""
    inverse = np.linalg.inv(frames[:, :, :2])[frame_indices]
    return np.einsum("nij,nj->ni", inverse, points - frames[frame_indices, :, 2])


def compute_bounds(frames: np.ndarray) -> np.ndarray:
    """Return the bounding box (n, 4) of each frame: min x, min y, max x, max y."""
    axes, origin = frames[:, :, :2], frames[:, :, 2]
    negative, positive = np.minimum(axes, 0), np.maximum(axes, 0)
    return np.concatenate([origin + negative.sum(2), origin + positive.sum(2)], axis=1)


def _fit_rectangles(corners: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the minimum rotated rectangles as centres, unit long axes and side lengths."""
    fitted = [cv2.minAreaRect(points.astype(np.float32, copy=False)) for points in corners]
    table = np.array([(*centre, *sizes, angle) for centre, sizes, angle in fitted])
    sizes, angle = table[:, 2:4], np.radians(table[:, 4])
    first_axis = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    second_axis = _rotate_clockwise(first_axis)
    is_square = sizes.max(axis=1) <= sizes.min(axis=1) * _MAX_SQUARE_ASPECT_RATIO
    swap = np.where(
        is_square,
        abs(second_axis @ _REFERENCE_HEADING) > abs(first_axis @ _REFERENCE_HEADING),
        sizes[:, 1] > sizes[:, 0],
    )[:, None]
    heading = np.where(swap, second_axis, first_axis)
    heading *= np.where(heading @ _REFERENCE_HEADING < 0, -1, 1)[:, None]
    return table[:, :2], heading, np.where(swap, sizes[:, ::-1], sizes)


def _rotate_clockwise(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, ::-1] * [1, -1]
