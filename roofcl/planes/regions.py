"""Segmentation of each roof's pixels into regions of one slope direction."""

from dataclasses import dataclass

import cv2
import numpy as np

from roofcl.planes.skeleton import compute_skeleton_directions
from roofcl.planes.slopes import Slopes, blur_maps, wrap_angles
from roofcl.planes.walls import Walls

FLAT_DIRECTION = 8  # a direction index; the others count steps of 45 degrees from the roof's axis
_ORTHOGONAL_TOLERANCE = np.radians(
    32
)  # most planes are orthogonal to the axis, so their bins are wider
_DIAGONAL_WEIGHT = 0.5  # the weight of a diagonal direction, relative to an orthogonal one
_MIN_AREA, _MIN_PIXELS = 1.5, 6  # of a plane at full confidence: square metres, and pixels
_MAJORITY_FILTER_SIZE = 5  # pixels
_CROSS_WING_WEIGHT = 0.3  # the weight of a gabled roof's pixel outside its two main planes
_FLAT_PIXEL_WEIGHT = 0.4  # the weight of a flat pixel; shadows and trees can appear flat
# The skeleton's weight rises with its agreement with the network. It is lower for gables, whose
# ridge stays straight where the walls step in and out.
_AGREEMENT_RANGE, _HIP_SKELETON_WEIGHT, _GABLE_SKELETON_WEIGHT = (0.5, 0.7), 0.75, 0.2


@dataclass(frozen=True)
class Regions:
    indices: np.ndarray  # (n, h, w): each pixel's region, also outside the footprint
    directions: np.ndarray  # the direction index of each region


def find_regions(slopes: Slopes, walls: Walls) -> Regions:
    scores = _compute_direction_scores(slopes, walls)
    directions, confidence = (
        values.reshape(slopes.footprint_mask.shape) for values in (scores.argmax(2), scores.max(2))
    )
    weights = (2 * confidence - 1).clip(0.02, 1) * np.where(slopes.flat_mask, 0.01, 1)
    weights[(slopes.shapes == "gabled")[:, None, None] & (directions % 4 != 0)] *= (
        _CROSS_WING_WEIGHT
    )
    directions = _apply_majority_filter(_remove_small_components(directions, weights, slopes))
    directions = np.where(slopes.flat_mask, FLAT_DIRECTION, directions)
    directions = _remove_small_components(
        directions, np.where(slopes.flat_mask, _FLAT_PIXEL_WEIGHT, 1), slopes
    )
    region_indices = _label_components(directions)
    region_directions = np.zeros(region_indices.max() + 1, int)
    region_directions[region_indices] = directions
    return Regions(region_indices, region_directions)


def _compute_direction_scores(slopes: Slopes, walls: Walls) -> np.ndarray:
    """Return scores (n, h * w, 8) per pixel and direction, from the network and the skeleton."""
    relative_angles = wrap_angles(slopes.direction_angles - slopes.axis_angles[:, None], 2 * np.pi)
    is_orthogonal = abs(wrap_angles(relative_angles, np.pi / 2)) < _ORTHOGONAL_TOLERANCE
    direction_indices = (
        np.where(
            is_orthogonal,
            2 * np.rint(relative_angles / (np.pi / 2)),
            np.rint(relative_angles / (np.pi / 4)),
        )
        % 8
    )
    votes = (direction_indices[..., None] == np.arange(8)) * np.tile(
        np.array([1, _DIAGONAL_WEIGHT], np.float32), 4
    )
    scores = (
        blur_maps(slopes.probabilities[:, 2:], 3).reshape(len(relative_angles), 8, -1).mT @ votes
    )
    scores /= scores.sum(axis=2, keepdims=True) + 1e-9
    pitched_mask = slopes.pitched_mask.reshape(len(relative_angles), -1)
    for roof_index in np.flatnonzero(slopes.shapes == "skillion"):
        scores[roof_index] = (
            np.arange(8) == scores[roof_index, pitched_mask[roof_index]].sum(axis=0).argmax()
        )

    skeleton_directions = compute_skeleton_directions(slopes, walls, scores)
    agreement = ((skeleton_directions == scores.argmax(axis=2)) & pitched_mask).sum(
        axis=1
    ) / pitched_mask.sum(axis=1).clip(1)
    skeleton_weights = np.interp(agreement, _AGREEMENT_RANGE, (0, 1)) * np.where(
        slopes.has_hips, _HIP_SKELETON_WEIGHT, _GABLE_SKELETON_WEIGHT
    )
    return (
        scores
        + (skeleton_directions[..., None] == np.arange(8))
        * skeleton_weights.astype(np.float32)[:, None, None]
    )


def _remove_small_components(
    directions: np.ndarray, weights: np.ndarray, slopes: Slopes
) -> np.ndarray:
    """Return `directions` (n, h, w) with small components and the background filled in.

    Components of too little total weight, and pixels outside the footprint, take the direction of
    the nearest remaining pixel.
    """
    components = _label_components(np.where(slopes.footprint_mask, directions, -1))
    totals = np.bincount(components.ravel(), weights.ravel())[components] * slopes.footprint_mask
    pixel_areas = abs(np.linalg.det(slopes.chips.frames[:, :, :2])) / directions[0].size
    min_totals = np.maximum(_MIN_PIXELS, _MIN_AREA / pixel_areas)
    # A tiny roof keeps its main planes.
    min_totals = np.minimum(min_totals, totals.max(axis=(1, 2)) / 3)
    filled = np.empty_like(directions)
    for roof_index, is_retained in enumerate(totals >= min_totals[:, None, None]):
        _, nearest = cv2.distanceTransformWithLabels(
            (~is_retained).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        filled[roof_index] = directions[roof_index][is_retained][nearest - 1]
    return filled


def _apply_majority_filter(directions: np.ndarray) -> np.ndarray:
    """Apply a majority filter, to remove the jagged boundary left where a thin strip was filled."""
    return blur_maps(directions == np.arange(8)[:, None, None, None], _MAJORITY_FILTER_SIZE).argmax(
        axis=0
    )


def _label_components(values: np.ndarray) -> np.ndarray:
    """Label the connected components of equal values in all maps `values` (n, h, w) at once."""
    count, height, width = values.shape
    lattice = np.zeros((count, 2 * height, 2 * width), np.uint8)  # pixels, and links between them
    lattice[:, ::2, ::2] = 1
    lattice[:, ::2, 1:-1:2] = values[:, :, 1:] == values[:, :, :-1]
    lattice[:, 1:-1:2, ::2] = values[:, 1:] == values[:, :-1]
    _, components = cv2.connectedComponents(lattice.reshape(-1, 2 * width), connectivity=4)
    return np.asarray(components).reshape(lattice.shape)[:, ::2, ::2]
