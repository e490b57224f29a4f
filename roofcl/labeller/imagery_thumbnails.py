"""Thumbnails read from the imagery: higher resolution than a chip, and with more context."""

import threading
from functools import cached_property, lru_cache

import numpy as np

from roofcl.data.chips import Chips
from roofcl.data.matching import match_buildings
from roofcl.labeller.thumbnails import Thumbnail, render_north_up_thumbnails
from roofcl.scene.scene import Scene
from tiles.cells import plan_cells
from tiles.extraction import extract_chips
from tiles.framing import ChipSpec
from tiles.status import has_chip


class ThumbnailReader:
    def __init__(self, chips: Chips) -> None:
        self._chips, self._scene, self._lock = chips, Scene(chips.inputs), threading.Lock()

    def read_thumbnails(self, rows: np.ndarray, spec: ChipSpec) -> dict[int, Thumbnail]:
        """Return thumbnails by chip row, omitting buildings no longer in the footprints."""
        with self._lock:
            rows = rows[self._building_indices[rows] >= 0]
            if not len(rows):
                return {}
            outlines = self._scene.buildings.outlines[self._building_indices[rows]]
            plan = plan_cells(outlines, self._scene.mosaic, spec, self._chips.shifts[rows])
        thumbnails: dict[int, Thumbnail] = {}
        for cell_index, members in enumerate(plan.rows):
            extracted = extract_chips(plan.get_cell(cell_index))
            extracted_rows = rows[members[has_chip(extracted.statuses)]].tolist()
            thumbnails |= zip(
                extracted_rows, render_north_up_thumbnails(extracted.chips), strict=True
            )
        return thumbnails

    @cached_property
    def _building_indices(self) -> np.ndarray:
        """The footprint row of each chip, or -1 if it has none."""
        buildings = self._scene.buildings
        if buildings.geometry_digest == self._chips.geometry_digest:
            return np.searchsorted(buildings.shapes.fids, self._chips.fids)
        return match_buildings(self._chips.building_keys, buildings.building_keys)


@lru_cache(maxsize=1)
def get_thumbnail_reader(chips: Chips) -> ThumbnailReader:
    """Return a cached reader, so that the footprints and the imagery are opened only once."""
    return ThumbnailReader(chips)
