"""Detect black or white fill in a raster that does not declare it as nodata.

A roof can be equally black or white. A connected component is fill only if it reaches the raster's
edge, possibly through other fill, and either contains a corner of the raster or is longer than a
house. A component that leaves the window is traced beyond it, so that a pixel is classified the
same way in every window.

A large roof on a seam between rasters can also meet these criteria. Only its footprint
distinguishes it from fill; see `find_roof_pixels`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

_INTERIOR_TOLERANCE = 2  # grey levels from the fill's colour, in its interior
_EDGE_TOLERANCE = 14  # grey levels near its edge, which has JPEG ringing artefacts
_RINGING_RADIUS = 16  # pixels
_SAMPLE_STEP = 4  # pixels between the samples on which components are traced
_MIN_SAMPLES = 4
_MIN_FILL_METRES = 30
_MAX_ROOF_METRES = 500  # metres; a component this long is no roof, so tracing stops
_MIN_STRIDE = 16  # samples
_FILL_COLOURS = (0, 255)
_MIN_ROOF_FRACTION = 0.01  # fraction of a chip's area
# For fill that crosses a chip, the border fraction is at least half the area fraction.
_MAX_BORDER_TO_AREA_RATIO = 0.4


@dataclass(frozen=True)
class Grid:
    """A raster at the resolution of a window. Boxes are left, top, right and bottom."""

    size: np.ndarray
    get_pixel_metres: Callable[[], float]
    read: Callable[[np.ndarray], np.ndarray]  # returns a box's RGBA pixels, fill included


def clear_fill(pixels: np.ndarray, corner: np.ndarray, grid: Grid) -> None:
    """Mark fill as missing, in place, in a window whose upper left is at `corner` of `grid`."""
    if _has_fill_candidates(pixels):
        window = _Window(pixels, corner, grid)
        for colour, fill_mask in [(colour, window.find_fill(colour)) for colour in _FILL_COLOURS]:
            _clear_pixels(pixels, colour, fill_mask, -corner % _SAMPLE_STEP)


def clear_tile_fill(pixels: np.ndarray, pixel_metres: float) -> None:
    """Mark fill as missing, in place, in one service tile, ignoring its neighbours.

    A component must touch the border and span `_MIN_FILL_METRES` or the tile's shorter side.
    """
    if not _has_fill_candidates(pixels):
        return
    samples = _subsample_pixels(pixels)
    min_length = min(_MIN_FILL_METRES / pixel_metres / _SAMPLE_STEP, *samples.shape[:2])
    for colour in _FILL_COLOURS:
        labels, boxes, _ = _label_components(_match_colour(samples, colour, _INTERIOR_TOLERANCE))
        on_border = _find_touching_sides(boxes, np.array([0, 0, *samples.shape[1::-1]])).any(axis=1)
        is_fill = on_border & ((boxes[:, 2:] - boxes[:, :2]).max(axis=1) >= min_length)
        _clear_pixels(pixels, colour, np.append(False, is_fill)[labels], np.zeros(2, int))


def find_roof_pixels(missing_mask: np.ndarray) -> np.ndarray:
    """Return the components of a chip's `missing_mask` that may be a roof rather than fill.

    A roof is confined to its building, whereas fill continues across the chip's border.
    """
    label_count, labels = cv2.connectedComponents(missing_mask.view(np.uint8))
    area_fraction, border_fraction = (
        np.bincount(region.ravel(), minlength=label_count) / region.size
        for region in (labels, _get_border(labels))
    )
    is_roof = (area_fraction >= _MIN_ROOF_FRACTION) & (
        border_fraction < _MAX_BORDER_TO_AREA_RATIO * area_fraction
    )
    return missing_mask & is_roof[np.asarray(labels, int)]


class _Window:
    """A subsampled window. Coordinates are in samples from the raster's upper left corner."""

    def __init__(self, pixels: np.ndarray, corner: np.ndarray, grid: Grid) -> None:
        self.grid = grid
        left, top = -corner % _SAMPLE_STEP
        self.samples = _subsample_pixels(pixels[top:, left:])
        start = -(-corner // _SAMPLE_STEP)
        self.box = np.hstack([start, start + self.samples.shape[1::-1]])
        self.raster_box = np.hstack([0, 0, -(-grid.size // _SAMPLE_STEP)])

    @cached_property
    def sample_metres(self) -> float:
        return _SAMPLE_STEP * self.grid.get_pixel_metres()

    def find_fill(self, colour: int) -> np.ndarray:
        """Return the mask of samples that are fill of `colour`."""
        labels, boxes, counts = _label_components(
            _match_colour(self.samples, colour, _INTERIOR_TOLERANCE)
        )
        boxes += np.tile(self.box[:2], 2)
        is_fill = np.zeros(len(boxes) + 1, bool)
        may_be_long = _find_touching_sides(boxes, self.box).any(axis=1) | self._is_long(boxes)
        for component in np.flatnonzero(may_be_long & (counts >= _MIN_SAMPLES)):
            box = boxes[component]
            row = labels[box[1] - self.box[1]]
            seed = np.array([self.box[0] + (row == component + 1).argmax(), box[1]])
            is_fill[component + 1] = self._trace_component(
                seed,
                box,
                lambda samples: _match_colour(samples, colour, _INTERIOR_TOLERANCE),
                self._is_large,
            ) and self._trace_component(seed, box, _compute_blank_mask, self._is_exterior)
        return is_fill[labels] if is_fill.any() else is_fill[:1]

    def _is_long(self, boxes: np.ndarray, metres: float = _MIN_FILL_METRES) -> np.ndarray:
        return (boxes[..., 2:] - boxes[..., :2]).max(axis=-1) * self.sample_metres >= metres

    def _is_large(self, box: np.ndarray, component: np.ndarray) -> bool:
        left, top, right, bottom = _find_touching_sides(box, self.raster_box)
        corners = component[[0, -1]][:, [0, -1]] & np.outer([top, bottom], [left, right])
        return bool(corners.any() or self._is_long(box))

    def _is_exterior(self, box: np.ndarray, component: np.ndarray) -> bool:
        return bool(
            _find_touching_sides(box, self.raster_box).any() or self._is_long(box, _MAX_ROOF_METRES)
        )

    def _trace_component(
        self,
        seed: np.ndarray,
        view: np.ndarray,
        compute_mask: Callable[[np.ndarray], np.ndarray],
        is_sufficient: Callable[[np.ndarray, np.ndarray], bool],
    ) -> bool:
        """Return whether the component at `seed` satisfies `is_sufficient`.

        Expands `view` until it does, or until `view` contains the entire component.
        """
        view = view.copy()
        while True:
            mask = compute_mask(self._read_samples(view))
            *_, (x, y, width, height) = cv2.floodFill(mask, None, (seed - view[:2]).tolist(), (1,))
            box = np.array([x, y, x + width, y + height]) + np.tile(view[:2], 2)
            if is_sufficient(box, mask[y : y + height, x : x + width] == 1):
                return True
            edge_distances = abs(self.raster_box - view)
            sides = np.flatnonzero(_find_touching_sides(box, view) & (edge_distances > 0))
            if not len(sides):
                return False
            side = sides[edge_distances[sides].argmin()]  # the side nearest to the raster's edge
            stride = max(_MIN_STRIDE, (view[2:] - view[:2])[side % 2] // 2)
            view[side] += min(stride, edge_distances[side]) * (1 if side >= 2 else -1)

    def _read_samples(self, view: np.ndarray) -> np.ndarray:
        if (view[:2] >= self.box[:2]).all() and (view[2:] <= self.box[2:]).all():
            left, top, right, bottom = view - np.tile(self.box[:2], 2)
            return self.samples[top:bottom, left:right]
        return _subsample_pixels(
            self.grid.read(np.minimum(view * _SAMPLE_STEP, np.tile(self.grid.size, 2)))
        )


def _has_fill_candidates(pixels: np.ndarray) -> bool:
    """Return True if the border has enough fill-coloured or missing pixels to admit fill.

    A fast pre-check: fill must cross the border, possibly by way of missing pixels.
    """
    border = _get_border(pixels)[None]
    if min(pixels.shape[:2]) < _SAMPLE_STEP:
        return False
    is_missing = border[..., 3] == 0
    return any(
        np.count_nonzero(_match_colour(border, colour, _INTERIOR_TOLERANCE) | is_missing)
        >= _SAMPLE_STEP * _MIN_SAMPLES
        for colour in _FILL_COLOURS
    )


def _get_border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _clear_pixels(pixels: np.ndarray, colour: int, samples: np.ndarray, offset: np.ndarray) -> None:
    """Zero the fill in `pixels`, growing the mask `samples` out to the fill's edge.

    `offset` is the pixel position (x, y) of the first sample.
    """
    if not samples.any():
        return
    seeds = np.zeros(pixels.shape[:2], np.uint8)
    seeds[offset[1] :: _SAMPLE_STEP, offset[0] :: _SAMPLE_STEP] = samples
    search_mask = cv2.dilate(seeds, np.ones((2 * _RINGING_RADIUS + 1,) * 2, np.uint8))
    candidates = _match_colour(pixels, colour, _EDGE_TOLERANCE) & search_mask
    label_count, labels = cv2.connectedComponents(candidates, connectivity=4)
    is_fill = np.zeros(label_count, bool)
    is_fill[labels[offset[1] :: _SAMPLE_STEP, offset[0] :: _SAMPLE_STEP][samples]] = True
    np.copyto(pixels.view("<u4")[..., 0], 0, where=is_fill[labels])


def _compute_blank_mask(samples: np.ndarray) -> np.ndarray:
    """Return the mask of missing or fill-coloured samples.

    It is dilated to include the grey seam that compression leaves between two fills.
    """
    dark_mask = cv2.inRange(
        samples, (0, 0, 0, 0), (_EDGE_TOLERANCE, _EDGE_TOLERANCE, _EDGE_TOLERANCE, 255)
    )
    return cv2.dilate(
        dark_mask | _match_colour(samples, 255, _EDGE_TOLERANCE), np.ones((3, 3), np.uint8)
    )


def _label_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each sample's component label (from 1), and each component's box and sample count."""
    if not mask.any():
        return np.zeros(mask.shape, int), np.zeros((0, 4), int), np.zeros(0, int)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    stats = stats[1:].astype(int)
    return labels, np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]), stats[:, 4]


def _find_touching_sides(boxes: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return boxes == frame


def _subsample_pixels(pixels: np.ndarray) -> np.ndarray:
    return pixels.view("<u4")[::_SAMPLE_STEP, ::_SAMPLE_STEP].copy().view(np.uint8)


def _match_colour(pixels: np.ndarray, colour: int, tolerance: int) -> np.ndarray:
    """Return 255 where a pixel is valid and within `tolerance` of the grey `colour`, else 0."""
    low, high = colour - tolerance, colour + tolerance
    return cv2.inRange(pixels, (low, low, low, 1), (high, high, high, 255))
