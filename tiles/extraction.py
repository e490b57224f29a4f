"""Extract the chips of one cell. `tile` stores the result, and `predict` streams it."""

from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from tiles import framing, warp
from tiles.alignment.refinement import refine_shifts
from tiles.batch import ChipBatch, mark_missing
from tiles.canvas import Canvas, Window
from tiles.cells import Cell
from tiles.imagery.fill import find_roof_pixels
from tiles.status import Status, has_chip

_MIN_WIDTH_METRES = 0.5
_MIN_WIDTH_PIXELS = 3
# Macro-F1 on Detmold's houses is 0.91 at a pixel size of 0.5 m, but only 0.64 at 1 m.
_COARSE_PIXEL_METRES = 0.8
_MIN_WIDTH_COARSE_PIXELS = 9
_MIN_FULL_COVERAGE = 0.99  # fraction of the footprint covered by imagery
_MAX_BLACK_LEVEL = 2
_DILATION_KERNEL = np.ones((9, 9), np.uint8)  # spans the blurred edge of a gap in a chip
CHIP_REQUIREMENTS = (
    f"A footprint must be at least half covered by imagery and at least {_MIN_WIDTH_PIXELS} pixels "
    f"wide ({_MIN_WIDTH_COARSE_PIXELS} in imagery coarser than {_COARSE_PIXEL_METRES} m)."
)


@dataclass(frozen=True)
class ExtractedChips:
    statuses: np.ndarray  # one per building of the cell
    chips: ChipBatch  # only for the buildings that have a chip
    shifts: np.ndarray  # per chip, in metres east and north; already applied to the frames
    unreadable: list[str]  # file names


def extract_chips(cell: Cell) -> ExtractedChips:
    statuses, chips, canvas = _extract_all_chips(cell)
    shifts, unreadable = cell.shifts, canvas.unreadable
    if cell.refine:
        adjustments = refine_shifts(cell, chips.pixels, canvas.window) * has_chip(statuses)[:, None]
        shifts = shifts + adjustments
        if len(rows := np.flatnonzero(adjustments.any(axis=1))):
            shifted_cell = replace(cell, shifts=shifts).take(rows)
            statuses[rows], shifted_chips, canvas = _extract_all_chips(shifted_cell, canvas.window)
            chips.pixels[rows], chips.frames[rows] = shifted_chips.pixels, shifted_chips.frames
            unreadable |= canvas.unreadable
    has_chip_mask = has_chip(statuses)
    chips = chips if has_chip_mask.all() else chips.take(has_chip_mask)
    return ExtractedChips(statuses, chips, shifts[has_chip_mask].round(2), sorted(unreadable))


def _extract_all_chips(
    cell: Cell, window: Window | None = None
) -> tuple[np.ndarray, ChipBatch, Canvas]:
    """Return a status and a chip, possibly empty, for every building of `cell`, and the canvas."""
    points, point_rings, ring_buildings = cell.outlines.get_rings()
    building_indices = ring_buildings[point_rings]
    frames, footprint_sizes = framing.compute_frames(
        _split_by_group(points.astype(np.float32), building_indices), cell.spec
    )
    pixels = np.zeros((len(frames), cell.spec.size, cell.spec.size, 4), np.uint8)
    canvas = Canvas(list(pixels), window)
    shifted_frames = framing.translate_frames(frames, cell.shifts)
    canvas.paint(cell.sources, cell.outlines, shifted_frames)
    _restore_roofs(canvas, cell, shifted_frames)

    corners = warp.to_fixed_point(
        framing.to_unit_square(frames, points, building_indices), cell.spec.size
    )
    statuses = _finalise_chips(
        canvas, _split_by_group(_split_by_group(corners, point_rings), ring_buildings)
    )
    statuses[statuses == Status.outside_imagery] = cell.uncovered_status
    # A gap in a VRT reads as all black, whereas a black roof's chip also shows the ground.
    is_blank = pixels[:, 1::6, 1::6, :3].max(axis=(1, 2, 3)) <= _MAX_BLACK_LEVEL
    statuses[is_blank & has_chip(statuses)] = Status.no_data
    statuses[
        _is_too_small(footprint_sizes.min(axis=1), canvas.pixel_metres) & has_chip(statuses)
    ] = Status.too_small
    chips = ChipBatch(pixels, footprint_sizes.astype(np.float32), shifted_frames.astype(np.float32))
    return statuses, chips, canvas


