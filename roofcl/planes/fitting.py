"""Alignment of each footprint with its roof to 0.1 m, so that its corners meet the hips.

The coarse alignment does not correct errors under a metre, since they do not affect the class.
"""

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d

from roofcl.planes.edges import sample_maps
from roofcl.planes.slopes import Slopes
from roofcl.planes.walls import Walls

_STEP, _MAX_SHIFT = 0.1, 0.9  # metres
_OVERHANGS = np.array([-0.1, 0.1, 0.3, 0.5])  # metres of eaves, the same for all walls
_STEP_COUNT = round((_MAX_SHIFT + _OVERHANGS[-1]) / _STEP)  # to either side of a wall
_SAMPLE_POSITIONS = np.linspace(0.1, 0.9, 7)
_MIN_WALL_LENGTH = 1.5  # metres
_HALF_WEIGHT_CONTRAST = 0.15  # the step in log brightness that gives a weight of 0.5
_EAVES_SIGMA = 0.35  # metres by which the network may misplace the eaves
_SHIFT_PENALTY = 0.1  # the cost of a 1 m shift, in units of mean evidence


def estimate_fine_shifts(slopes: Slopes, walls: Walls) -> np.ndarray:
    """Return each footprint's shift (n, 2), in metres east and north.

    A party wall has no visible eaves, and so does not affect the shift.
    """
    lengths, count = abs(walls.ends - walls.starts), len(slopes.chips)
    long_walls = np.flatnonzero(lengths > _MIN_WALL_LENGTH)
    building_indices = walls.building_indices[long_walls]
    axis_offsets = np.arange(-_MAX_SHIFT, _MAX_SHIFT + _STEP / 2, _STEP)
    candidate_shifts = (axis_offsets + 1j * axis_offsets[:, None]).ravel()
    candidate_shifts = candidate_shifts[abs(candidate_shifts) < _MAX_SHIFT + 1e-6]
    normal_offsets = (candidate_shifts * walls.outward_normals[long_walls, None].conj()).real[
        :, None
    ] + _OVERHANGS[:, None]
    columns = np.rint(normal_offsets / _STEP).astype(int) + _STEP_COUNT
    evidence = _compute_eaves_evidence(slopes, walls, long_walls)[
        np.arange(len(long_walls))[:, None, None], columns
    ]
    weights = (
        lengths[long_walls] / np.bincount(building_indices, lengths[long_walls])[building_indices]
    )
    averaging_matrix = sparse.csr_array(
        (weights, (building_indices, np.arange(len(long_walls)))), (count, len(long_walls))
    )
    scores = averaging_matrix @ evidence.reshape(
        len(long_walls), len(_OVERHANGS) * len(candidate_shifts)
    )
    scores = (
        scores.reshape(count, len(_OVERHANGS), -1).max(axis=1)
        - _SHIFT_PENALTY * abs(candidate_shifts) ** 2
    )
    return candidate_shifts[scores.argmax(axis=1)].view(float).reshape(-1, 2).round(1)


def _compute_eaves_evidence(slopes: Slopes, walls: Walls, wall_indices: np.ndarray) -> np.ndarray:
    """Return the evidence for eaves at each step across each wall of `wall_indices`.

    It is high where the image has an edge and the network's roof mask ends.
    """
    building_indices, frames = walls.building_indices[wall_indices], slopes.chips.frames
    offsets = (
        walls.outward_normals[wall_indices, None]
        * np.arange(-_STEP_COUNT - 1, _STEP_COUNT + 2)
        * _STEP
    )
    wall_points = (
        walls.starts[wall_indices, None]
        + (walls.ends - walls.starts)[wall_indices, None] * _SAMPLE_POSITIONS
    )
    points = wall_points[..., None] + offsets[:, None]
    log_brightness = np.log(
        sample_maps(slopes.chips.pixels[..., 1], frames, building_indices, points) + np.float32(10)
    )
    contrast = abs(log_brightness[..., 2:] - log_brightness[..., :-2])
    ground_probability = sample_maps(
        slopes.probabilities[:, 0], frames, building_indices, points
    ).mean(axis=1)
    roof_boundary = (
        gaussian_filter1d(ground_probability, _EAVES_SIGMA / _STEP, axis=1, order=1)[:, 1:-1].clip(
            0
        )
        / _STEP
    )
    return np.sqrt(roof_boundary) * (contrast / (contrast + _HALF_WEIGHT_CONTRAST)).mean(axis=1)
