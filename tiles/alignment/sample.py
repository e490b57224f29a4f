"""Score maps for a sample of buildings, and the shift estimates of its sites."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from tiles import ground
from tiles.alignment.edge_correlation import SHIFT_STEP, compute_score_maps, find_peak
from tiles.alignment.field import DisplacementField
from tiles.alignment.shift_estimates import SHIFT_TOLERANCE, ShiftEstimates
from tiles.alignment.sites import SITE_SIZE, partition_positions, select_sites
from tiles.cells import Cell, plan_cells
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic
from tiles.outlines import Outlines

# Applies a function to (index, arguments) jobs, and yields (index, result) in any order.
MapFunction: TypeAlias = Callable[
    [Callable[..., np.ndarray], Iterable[tuple[int, tuple]]], Iterable[tuple[int, np.ndarray]]
]

MAX_SHIFT = 12.0  # metres
_SEARCH_RADIUS = MAX_SHIFT + 1.2  # so that a peak at the limit is not truncated
_LOCAL_SEARCH_RADIUS = 2.4
_LOCAL_GROUP_SIZE = 4
_STD_EPSILON = 0.01  # added to a map's standard deviation before dividing by it


@dataclass(frozen=True)
class SiteSample:
    positions: np.ndarray
    maps: np.ndarray  # standardised to mean 0 and std 1, so that buildings have equal weight
    sites: list[np.ndarray]  # indices of buildings that the imagery covers

    @classmethod
    def measure(
        cls, outlines: Outlines, mosaic: Mosaic, site_count: int, map_function: MapFunction
    ) -> "SiteSample":
        sites = select_sites(ground.to_geocentric(outlines.lonlat), site_count)
        outlines = outlines[np.concatenate(sites)]
        plan = plan_cells(outlines, mosaic, ChipSpec(margin_metres=_SEARCH_RADIUS))
        maps = np.full(
            (len(outlines), _get_map_size(_SEARCH_RADIUS), _get_map_size(_SEARCH_RADIUS)),
            np.nan,
            np.float16,
        )
        jobs = ((cell_index, (plan.get_cell(cell_index),)) for cell_index in range(len(plan.rows)))
        for cell_index, cell_maps in map_function(_compute_standardised_maps, jobs):
            maps[plan.rows[cell_index]] = cell_maps
        sites = np.split(np.arange(len(outlines)), np.cumsum(list(map(len, sites)))[:-1])
        sites = [site[np.isfinite(maps[site, 0, 0])] for site in sites]
        sites = [site for site in sites if len(site) >= SITE_SIZE / 2]
        return cls(ground.to_geocentric(outlines.lonlat), maps, sites)

    def estimate_site_shifts(self, prior_field: DisplacementField | None = None) -> ShiftEstimates:
        """Return one estimate per site. `prior_field` removes in-site drift, sharpening peaks."""
        expected = (
            prior_field.interpolate(self.positions)
            if prior_field
            else np.zeros((len(self.positions), 2))
        )
        for site in self.sites:
            expected[site] -= expected[site].mean(axis=0)
        return self._estimate_shifts(self.sites, expected, _SEARCH_RADIUS)

    def estimate_building_shifts(self) -> ShiftEstimates:
        singleton_sites = [row[None] for site in self.sites for row in site]
        return self._estimate_shifts(
            singleton_sites, np.zeros((len(self.positions), 2)), _SEARCH_RADIUS
        )

    def estimate_local_shifts(self, prior_field: DisplacementField) -> ShiftEstimates:
        """Return estimates for small groups of buildings, searching only near `prior_field`.

        A narrow search needs only a few buildings, so these estimates resolve the drift more
        finely.
        """
        groups = [
            group
            for site in self.sites
            for group in partition_positions(self.positions, site, len(site) // _LOCAL_GROUP_SIZE)
        ]
        return self._estimate_shifts(
            groups, prior_field.interpolate(self.positions), _LOCAL_SEARCH_RADIUS
        )

    def _estimate_shifts(
        self, sites: list[np.ndarray], expected: np.ndarray, search_radius: float
    ) -> ShiftEstimates:
        """Estimate each site's shift within `search_radius` metres of the `expected` shifts."""
        size = _get_map_size(search_radius), _get_map_size(search_radius)
        centres = (
            expected / [SHIFT_STEP, -SHIFT_STEP] + _get_map_size(_SEARCH_RADIUS) // 2
        ).tolist()
        table = np.empty((len(sites), 7))
        for row, site in enumerate(sites):
            maps = zip(site.tolist(), self.maps[site].astype(np.float32), strict=True)
            total = np.sum(
                [cv2.getRectSubPix(score_map, size, centres[index]) for index, score_map in maps],
                axis=0,
            )
            peak = find_peak(total / np.sqrt(len(site)), SHIFT_TOLERANCE)
            shift = peak.shift + expected[site].mean(axis=0)
            table[row] = (
                *self.positions[site].mean(axis=0),
                *shift,
                peak.score,
                peak.second_best_score,
            )
        return ShiftEstimates(table[:, :3], table[:, 3:5], table[:, 5], table[:, 5] - table[:, 6])


def _get_map_size(search_radius: float) -> int:
    return 2 * round(search_radius / SHIFT_STEP) + 1


def _compute_standardised_maps(cell: Cell) -> np.ndarray:
    maps = compute_score_maps(cell, _SEARCH_RADIUS, rough=True)
    maps -= maps.mean(axis=(1, 2), keepdims=True)
    return (maps / (maps.std(axis=(1, 2), keepdims=True) + _STD_EPSILON)).astype(np.float16)
