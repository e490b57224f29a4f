"""A smooth displacement field, fitted by local linear regression on the measured sites."""

from dataclasses import dataclass

import numpy as np

_NEIGHBOUR_COUNTS = (4, 8, 16, 32, 64)  # site counts; selected by cross-validation
_SEAM_THRESHOLD = (
    3.0  # metres; sites whose shifts differ by much more are on opposite sides of a seam
)
_L2_PENALTY = 0.01  # regularises the slopes when sites are collinear
_INTERPOLATION_NEIGHBOURS = 4
_CHUNK_SIZE = 50_000
_MAX_BRUTE_FORCE_PAIRS = 2**20  # brute force on this many pairs is faster than importing SciPy


@dataclass(frozen=True)
class DisplacementField:
    """One linear model per site. Positions are geocentric; shifts are metres east and north."""

    positions: np.ndarray  # (n, 3)
    shifts: np.ndarray  # (n, 2)
    slopes: np.ndarray  # (n, 3, 2)
    radii: np.ndarray  # distance beyond which a model is no longer extrapolated

    @classmethod
    def fit(cls, positions: np.ndarray, shifts: np.ndarray) -> "DisplacementField":
        """Fit a field to `shifts` at `positions`, cross-validating the neighbourhood size.

        Noisy measurements are smoothed widely, and precise ones are followed closely.
        """
        neighbours, _ = find_nearest_neighbours(positions, positions, max(_NEIGHBOUR_COUNTS) + 1)

        def compute_validation_error(neighbour_count: int) -> float:
            predictions = _fit_local_models(
                positions, shifts, neighbours[:, 1 : neighbour_count + 1]
            ).shifts
            return float(np.linalg.norm(predictions - shifts, axis=1).mean())

        neighbour_count = (
            min(_NEIGHBOUR_COUNTS, key=compute_validation_error) if len(positions) > 1 else 0
        )
        return _fit_local_models(positions, shifts, neighbours[:, : neighbour_count + 1])

    def interpolate(self, positions: np.ndarray) -> np.ndarray:
        chunks = np.array_split(positions, len(positions) // _CHUNK_SIZE + 1)
        return np.concatenate([self._interpolate_chunk(chunk) for chunk in chunks])

    def _interpolate_chunk(self, positions: np.ndarray) -> np.ndarray:
        neighbours, _ = find_nearest_neighbours(
            self.positions, positions, _INTERPOLATION_NEIGHBOURS
        )
        offsets = positions[:, None] - self.positions[neighbours]
        distances = np.linalg.norm(offsets, axis=2, keepdims=True) + 1
        offsets *= np.minimum(1, self.radii[neighbours, None] / distances)
        predictions = self.shifts[neighbours] + np.einsum(
            "nki,nkij->nkj", offsets, self.slopes[neighbours]
        )
        weights = distances**-4
        return (weights * predictions).sum(axis=1) / weights.sum(axis=1)


def find_nearest_neighbours(
    positions: np.ndarray, queries: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of up to `count` `positions` per query, nearest first."""
    if len(positions) * len(queries) <= _MAX_BRUTE_FORCE_PAIRS:
        distances = np.linalg.norm(queries[:, None] - positions, axis=2)
        indices = distances.argsort(axis=1, kind="stable")[:, :count]
        return indices, np.take_along_axis(distances, indices, axis=1)
    from scipy.spatial import KDTree

    ranks = range(1, min(count, len(positions)) + 1)
    distances, indices = KDTree(positions).query(queries, list(ranks))
    return indices, distances


def _fit_local_models(
    positions: np.ndarray, shifts: np.ndarray, neighbours: np.ndarray
) -> DisplacementField:
    """Fit a linear model around each of `positions` to the sites in `neighbours` (n, k)."""
    offsets = positions[neighbours] - positions[:, None]
    distances = np.linalg.norm(offsets, axis=2)
    radii = distances.max(axis=1) + 1
    differences = np.linalg.norm(shifts[neighbours] - shifts[neighbours[:, :1]], axis=2)
    weights = np.exp(-2 * (distances / radii[:, None]) ** 2 - (differences / _SEAM_THRESHOLD) ** 4)
    design = np.dstack([np.ones(neighbours.shape), offsets / radii[:, None, None]])
    weighted = (design * weights[..., None]).swapaxes(1, 2)
    regularisation = np.diag([0, _L2_PENALTY, _L2_PENALTY, _L2_PENALTY])
    coefficients = np.linalg.solve(
        weighted @ design + regularisation, weighted @ shifts[neighbours]
    )
    return DisplacementField(
        positions, coefficients[:, 0], coefficients[:, 1:] / radii[:, None, None], radii
    )