def _restore_roofs(canvas: Canvas, cell: Cell, frames: np.ndarray) -> None:
    """Repaint overexposed and black roofs that their sources misclassified as nodata fill."""
    roof_masks = {}
    for row in np.flatnonzero(canvas.is_painted & ~canvas.is_covered & ~canvas.has_failed).tolist():
        gaps = canvas.images[row][..., 3] == 0
        if (
            not gaps.all()
            and (roof_mask := find_roof_pixels(canvas.clip_to_sources(row, gaps))).any()
        ):
            roof_masks[row] = cv2.dilate(roof_mask.view(np.uint8), _DILATION_KERNEL) > 0
    if rows := list(roof_masks):
        unmasked_canvas = Canvas([np.zeros_like(canvas.images[row]) for row in rows])
        sources = [source.without_fill_detection() for source in cell.sources]
        unmasked_canvas.paint(sources, cell.outlines[np.array(rows)], frames[rows])
        for row, image in zip(rows, unmasked_canvas.images, strict=True):
            canvas.images[row][roof_masks[row]] = image[roof_masks[row]]


def _is_too_small(widths: np.ndarray, pixel_metres: np.ndarray) -> np.ndarray:
    """Return a mask of the footprints whose `widths` (m) are too small for `pixel_metres`.

    A few fine pixels suffice to classify a shed, but coarse pixels blur a house's hips and ridge.
    """
    min_pixels = np.where(
        pixel_metres > _COARSE_PIXEL_METRES, _MIN_WIDTH_COARSE_PIXELS, _MIN_WIDTH_PIXELS
    )
    return widths < np.maximum(_MIN_WIDTH_METRES, min_pixels * pixel_metres)


def _finalise_chips(canvas: Canvas, rings: list[list[np.ndarray]]) -> np.ndarray:
    """Replace each chip's alpha channel with its footprint mask, and return the statuses."""
    statuses = np.full(len(rings), Status.ok, np.uint8)
    mask = np.empty(canvas.sizes[0], np.uint8)
    for row, (chip, covered) in enumerate(
        zip(canvas.images, canvas.is_covered.tolist(), strict=True)
    ):
        mask.fill(0)
        warp.draw_mask(mask, rings[row])
        if not covered:
            statuses[row] = _classify_coverage(canvas, row, mask > 0)
            _fill_gaps(chip)
            mark_missing(mask, chip[..., 3] < 128)
        cv2.insertChannel(mask, chip, 3)
    return statuses


def _classify_coverage(canvas: Canvas, row: int, footprint: np.ndarray) -> Status:
    coverage = canvas.images[row][..., 3][footprint].sum() / (255 * max(1, footprint.sum()))
    if coverage >= _MIN_FULL_COVERAGE:
        return Status.ok
    if canvas.has_failed[row]:
        return Status.unreadable
    if coverage >= 0.5:
        return Status.partial
    in_bounds_fraction = canvas.clip_to_sources(row, footprint).sum() / max(1, footprint.sum())
    return Status.no_data if in_bounds_fraction > 0.52 else Status.outside_imagery


def _fill_gaps(chip: np.ndarray) -> None:
    """Fill the uncovered pixels of `chip` in place with the mean colour, which is featureless."""
    gap = 1 - chip[..., 3:] / np.float32(255)
    mean = chip[..., :3].sum(axis=(0, 1)) / max(1e-3, (1 - gap).sum())
    chip[..., :3] = np.rint(chip[..., :3] + gap * mean).clip(0, 255)


def _split_by_group(items: np.ndarray | list[np.ndarray], groups: np.ndarray) -> list:
    """Split `items` into runs of equal `groups` values. Many times faster than np.split."""
    boundaries = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(groups)]
    return [items[start:stop] for start, stop in pairwise(boundaries)]
