"""Plan which raster windows to read for a set of chips, and at which resolution."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tiles import framing
from tiles.imagery.source import CELL_SIDE, Header

# Overhead of a separate read, as extra pixels per axis: this value or half a block, if larger.
_MIN_PADDING = 256
_DOWNSAMPLING_TOLERANCE = (
    1.1  # so that pixels slightly over 0.2 m are downsampled 2x for a step of 0.4 m
)
# In pixels. Cells are planned from approximate boxes; this avoids a second read for a thin strip.
_CELL_MARGIN = 512


@dataclass(frozen=True)
class ReadRequest:
    chip_indices: np.ndarray  # indices into the frames
    overview: int
    downsample_factor: int


def plan_reads(
    header: Header, frames: np.ndarray, sizes: np.ndarray, allow_downsampling: bool = False
) -> Iterator[ReadRequest]:
    """Yield one read per cluster of chips in a cell, or one per chip where they are sparse.

    A chip's resolution depends only on its own frame, so the result is independent of the batch. If
    `allow_downsampling` is set, far fewer pixels are read at a small loss of sharpness.
    """
    boxes = np.minimum(
        np.maximum(framing.compute_bounds(frames), 0), [header.width, header.height] * 2
    )
    box_sizes = boxes[:, 2:] - boxes[:, :2]
    cells_across = box_sizes.max(axis=1) / CELL_SIDE
    finest_step = (np.hypot(frames[:, 0, :2], frames[:, 1, :2]) / sizes).min(axis=1)
    finest_step *= _DOWNSAMPLING_TOLERANCE if allow_downsampling else 1
    overview_factors = sorted(header.overviews)
    overview_indices = np.searchsorted(
        overview_factors, np.maximum(finest_step, cells_across), side="right"
    )
    overviews = np.array([1, *overview_factors])[overview_indices]
    downsample_factors = np.maximum(np.ceil(cells_across / overviews), 1).astype(int)
    if allow_downsampling:
        halvings = np.log2(np.maximum(finest_step / overviews, 1)).astype(int)
        downsample_factors = np.maximum(downsample_factors, 2**halvings)
    corners = boxes[:, :2] - boxes[:, :2].min(axis=0)
    columns, rows = (corners // np.add(header.get_cell_shape(CELL_SIDE), _CELL_MARGIN)).T.tolist()

    padding = max(_MIN_PADDING, min(header.block) / 2)
    groups = defaultdict(list)
    for chip, key in enumerate(
        zip(rows, columns, overviews.tolist(), downsample_factors.tolist(), strict=True)
    ):
        groups[key].append(chip)
    for (*_, overview, downsample_factor), members in sorted(groups.items()):
        for chips in _cluster_chips(boxes, np.array(members), 2 * overview * padding):
            merged_cost = (boxes[chips, 2:].max(axis=0) - boxes[chips, :2].min(axis=0)).prod()
            separate_cost = (box_sizes[chips] + overview * padding).prod(axis=1).sum()
            for part in (
                [chips] if merged_cost <= separate_cost and not header.on_demand else chips[:, None]
            ):
                yield ReadRequest(part, overview, downsample_factor)


def _cluster_chips(boxes: np.ndarray, chips: np.ndarray, min_gap: float) -> list[np.ndarray]:
    """Split `chips` recursively at every axis-aligned gap between `boxes` wider than `min_gap`."""
    for axis in (1, 0) if len(chips) > 1 else ():
        order = chips[boxes[chips, axis].argsort()]
        gaps = boxes[order[1:], axis] - np.maximum.accumulate(boxes[order[:-1], axis + 2])
        if len(split_indices := np.flatnonzero(gaps > min_gap) + 1):
            parts = map(np.sort, np.split(order, split_indices))
            return [cluster for part in parts for cluster in _cluster_chips(boxes, part, min_gap)]
    return [chips]
