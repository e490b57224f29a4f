"""Estimation of a roof's sunlit colour."""

import numpy as np

from tiles.batch import ChipBatch

_SAMPLE_SIZE = 16
_SUNLIT_QUANTILE = 0.8  # the brightness quantile assumed to be sunlit but not specular
_BRIGHTNESS_RANGE = (0.8, 1.12)  # relative to that brightness


def estimate_roof_colours(chips: ChipBatch, roof_mask: np.ndarray | None) -> np.ndarray:
    """Return each roof's colour as #rrggbb.

    `roof_mask` (n, h, w), if given, separates the roof from other content of the footprint.
    """
    chips, count = chips.resize_nearest(_SAMPLE_SIZE), len(chips)
    is_valid = chips.footprint_masks & ~chips.missing_masks
    if roof_mask is not None:
        indices = (2 * np.arange(_SAMPLE_SIZE) + 1) * roof_mask.shape[1] // (2 * _SAMPLE_SIZE)
        is_roof = is_valid & roof_mask[:, indices[:, None], indices]
        is_valid = np.where(is_roof.any(axis=(1, 2), keepdims=True), is_roof, is_valid)
    is_valid, colours = (
        is_valid.reshape(count, -1),
        chips.colours.reshape(count, -1, 3).astype(np.float32),
    )
    brightness = np.where(is_valid, colours @ np.ones(3, np.float32) + 1, 0)
    rank = -1 - ((1 - _SUNLIT_QUANTILE) * is_valid.sum(axis=1, keepdims=True)).astype(int)
    sunlit_brightness = np.take_along_axis(np.sort(brightness), rank, axis=1)
    is_similar = (brightness >= _BRIGHTNESS_RANGE[0] * sunlit_brightness) & (
        brightness <= _BRIGHTNESS_RANGE[1] * sunlit_brightness
    )
    means = (is_similar[:, None] @ colours)[:, 0] / is_similar.sum(axis=1, keepdims=True)
    return np.array([f"#{colour.tobytes().hex()}" for colour in np.rint(means).astype(np.uint8)])
