"""Resample pixels and rasterise outlines into chips, using only OpenCV."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

_MAX_SAMPLE_STEP = 1.3  # source pixels between bilinear samples; longer steps alias
_MAX_SAMPLES = 32  # per chip pixel and axis
SUBPIXEL_BITS = 4


def warp_chips(
    pixels: np.ndarray, frames: np.ndarray, chips: Iterable[np.ndarray], size: int | np.ndarray
) -> None:
    """Fill `chips` in place from `pixels`, antialiased. `frames` map to pixel coordinates.

    `size` is the chips' side length, or each chip's width and height (n, 2). Samples outside
    `pixels` are zero in every channel.
    """
    for chip, (matrix, grid) in zip(chips, _compute_sampling_grids(frames, size), strict=True):
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        if tuple(grid) == chip.shape[1::-1]:
            cv2.warpAffine(pixels, matrix, grid, chip, flags)
        else:
            supersampled = cv2.warpAffine(pixels, matrix, grid, flags=flags)
            cv2.resize(supersampled, chip.shape[1::-1], chip, interpolation=cv2.INTER_AREA)


def to_fixed_point(points: np.ndarray, size: int) -> np.ndarray:
    """Convert unit-square `points` to the fixed-point pixel coordinates that `draw_mask` takes."""
    return np.rint((points * size - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)


def draw_mask(mask: np.ndarray, rings: Sequence[np.ndarray]) -> None:
    """Set the pixels of `mask` inside `rings` to 255; a nested ring is a hole."""
    cv2.fillPoly(mask, rings, (255,), cv2.LINE_8, SUBPIXEL_BITS)


def _compute_sampling_grids(
    frames: np.ndarray, size: int | np.ndarray
) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Return, per frame, the sampling matrix and a grid size large enough to avoid aliasing."""
    steps = np.linalg.norm(frames[:, :, :2], axis=1) / size
    grids = size * np.ceil(steps / _MAX_SAMPLE_STEP).clip(1, _MAX_SAMPLES).astype(int)
    matrices = frames.copy()
    matrices[:, :, :2] /= grids[:, None, :]
    # Integer coordinates are pixel centres in OpenCV, but pixel corners in frames.
    matrices[:, :, 2] += matrices[:, :, :2].sum(axis=2) / 2 - 0.5
    return zip(matrices, grids.tolist(), strict=True)
