"""Batches of chips, with their footprint masks, footprint sizes and frames."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

_MASK_CHANNEL = 3  # the channel after red, green and blue


@dataclass(frozen=True)
class ChipBatch:
    """A batch of chips. The last channel of `pixels` is 255 inside the footprint and 0 outside.

    Where imagery is missing, that channel's least significant bit is flipped, giving 254 or 1. The
    flag therefore needs no extra storage and stays with its pixel under any reindexing.
    """

    pixels: np.ndarray  # (n, size, size, 4), uint8
    sides: np.ndarray  # (n, 2), each building's length and width in metres
    frames: np.ndarray  # (n, 2, 3), as defined in `tiles.framing`; NaN if unknown

    @classmethod
    def without_frames(cls, pixels: np.ndarray, sides: np.ndarray) -> "ChipBatch":
        """Return a batch with NaN frames, for chips without georeferencing, e.g. synthetic ones."""
        return cls(pixels, sides, np.full((len(pixels), 2, 3), np.nan, np.float32))

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray | slice) -> "ChipBatch":
        return ChipBatch(self.pixels[rows], self.sides[rows], self.frames[rows])

    def transform_chips(self, transform: Callable[[np.ndarray], np.ndarray]) -> "ChipBatch":
        """Return a batch with `transform` applied to each chip. The frames become NaN."""
        return ChipBatch.without_frames(
            np.stack([transform(chip) for chip in self.pixels]), self.sides
        )

    def resize_nearest(self, size: int) -> "ChipBatch":
        """Return the batch resized to `size` x `size` pixels by nearest-neighbour sampling."""
        indices = (2 * np.arange(size) + 1) * self.pixels.shape[1] // (2 * size)
        packed = self.pixels.view("<u4")  # one uint32 per pixel is faster to index
        return replace(self, pixels=packed.take(indices, 1).take(indices, 2).view(np.uint8))

    @property
    def has_frames(self) -> bool:
        return bool(np.isfinite(self.frames).all())

    @property
    def colours(self) -> np.ndarray:
        return self.pixels[..., :_MASK_CHANNEL]

    @property
    def footprint_masks(self) -> np.ndarray:
        """Boolean mask (n, size, size) of the pixels inside the footprint."""
        return self.pixels[..., _MASK_CHANNEL] > 127

    @property
    def missing_masks(self) -> np.ndarray:
        """Boolean mask (n, size, size) of the pixels that have a fill value instead of imagery."""
        return self.footprint_masks != (self.pixels[..., _MASK_CHANNEL] & 1).view(bool)

    def clear_missing_flags(self) -> "ChipBatch":
        """Return a copy whose last channel is only 0 or 255, as the public API guarantees."""
        pixels = self.pixels.copy()
        pixels[..., _MASK_CHANNEL] = 255 * self.footprint_masks
        return replace(self, pixels=pixels)


class ChipSource(Protocol):
    """An indexable collection of chips, on disk or in memory."""

    def __len__(self) -> int: ...

    def take(self, rows: np.ndarray) -> ChipBatch: ...


def mark_missing(mask: np.ndarray, missing: np.ndarray) -> None:
    """Flip the least significant bit of the footprint `mask` in place where `missing` is True."""
    mask ^= missing
