"""Group buildings by map cell: the unit of threading, resumption and distribution."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import shapely

from tiles import framing
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic
from tiles.imagery.source import CELL_SIDE, Header, Source, group_by_crs
from tiles.outlines import MAX_FOOTPRINT_LENGTH, Outlines
from tiles.status import Status

REFINEMENT_RADIUS = 5.2  # maximum per-building refinement, in metres
_MAX_CELL_BYTES = 40 * 2**20  # maximum size of a cell's chips
_MIN_CELL_BUILDINGS = 256  # cells with fewer buildings are merged


@dataclass(frozen=True)
class Cell:
    """Self-contained inputs for extracting the chips of neighbouring buildings on any machine."""

    outlines: Outlines
    sources: list[Source]
    spec: ChipSpec
    uncovered_status: Status  # for buildings that no raster covers
    shifts: np.ndarray  # (n, 2), metres east and north from each footprint to its roof
    refine: bool  # whether extraction may refine individual shifts

    def take(self, rows: np.ndarray) -> "Cell":
        return replace(self, outlines=self.outlines[rows], shifts=self.shifts[rows])


@dataclass(frozen=True)
class TilingPlan:
    rows: list[np.ndarray]  # building indices per cell
    raster_indices: list[np.ndarray]  # per cell, the indices of the rasters that it may intersect
    statuses: np.ndarray  # final for buildings in no cell; `ok` for the others
    outlines: Outlines
    mosaic: Mosaic
    spec: ChipSpec
    shifts: np.ndarray
    refine: bool

    def get_cell(self, cell_index: int) -> Cell:
        sources = [self.mosaic.sources[index] for index in self.raster_indices[cell_index]]
        rows, uncovered_status = self.rows[cell_index], _get_uncovered_status(self.mosaic)
        return Cell(
            self.outlines[rows],
            sources,
            self.spec,
            uncovered_status,
            self.shifts[rows],
            self.refine,
        )


def plan_cells(
    outlines: Outlines,
    mosaic: Mosaic,
    spec: ChipSpec,
    shifts: np.ndarray | None = None,
    refine: bool = False,
) -> TilingPlan:
    shifts = np.zeros((len(outlines), 2)) if shifts is None else shifts
    statuses = np.full(len(outlines), _get_uncovered_status(mosaic), np.uint8)
    lengths = outlines.extents.max(axis=1)
    statuses[shapely.is_missing(outlines.polygons) | (lengths > MAX_FOOTPRINT_LENGTH)] = (
        Status.no_geometry
    )
    usable = np.flatnonzero(lengths <= MAX_FOOTPRINT_LENGTH)
    search_frames = _compute_search_frames(outlines.boxes[usable], spec, refine * REFINEMENT_RADIUS)
    search_frames = framing.translate_frames(search_frames, shifts[usable])
    buildings, rasters, corners = _find_raster_overlaps(
        outlines[usable], search_frames, mosaic.headers
    )
    buildings = usable[buildings]
    statuses[buildings] = Status.ok

    # A building belongs to the cell that contains its upper left corner, in its first raster.
    raster_order = np.argsort(rasters, kind="stable")
    first = raster_order[np.unique(buildings[raster_order], return_index=True)[1]]
    cell_shapes = np.array([raster.get_cell_shape(CELL_SIDE) for raster in mosaic.headers])[
        rasters[first]
    ]
    column, row = (corners[first].clip(0) // cell_shapes).astype(int).T
    order = np.lexsort((corners[first, 1], column, row, rasters[first]))
    keys = np.stack([rasters[first], row, column], axis=1)[order]
    rows = list(_split_into_cells(buildings[first][order], keys, spec))

    cell_indices = np.zeros(len(outlines), int)
    for cell_index, members in enumerate(rows):
        cell_indices[members] = cell_index
    cell, raster = np.divmod(
        np.unique(cell_indices[buildings] * len(mosaic.sources) + rasters), len(mosaic.sources)
    )
    cell_rasters = np.split(raster, np.flatnonzero(np.diff(cell)) + 1)
    return TilingPlan(rows, cell_rasters, statuses, outlines, mosaic, spec, shifts, refine)


def _get_uncovered_status(mosaic: Mosaic) -> Status:
    """Return the status for uncovered buildings: `unreadable` if any raster failed to open."""
    return Status.unreadable if mosaic.unreadable_names else Status.outside_imagery


def _compute_search_frames(boxes: np.ndarray, spec: ChipSpec, padding: float) -> np.ndarray:
    """Return north-up frames that contain each chip at any rotation, plus `padding` metres."""
    radius = np.hypot(*np.maximum(-boxes[:, :2], boxes[:, 2:]).T)
    half_side = np.sqrt(2) * (radius * (1 + spec.margin_share) + spec.margin_metres) + padding
    return half_side[:, None, None] * np.array([[2, 0, -1], [0, 2, -1]])


def _find_raster_overlaps(
    outlines: Outlines, search_frames: np.ndarray, headers: list[Header]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (building, raster) index pairs whose `search_frames` and extents intersect.

    The third array holds the upper left corner of each frame in that raster's pixels.
    """
    pairs = []
    for crs, members in group_by_crs(headers).items():
        frames = framing.compose_affine(outlines.compute_transforms_to(crs), search_frames)
        tree = shapely.STRtree(
            shapely.polygons(np.array([headers[index].corners for index in members]))
        )
        buildings, hits = tree.query(shapely.box(*framing.compute_bounds(frames).T))
        to_pixels = np.array([headers[index].to_pixels for index in members])[hits]
        corners = framing.compute_bounds(framing.compose_affine(to_pixels, frames[buildings]))[
            :, :2
        ]
        pairs.append((buildings, np.array(members)[hits], corners))
    buildings, hits, corners = map(np.concatenate, zip(*pairs, strict=True))
    return buildings, hits, corners


def _split_into_cells(
    buildings: np.ndarray, keys: np.ndarray, spec: ChipSpec
) -> Iterator[np.ndarray]:
    """Split sorted `buildings` where `keys` changes, merging small groups and splitting large."""
    max_count = _MAX_CELL_BYTES // (4 * spec.size**2)
    min_count = min(_MIN_CELL_BUILDINGS, len(buildings) // 16 + 1)
    start = 0
    for stop in [*np.flatnonzero(np.diff(keys, axis=0).any(axis=1)) + 1, len(buildings)]:
        if stop - start >= min_count or start < stop == len(buildings):
            yield from np.array_split(buildings[start:stop], -(-(stop - start) // max_count))
            start = stop
