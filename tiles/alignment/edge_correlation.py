"""Score how well an outline matches the imagery's edges at each candidate shift.

Edges are unsigned, since a roof may be lighter or darker than the ground. Orientations are
therefore double-angle unit vectors, whose dot product is 1 if parallel and -1 if perpendicular.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from tiles.canvas import Canvas, Window
from tiles.cells import Cell

SHIFT_STEP = 0.4  # metres between candidate shifts
MAX_OUTLINE_LENGTH = 120.0  # metres; a longer one costs as much as a dozen houses
LOG_INTENSITY_LUT = np.log(np.arange(256, dtype=np.float32) + 20)  # preserves edges in shadow
_HALF_SATURATION = 0.25  # squared gradient at which an edge has weight 0.5, on untextured ground
_BORDER = 2  # pixels around the outline
_CHANNEL_SUM = np.ones((1, 3), np.float32)


@dataclass(frozen=True)
class Peak:
    shift: np.ndarray  # metres east and north
    score: float
    second_best_score: float  # the best score outside the peak's neighbourhood


def compute_score_maps(
    cell: Cell, search_radius: float, window: Window | None = None, rough: bool = False
) -> np.ndarray:
    """Return each outline's mean edge agreement, from -1 to 1, for each candidate shift.

    Candidates are up to `search_radius` metres, added to `cell.shifts`. Each map is north up, with
    zero shift at its centre. It is NaN if imagery covers less than half of the searched area.
    """
    steps, outlines = round(search_radius / SHIFT_STEP), cell.outlines
    min_sizes = np.ceil(outlines.extents / SHIFT_STEP).astype(int) + 2 * (steps + _BORDER)
    sizes = np.vectorize(cv2.getOptimalDFTSize)(min_sizes)
    corners = outlines.boxes[:, [0, 3]] + (steps + _BORDER) * SHIFT_STEP * np.array([-1, 1])
    frames = np.zeros((len(outlines), 2, 3))
    frames[:, [0, 1], [0, 1]] = sizes * [SHIFT_STEP, -SHIFT_STEP]
    frames[:, :, 2] = corners + cell.shifts
    images = [np.zeros((height, width, 4), np.uint8) for width, height in sizes.tolist()]
    Canvas(images, window, rough).paint(cell.sources, outlines, frames)

    points, normals, building_indices = _sample_outlines(cell)
    pixels = ((points - corners[building_indices]) / [SHIFT_STEP, -SHIFT_STEP]).astype(int) - steps
    starts = np.searchsorted(building_indices, np.arange(len(outlines) + 1))
    maps = np.full((len(outlines), 2 * steps + 1, 2 * steps + 1), np.nan, np.float32)
    for row, image in enumerate(images):
        point_slice = slice(*starts[row : row + 2])
        if cv2.mean(image)[3] > 127 and point_slice.stop > point_slice.start:
            scores = _correlate_edges(
                _compute_edge_orientations(image), pixels[point_slice], normals[point_slice]
            )
            maps[row] = cv2.GaussianBlur(scores[: 2 * steps + 1, : 2 * steps + 1], (5, 5), 0.8)
    return maps


def find_peak(scores: np.ndarray, radius: float) -> Peak:
    """Return the peak of `scores`. The second-best score excludes `radius` metres around it."""
    top, left = np.unravel_index(scores.argmax(), scores.shape)
    rows, columns = np.ogrid[: scores.shape[0], : scores.shape[1]]
    second_best_score = scores[np.hypot(rows - top, columns - left) * SHIFT_STEP > radius].max()
    peak_y = top + _interpolate_peak(scores[max(0, top - 1) : top + 2, left])
    peak_x = left + _interpolate_peak(scores[top, max(0, left - 1) : left + 2])
    shift = (np.array([peak_x, peak_y]) - len(scores) // 2) * [SHIFT_STEP, -SHIFT_STEP]
    return Peak(shift, float(scores[top, left]), float(second_best_score))


def _interpolate_peak(scores: np.ndarray) -> float:
    """Return the peak of the parabola through three `scores`, as an offset from the middle."""
    if len(scores) < 3:
        return 0.0
    before, middle, after = scores.tolist()
    return (after - before) / (4 * middle - 2 * before - 2 * after + 1e-9)


def _sample_outlines(cell: Cell) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points along the walls, their double-angle normals and their building indices.

    A normal's length is the fraction of the perimeter that its point represents.
    """
    corners, corner_rings, ring_buildings = cell.outlines.get_rings()
    starts = np.flatnonzero(corner_rings[:-1] == corner_rings[1:])
    vectors = corners[starts + 1] - corners[starts]
    lengths = np.hypot(*vectors.T)
    counts = np.ceil(2 * lengths / SHIFT_STEP).astype(int)
    walls = np.repeat(np.arange(len(starts)), counts)
    wall_fractions = (np.arange(len(walls)) - (np.cumsum(counts) - counts)[walls] + 0.5) / counts[
        walls
    ]
    building_indices = ring_buildings[corner_rings[starts[walls]]]
    weights = lengths[walls] / counts[walls]
    weights /= np.bincount(building_indices, weights)[building_indices]
    angles = 2 * np.arctan2(vectors[:, 0], vectors[:, 1])[walls]  # image y points down
    normals = weights[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return (
        corners[starts[walls]] + wall_fractions[:, None] * vectors[walls],
        normals,
        building_indices,
    )


def _compute_edge_orientations(image: np.ndarray) -> np.ndarray:
    """Return double-angle gradients (h, w, 2) that saturate at 1, so no strong edge dominates."""
    log_intensity = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGBA2RGB), LOG_INTENSITY_LUT)
    dx, dy = cv2.Sobel(log_intensity, -1, 1, 0), cv2.Sobel(log_intensity, -1, 0, 1)
    cosine = cv2.transform(dx * dx - dy * dy, _CHANNEL_SUM)
    sine = cv2.transform(dx * dy, 2 * _CHANNEL_SUM)
    magnitude = cv2.magnitude(cosine, sine)
    sorted_magnitudes = np.sort(magnitude[::4, ::4], axis=None)
    weights = 1 / (
        magnitude + 3 * sorted_magnitudes[len(sorted_magnitudes) // 2] + _HALF_SATURATION
    )
    # Ignore the edges at the boundary of the imagery.
    weights *= cv2.erode(cv2.extractChannel(image, 3), np.ones((3, 3), np.uint8)) == 255
    return cv2.merge([cosine * weights, sine * weights])


def _correlate_edges(edges: np.ndarray, pixels: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the cross-correlation of `edges` with the outline's `normals` at `pixels`.

    Element [i, j] is the sum of dot products with the outline shifted i pixels down and j right.
    """
    outline = np.zeros_like(edges)
    np.add.at(outline, (pixels[:, 1], pixels[:, 0]), normals.astype(np.float32))
    spectrum = cv2.mulSpectrums(cv2.dft(edges), cv2.dft(outline), 0, conjB=True)
    return cv2.idft(spectrum, flags=cv2.DFT_SCALE)[..., 0]
