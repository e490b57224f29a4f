"""Refine the shifts of buildings that the field does not fit, such as tall ones that lean.

A search costs as much as extracting several chips. Each chip is therefore screened at low
resolution, and only those with low edge agreement are searched.
"""

import cv2
import numpy as np

from tiles.alignment.edge_correlation import (
    LOG_INTENSITY_LUT,
    MAX_OUTLINE_LENGTH,
    SHIFT_STEP,
    compute_score_maps,
    find_peak,
)
from tiles.canvas import Window
from tiles.cells import REFINEMENT_RADIUS, Cell

_THUMBNAIL_SIZE = 24  # side length in pixels
_HALF_SATURATION = 0.2  # squared gradient at which an edge has weight 0.5
_MIN_AGREEMENT = 0.1  # mean agreement, as in `edge_correlation`
_MIN_SCORE = 0.28
# Exclusion radius in metres, and maximum ratio of the second-best score to the best.
_EXCLUSION_RADIUS, _MAX_SECOND_BEST_RATIO = 1.6, 0.8
_BASELINE_RADIUS = 1.3  # a good score within this distance rules out a large adjustment
# The required gain grows with distance: at half a roof's width, an eave matches the ridge.
_MIN_GAIN, _GAIN_PER_METRE = 0.12, 0.035
_MIN_ADJUSTMENT = 1.0  # metres


def refine_shifts(cell: Cell, chips: np.ndarray, window: Window | None) -> np.ndarray:
    """Return adjustments to `cell.shifts`, given `chips` (n, size, size, 4) at those shifts."""
    adjustments = np.zeros_like(cell.shifts)
    searchable = cell.outlines.extents.max(axis=1) <= MAX_OUTLINE_LENGTH
    rows = np.flatnonzero((_compute_edge_agreement(chips) < _MIN_AGREEMENT) & searchable)
    if len(rows):
        maps = compute_score_maps(cell.take(rows), REFINEMENT_RADIUS, window)
        adjustments[rows] = [_select_adjustment(scores) for scores in maps]
    return adjustments


def _compute_edge_agreement(chips: np.ndarray) -> np.ndarray:
    """Return each chip's edge agreement with its mask: the minimum over the two axes.

    The minimum is used because a roof shifted along its length still matches its long walls. All
    chips are processed as one vertically stacked image.
    """
    thumbnails = cv2.resize(
        chips.reshape(-1, *chips.shape[2:]), (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE * len(chips))
    )
    log_intensity = cv2.LUT(cv2.cvtColor(thumbnails, cv2.COLOR_RGBA2GRAY), LOG_INTENSITY_LUT)
    edge_x, edge_y = _compute_gradients(log_intensity)
    wall_x, wall_y = _compute_gradients(cv2.extractChannel(thumbnails, 3))
    along, across = edge_x * wall_x + edge_y * wall_y, edge_x * wall_y - edge_y * wall_x
    walls = np.stack([wall_x**2, wall_y**2])
    agreement = (along**2 - across**2) / (
        (edge_x**2 + edge_y**2 + _HALF_SATURATION) * (walls.sum(0) + 1)
    )
    return ((agreement * walls).sum(axis=(2, 3)) / (walls.sum(axis=(2, 3)) + 1)).min(axis=0)


def _compute_gradients(stacked_chips: np.ndarray) -> list[np.ndarray]:
    """Return each chip's x and y gradients, without the rows affected by adjacent chips."""
    gradients = (
        cv2.Sobel(stacked_chips, cv2.CV_32F, 1, 0),
        cv2.Sobel(stacked_chips, cv2.CV_32F, 0, 1),
    )
    return [
        gradient.reshape(-1, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)[:, 1:-1] for gradient in gradients
    ]


def _select_adjustment(scores: np.ndarray) -> np.ndarray:
    """Return the best shift in `scores`, or zero unless it clearly outscores all alternatives."""
    if np.isnan(scores[0, 0]):
        return np.zeros(2)
    peak = find_peak(scores, _EXCLUSION_RADIUS)
    length = np.hypot(*peak.shift)
    distances = SHIFT_STEP * np.hypot(*(np.indices(scores.shape) - len(scores) // 2))
    baseline_score = scores[
        distances <= np.clip(length - _MIN_ADJUSTMENT, SHIFT_STEP, _BASELINE_RADIUS)
    ].max()
    is_significant = (
        peak.score >= _MIN_SCORE
        and peak.second_best_score <= _MAX_SECOND_BEST_RATIO * peak.score
        and peak.score - baseline_score >= _MIN_GAIN + _GAIN_PER_METRE * length
        and _MIN_ADJUSTMENT <= length < REFINEMENT_RADIUS
    )
    return peak.shift.round(1) if is_significant else np.zeros(2)
