"""The straight skeleton of a footprint, on the slope grid: planes of equal pitch from the eaves.

It recovers the small hips and valleys that the network blurs. The network's scores determine which
walls are gables.
"""

import numpy as np

from roofcl.planes.slopes import Slopes
from roofcl.planes.walls import Walls

_MAX_WALLS = 32
# The probability margin by which a gable must exceed eaves: for roofs with hips, and for others
_GABLE_MARGIN_WITH_HIPS, _DEFAULT_GABLE_MARGIN = 0.4, 0.1
_SENTINEL_HEIGHT = np.float32(1e6)


def compute_skeleton_directions(slopes: Slopes, walls: Walls, scores: np.ndarray) -> np.ndarray:
    """Return each pixel's direction index (n, h * w), or -1.

    `scores` (n, h * w, 8) are the network's scores per pixel and direction.
    """
    directions = np.full(scores.shape[:2], -1)
    wall_counts = np.bincount(
        walls.building_indices, minlength=len(scores)
    ) * slopes.direction_fractions.any(axis=1)
    for wall_count in set(wall_counts.tolist()) & set(range(3, _MAX_WALLS + 1)):
        roof_indices = np.flatnonzero(wall_counts == wall_count)
        wall_indices = np.searchsorted(walls.building_indices, roof_indices)[:, None] + np.arange(
            wall_count
        )
        wall_directions = (
            np.rint(
                (
                    np.angle(walls.outward_normals[wall_indices])
                    - slopes.axis_angles[roof_indices, None]
                )
                / (np.pi / 4)
            ).astype(int)
            % 8
        )
        heights = _compute_plane_heights(
            slopes.chips.frames[roof_indices], slopes.footprint_mask.shape[-1], walls, wall_indices
        )
        pitched_mask = slopes.pitched_mask[roof_indices].reshape(len(roof_indices), -1)
        wall_scores = np.take_along_axis(scores[roof_indices], wall_directions[:, None], axis=2)
        margins = np.where(
            slopes.has_hips[roof_indices], _GABLE_MARGIN_WITH_HIPS, _DEFAULT_GABLE_MARGIN
        )
        for _ in range(2):
            heights += (
                _SENTINEL_HEIGHT
                * _detect_gables(heights, wall_scores, pitched_mask, margins)[:, None]
            )
        pixel_directions = np.take_along_axis(wall_directions, heights.argmin(axis=2), axis=1)
        directions[roof_indices] = np.where(
            heights.min(axis=2) < _SENTINEL_HEIGHT / 2, pixel_directions, -1
        )
    return directions


def _compute_plane_heights(
    frames: np.ndarray, grid_size: int, walls: Walls, wall_indices: np.ndarray
) -> np.ndarray:
    """Return the height (n, h * w, walls) of each wall's plane over each pixel.

    A plane widens as it rises, to allow for valleys.
    """
    pixel_centres = (np.indices((grid_size, grid_size))[::-1].reshape(2, -1).T + 0.5) / grid_size
    homogeneous = np.column_stack([pixel_centres, np.ones(len(pixel_centres))]).astype(np.float32)
    vectors = walls.ends[wall_indices] - walls.starts[wall_indices]
    x_axis, y_axis, origin = (frames[:, 0] + 1j * frames[:, 1]).T[..., None]
    midpoints = (walls.starts[wall_indices] + walls.ends[wall_indices]) / 2
    to_wall_axes = (
        np.stack(np.broadcast_arrays(x_axis, y_axis, origin - midpoints), axis=1)
        * (abs(vectors) / vectors)[:, None]
    )
    rise, lateral_offsets = (
        homogeneous @ to_wall_axes.imag.astype(np.float32),
        homogeneous @ to_wall_axes.real.astype(np.float32),
    )
    end_distances = abs(lateral_offsets) - abs(vectors[:, None]).astype(np.float32) / 2
    return np.where(rise + np.float32(0.3) > np.maximum(end_distances, 0), rise, _SENTINEL_HEIGHT)


def _detect_gables(
    heights: np.ndarray, wall_scores: np.ndarray, pitched_mask: np.ndarray, margins: np.ndarray
) -> np.ndarray:
    """Return whether each wall's pixels (n, walls) match the network better without its plane."""
    count, _, wall_count = heights.shape
    lowest = heights.argmin(axis=2)[..., None]
    masked_heights = heights.copy()
    np.put_along_axis(masked_heights, lowest, 2 * _SENTINEL_HEIGHT, axis=2)
    gains = np.take_along_axis(
        wall_scores, masked_heights.argmin(axis=2)[..., None], 2
    ) - np.take_along_axis(wall_scores, lowest, 2)
    flat_indices = lowest[..., 0] + wall_count * np.arange(count)[:, None]
    weights = (gains[..., 0] - margins[:, None]) * pitched_mask
    return (
        np.bincount(flat_indices.ravel(), weights.ravel(), count * wall_count).reshape(
            count, wall_count
        )
        > 0
    )
