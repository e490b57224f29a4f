"""The wall segments of a batch of footprints, for fitting planes."""

from dataclasses import dataclass

import numpy as np
import shapely

_SIMPLIFY_TOLERANCE = 0.2  # metres; a smaller deviation is not a corner


@dataclass(frozen=True)
class Walls:
    """Directed segments with the roof on their left. Points are east + 1j * north, in metres."""

    starts: np.ndarray
    ends: np.ndarray
    corner_angles: np.ndarray  # at each start: positive if convex, negative if concave
    building_indices: np.ndarray  # in ascending order

    @classmethod
    def from_footprints(cls, footprints: np.ndarray) -> "Walls":
        simplified = shapely.orient_polygons(shapely.simplify(footprints, _SIMPLIFY_TOLERANCE))
        parts, part_buildings = shapely.get_parts(simplified, return_index=True)
        rings, ring_parts = shapely.get_rings(parts, return_index=True)
        points, point_rings = get_complex_points(rings)
        start_indices = np.flatnonzero(point_rings[:-1] == point_rings[1:])
        starts, ends, wall_rings = (
            points[start_indices],
            points[start_indices + 1],
            point_rings[start_indices],
        )
        previous = np.arange(len(start_indices)) - 1
        ring_starts = np.flatnonzero(np.diff(wall_rings, prepend=-1))
        previous[ring_starts] = np.append(ring_starts[1:], len(start_indices)) - 1
        vectors = ends - starts
        return cls(
            starts,
            ends,
            np.angle(vectors * vectors[previous].conj()),
            part_buildings[ring_parts[wall_rings]],
        )

    @property
    def outward_normals(self) -> np.ndarray:
        return -1j * (self.ends - self.starts) / abs(self.ends - self.starts)

    def pair_with_items(self, building_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the item and wall indices that pair each item with each wall of its building.

        Item i belongs to building `building_indices[i]`.
        """
        starts, stops = (
            np.searchsorted(self.building_indices, building_indices, side)
            for side in ("left", "right")
        )
        item_indices = np.repeat(np.arange(len(building_indices)), stops - starts)
        return item_indices, np.arange(len(item_indices)) + np.repeat(
            stops - np.cumsum(stops - starts), stops - starts
        )

    def compute_distances(self, points: np.ndarray, wall_indices: np.ndarray) -> np.ndarray:
        vectors, offsets = (
            (self.ends - self.starts)[wall_indices],
            points - self.starts[wall_indices],
        )
        return abs(offsets - (offsets / vectors).real.clip(0, 1) * vectors)


def get_complex_points(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all points of `geometries` as complex numbers, and each point's geometry index."""
    coordinates, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
    return coordinates.view(complex)[:, 0], geometry_indices


def find_group_minima(group_indices: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return the index of the minimum of `costs` for each distinct value of `group_indices`."""
    order = np.lexsort((costs, group_indices))
    return order[np.flatnonzero(np.diff(group_indices[order], prepend=-1))]
