"""Edge detection in the chips, to refine the network's eight directions and coarse grid."""

import cv2
import numpy as np

from tiles.batch import ChipBatch
from tiles.framing import invert_affine

_SAMPLE_SIZE = 48
# A footprint's angle is more precise than one measured in the image. The measured angle's weight
# ramps from 0 to 1 over these ranges of deviation (degrees) and coherence, to avoid jumps.
_DEVIATION_RANGE = (5, 9)
_COHERENCE_RANGE = (0.1, 0.2)
_SAMPLES_ALONG, _SAMPLES_ACROSS = 9, 13  # image samples along and across a line
_HALF_STRENGTH_CONTRAST = 0.02  # the step in log brightness that gives a strength of 0.5


def estimate_edge_angles(chips: ChipBatch, is_rectified: bool) -> np.ndarray:
    """Return each chip's dominant edge angle, in radians from true east, modulo 45 degrees.

    Eaves, ridges and hips differ by multiples of 45 degrees, so their angles coincide when
    multiplied by eight.
    """
    count, size = chips.pixels.shape[:2]
    stacked = cv2.cvtColor(chips.pixels.reshape(-1, size, 4), cv2.COLOR_RGBA2GRAY)
    stacked = cv2.resize(
        stacked, (_SAMPLE_SIZE, count * _SAMPLE_SIZE), interpolation=cv2.INTER_AREA
    )
    inverse = np.linalg.inv(chips.frames[:, :, :2])
    x_axis, y_axis = (inverse[:, :, 0] + 1j * inverse[:, :, 1]).astype(np.complex64).T[..., None]
    gradient_x, gradient_y = (
        cv2.Scharr(stacked, cv2.CV_32F, *order).reshape(count, -1) for order in ((1, 0), (0, 1))
    )
    gradients = gradient_x * x_axis + gradient_y * y_axis
    magnitudes = abs(gradients) + np.float32(1e-6)
    phasors = gradients * (1 / magnitudes)
    for _ in range(3):
        phasors *= phasors
    resampled = chips.resize_nearest(_SAMPLE_SIZE)
    weights = magnitudes * (resampled.footprint_masks & ~resampled.missing_masks).reshape(count, -1)
    mean = (phasors * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-9)
    if not is_rectified:
        return np.angle(mean) / 8
    footprint_angles = np.arctan2(chips.frames[:, 1, 0], chips.frames[:, 0, 0])
    deviations = np.angle(mean * np.exp(-8j * footprint_angles)) / 8
    edge_weights = np.interp(np.degrees(abs(deviations)), _DEVIATION_RANGE, (0, 1)) * np.interp(
        abs(mean), _COHERENCE_RANGE, (0, 1)
    )
    return footprint_angles + edge_weights * deviations


def find_nearest_edges(
    chips: ChipBatch,
    roof_indices: np.ndarray,
    midpoints: np.ndarray,
    vectors: np.ndarray,
    search_radius: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset of the image edge to each line's left, and its strength from 0 to 1.

    `midpoints` and `vectors` define the lines, as complex ground coordinates. Offsets are at most
    `search_radius`.
    """
    steps = np.linspace(-1, 1, _SAMPLES_ACROSS)
    normals = 1j * vectors / (abs(vectors) + 1e-9) * search_radius
    positions = np.linspace(-0.4, 0.4, _SAMPLES_ALONG)[:, None]
    points = (
        midpoints[:, None, None]
        + vectors[:, None, None] * positions
        + normals[:, None, None] * steps
    )
    log_brightness = np.log(
        sample_maps(chips.pixels[..., 1], chips.frames, roof_indices, points) + np.float32(10)
    )
    # The median rejects short edges, such as a chimney's.
    contrast = np.median(np.diff(log_brightness), axis=1) ** 2
    step_centres = (steps[1:] + steps[:-1]) / 2
    contrast *= np.exp(-(step_centres**2))
    max_contrast = contrast.max(axis=1, keepdims=True)
    weights = (contrast / (max_contrast + 1e-9)) ** 2
    offsets = (weights * step_centres).sum(axis=1) / (weights.sum(axis=1) + 1e-9)
    return offsets * search_radius, max_contrast[:, 0] / (
        max_contrast[:, 0] + _HALF_STRENGTH_CONTRAST**2
    )


def sample_maps(
    maps: np.ndarray, frames: np.ndarray, roof_indices: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Sample `maps` (n, h, w) at ground `points` (k, i, j) of the chips `roof_indices` (k,)."""
    to_chip, size = invert_affine(frames)[roof_indices, :, :, None, None], maps.shape[1]
    unit_coordinates = (
        to_chip[:, :, 0] * points.real[:, None]
        + to_chip[:, :, 1] * points.imag[:, None]
        + to_chip[:, :, 2]
    )
    x, y = (unit_coordinates * size).astype(int).clip(0, size - 1).swapaxes(0, 1)
    return maps[roof_indices[:, None, None], y, x]
