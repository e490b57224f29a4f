"""Match the buildings of two lists by geometry, never by fid."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

# In metres, over position and size: above the rounding error of exports, below neighbour spacing.
_TOLERANCE = 0.5
_DUPLICATE_RANK_STEP = 1e-5  # orders identical outlines; far below the tolerance
# The maximum distance of a match by id: relative to building size, or in metres if ids are stable
_MAX_RELATIVE_DISTANCE, _MAX_STABLE_ID_DISTANCE = 0.65, 20.0


@dataclass(frozen=True)
class BuildingKeys:
    points: np.ndarray  # (n, 7): the signature (NaN with no geometry) and rank among duplicates
    ids: np.ndarray  # text; "" for none

    @classmethod
    def from_signatures(
        cls, signatures: np.ndarray, ids: np.ndarray | None = None
    ) -> "BuildingKeys":
        keys = (signatures * np.sqrt([2, 3, 5, 7, 11, 13])).sum(axis=1)
        order = np.argsort(keys, kind="stable")
        ranks = np.empty(len(keys))
        ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
        points = np.column_stack([signatures, ranks * _DUPLICATE_RANK_STEP])
        return cls(points, np.full(len(keys), "", object) if ids is None else ids)

    @property
    def signatures(self) -> np.ndarray:
        return self.points[:, :6]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> "BuildingKeys":
        return BuildingKeys(self.points[rows], self.ids[rows])

    def __add__(self, other: "BuildingKeys") -> "BuildingKeys":
        return BuildingKeys(np.vstack([self.points, other.points]), np.append(self.ids, other.ids))


def locate_buildings(queries: BuildingKeys, candidates: BuildingKeys) -> np.ndarray:
    """Return the index in `candidates` of each building in `queries`, or -1.

    An id disambiguates duplicate geometries, and matches a redrawn building. The distance of a
    match by id is limited, because ids can be renumbered.
    """
    matches, _ = _find_nearest(queries.points, candidates.points, _TOLERANCE)
    has_id = queries.ids != ""
    if not has_id.any():
        return matches
    id_counts = Counter(candidates.ids)
    row_by_id = {
        building_id: row
        for row, building_id in enumerate(candidates.ids)
        if building_id and id_counts[building_id] == 1
    }
    id_matches = np.array([row_by_id.get(building_id, -1) for building_id in queries.ids])
    id_signatures = gather_rows(candidates.signatures, id_matches, np.nan)
    differences = id_signatures - queries.signatures
    is_consistent = np.linalg.norm(differences, axis=1) <= _TOLERANCE
    id_consistency = is_consistent[has_id & (matches >= 0)]
    max_distance = _MAX_RELATIVE_DISTANCE * np.maximum(
        id_signatures[:, 5], queries.signatures[:, 5]
    )
    if len(id_consistency) and id_consistency.mean() > 0.9:
        max_distance = np.maximum(max_distance, _MAX_STABLE_ID_DISTANCE)
    is_redrawn = (matches < 0) & (np.linalg.norm(differences[:, :3], axis=1) <= max_distance)
    return np.where(is_consistent | is_redrawn, id_matches, matches)


def match_buildings(queries: BuildingKeys, candidates: BuildingKeys) -> np.ndarray:
    """Return indices as `locate_buildings` does, but one-to-one and by geometry only."""
    if np.array_equal(queries.points, candidates.points, equal_nan=True):
        return np.arange(len(queries))
    matches, is_available = np.full(len(queries), -1), np.ones(len(candidates), bool)
    pending_rows = np.arange(len(queries))
    while len(pending_rows):
        available_rows = np.flatnonzero(is_available)
        neighbours, distances = _find_nearest(
            queries.points[pending_rows], candidates.points[available_rows], _TOLERANCE
        )
        order = np.argsort(distances, kind="stable")[: (neighbours >= 0).sum()]
        # Of several queries that match one row, the nearest is assigned; the others are retried.
        rows, first = np.unique(available_rows[neighbours[order]], return_index=True)
        matches[pending_rows[order[first]]], is_available[rows] = rows, False
        pending_rows = np.sort(np.delete(pending_rows[order], first))
    return matches


def get_overlap_mask(queries: BuildingKeys, candidates: BuildingKeys) -> np.ndarray:
    """Return a mask of the `queries` that overlap one of `candidates`, as a redrawn one would."""
    _, distances = _find_nearest(queries.points[:, :3], candidates.points[:, :3], np.inf)
    return distances <= _MAX_RELATIVE_DISTANCE * queries.signatures[:, 5]


def gather_rows(values: np.ndarray, rows: np.ndarray, fill_value: object) -> np.ndarray:
    """Return `values[rows]`, with `fill_value` where `rows` is -1."""
    gathered = np.full((len(rows), *values.shape[1:]), fill_value, values.dtype)
    gathered[rows >= 0] = values[rows[rows >= 0]]
    return gathered


def _find_nearest(
    queries: np.ndarray, candidates: np.ndarray, max_distance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and distance of the nearest of `candidates` to each of `queries`.

    They are -1 and infinity where no candidate is within `max_distance`.
    """
    rows, distances = np.full(len(queries), -1), np.full(len(queries), np.inf)
    query_rows, candidate_rows = (
        np.flatnonzero(np.isfinite(points).all(axis=1)) for points in (queries, candidates)
    )
    if len(query_rows) and len(candidate_rows):
        from scipy.spatial import KDTree  # slow to import, and rarely needed

        tree = KDTree(candidates[candidate_rows], balanced_tree=False)
        distances[query_rows], neighbours = tree.query(
            queries[query_rows], distance_upper_bound=max_distance
        )
        rows[query_rows] = np.append(candidate_rows, -1)[neighbours]
    return rows, distances
