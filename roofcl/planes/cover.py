"""The fractions of each roof that are visible, and that are covered by solar panels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tiles.batch import ChipBatch

_PANEL_THRESHOLD = 0.5  # a roof has panels if cells above this cover _MIN_PANEL_AREA
_MIN_PANEL_AREA = 1.5  # square metres: about one module
_PANEL_EDGE_THRESHOLD = 0.2  # on such a roof, cells above this are weighted by their probability


@dataclass(frozen=True)
class Cover:
    chips: ChipBatch
    probabilities: np.ndarray  # (n, 2, h, w): visible roof, and solar panel
    has_roof: np.ndarray  # according to each chip's class

    @cached_property
    def footprints(self) -> np.ndarray:
        """The masks (n, h, w), on the grid of `probabilities`."""
        return self.chips.resize_nearest(self.probabilities.shape[-1]).footprint_masks

    @cached_property
    def panels(self) -> np.ndarray:
        """The fraction (n, h, w) of each cell under panels; zero on a roof where none is found."""
        probabilities = self.probabilities[:, 1]
        cell_areas = abs(np.linalg.det(self.chips.frames[:, :, :2])) / probabilities[0].size
        cell_counts = ((probabilities > _PANEL_THRESHOLD) & self.footprints).sum(axis=(1, 2))
        has_panels = self.has_roof & (cell_counts * cell_areas >= _MIN_PANEL_AREA)
        is_panel = has_panels[:, None, None] & (probabilities > _PANEL_EDGE_THRESHOLD)
        return np.where(is_panel, probabilities, 0)

    def compute_visible_fractions(self) -> np.ndarray:
        """Return the fraction of each footprint that shows a roof."""
        is_visible = (self.probabilities[:, 0] > 0.5) & self.has_roof[:, None, None]
        return self._average_over_footprints(is_visible).round(2)

    def compute_solar_fractions(self) -> np.ndarray:
        """Return the fraction of each footprint under panels."""
        return self._average_over_footprints(self.panels).round(3)

    def _average_over_footprints(self, maps: np.ndarray) -> np.ndarray:
        totals = (maps * self.footprints).sum(axis=(1, 2), dtype=float)
        return totals / self.footprints.sum(axis=(1, 2)).clip(1)
