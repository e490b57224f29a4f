"""Per-site shift estimates, and the selection of inliers among them.

Scores are in standard deviations of a noise map. The thresholds lie between the scores of sites in
real towns and their scores after the footprints are displaced by a large distance.
"""

from dataclasses import dataclass

import numpy as np

from tiles.alignment.field import DisplacementField, find_nearest_neighbours

SHIFT_TOLERANCE = 2.0  # metres
_SIGNIFICANT_SCORE, _PLAUSIBLE_SCORE = 4.5, 6.5
_PLAUSIBLE_MARGIN, _RELIABLE_MARGIN, _CONFIDENT_MARGIN = 2.0, 3.0, 5.0
_NEIGHBOUR_COUNT = 6  # neighbouring sites
_ITERATIONS = 3


@dataclass(frozen=True)
class ShiftEstimates:
    positions: np.ndarray  # (n, 3), geocentric
    shifts: np.ndarray  # (n, 2), the best shift of each site
    scores: np.ndarray
    margins: np.ndarray  # best score minus second-best score

    def __len__(self) -> int:
        return len(self.margins)

    @property
    def is_plausible(self) -> np.ndarray:
        """Mask of the sites that outscore misplaced footprints, even with an ambiguous shift."""
        return (self.margins >= _PLAUSIBLE_MARGIN) | (self.scores >= _PLAUSIBLE_SCORE)

    @property
    def is_confident(self) -> np.ndarray:
        return self.margins >= _CONFIDENT_MARGIN

    @property
    def is_reliable(self) -> np.ndarray:
        """Mask of the sites that are confident, or nearly so and confirmed by a neighbour."""
        neighbours = self._find_neighbours(np.ones(len(self), bool))[0][:, 1 : _NEIGHBOUR_COUNT + 1]
        agree = _compute_norms(self.shifts[neighbours] - self.shifts[:, None]) < SHIFT_TOLERANCE
        return self.is_confident | ((self.margins >= _RELIABLE_MARGIN) & agree.any(axis=1))

    def fit_field(self) -> DisplacementField:
        """Fit a field to the reliable sites, extended by sites consistent with nearby inliers."""
        inliers = self.is_reliable
        drift = self._estimate_drift(inliers)
        for _ in range(_ITERATIONS):
            neighbours, distances = self._find_neighbours(inliers)
            residuals = _compute_norms(
                self.shifts - np.median(self.shifts[neighbours[:, :3]], axis=1)
            )
            tolerance = 2 * drift * distances[:, 0] * (self.scores >= _SIGNIFICANT_SCORE)
            inliers = inliers | (residuals < np.maximum(SHIFT_TOLERANCE, tolerance))
        return DisplacementField.fit(self.positions[inliers], self.shifts[inliers])

    def _estimate_drift(self, mask: np.ndarray) -> float:
        """Return the median change in shift per metre of distance between the sites in `mask`."""
        neighbours, distances = (
            array[mask, 1 : _NEIGHBOUR_COUNT + 1] for array in self._find_neighbours(mask)
        )
        changes = _compute_norms(self.shifts[neighbours] - self.shifts[mask, None])
        return float(np.median(changes / distances)) if neighbours.size else 0.0

    def _find_neighbours(self, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        neighbours, distances = find_nearest_neighbours(
            self.positions[mask], self.positions, _NEIGHBOUR_COUNT + 1
        )
        return np.flatnonzero(mask)[neighbours], distances


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)
