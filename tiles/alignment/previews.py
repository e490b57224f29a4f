"""North-up previews of a few locations, with the footprints before and after shifting."""

import cv2
import numpy as np

from tiles import warp
from tiles.canvas import Canvas
from tiles.cells import plan_cells
from tiles.contact_sheet import YELLOW, stack_images
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic
from tiles.outlines import Outlines

_VIEW_PIXELS = 290  # pixels
_VIEW_METRES = 58.0
_FETCH_FRACTION = 0.1  # avoids fetching service tiles only for a preview
_SCALE_BAR_METRES = 10
_PAIRS_PER_ROW = 2
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
_FRAME = np.array([[_VIEW_METRES, 0, -_VIEW_METRES / 2], [0, -_VIEW_METRES, _VIEW_METRES / 2]])


def render_alignment_previews(
    outlines: Outlines, shifts: np.ndarray, mosaic: Mosaic, building_indices: np.ndarray
) -> np.ndarray:
    """Return an RGB image with a before/after pair centred on each of `building_indices`."""
    views = []
    for building_index in building_indices:
        image = _read_view(outlines[building_index[None]], mosaic)
        offsets = _compute_offsets(outlines, building_index)
        neighbours = np.flatnonzero(abs(offsets).max(axis=1) < _VIEW_METRES)
        east, north = shifts[building_index]
        captions = "before", f"after: {east:+.1f} m east, {north:+.1f} m north"
        for caption, view_offsets in zip(captions, (offsets, offsets + shifts), strict=True):
            view = _annotate_view(
                _draw_outlines(image, outlines[neighbours], view_offsets[neighbours]), caption
            )
            views.append(np.pad(view, ((0, 0), (0, 4), (0, 0)), constant_values=255))
    mosaic.release()
    column_count = 2 * _PAIRS_PER_ROW
    return stack_images(
        [
            np.hstack(views[start : start + column_count])
            for start in range(0, len(views), column_count)
        ]
    )


def _read_view(centre: Outlines, mosaic: Mosaic) -> np.ndarray:
    plan = plan_cells(centre, mosaic, ChipSpec(margin_metres=_VIEW_METRES / 2))
    image = np.zeros((_VIEW_PIXELS, _VIEW_PIXELS, 4), np.uint8)
    Canvas([image], rough=True).paint(
        plan.get_cell(0).sources, centre, _FRAME[None], _FETCH_FRACTION
    )
    return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)


def _compute_offsets(outlines: Outlines, building_index: int) -> np.ndarray:
    """Return the offsets in metres east and north from `building_index` to every building."""
    return (outlines.centroids - outlines.centroids[building_index]) @ outlines.to_metres[
        building_index
    ].T


def _draw_outlines(image: np.ndarray, outlines: Outlines, offsets: np.ndarray) -> np.ndarray:
    points, point_rings, ring_buildings = outlines.get_rings()
    points = (points + offsets[ring_buildings[point_rings]]) / [_VIEW_METRES, -_VIEW_METRES] + 0.5
    rings = np.split(
        warp.to_fixed_point(points, _VIEW_PIXELS), np.flatnonzero(np.diff(point_rings)) + 1
    )
    return cv2.polylines(image.copy(), rings, True, YELLOW, 1, cv2.LINE_AA, warp.SUBPIXEL_BITS)


def _annotate_view(view: np.ndarray, caption: str) -> np.ndarray:
    bar_width, bottom = round(_SCALE_BAR_METRES * _VIEW_PIXELS / _VIEW_METRES), _VIEW_PIXELS - 7
    view[:18] = view[-18:, : bar_width + 110] = _BLACK
    view[bottom - 4 : bottom, 5 : 5 + bar_width] = _WHITE
    for text, origin in (
        (caption, (5, 13)),
        (f"{_SCALE_BAR_METRES} m, north up", (bar_width + 10, bottom + 2)),
    ):
        cv2.putText(view, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.4, _WHITE, 1, cv2.LINE_AA)
    return view
