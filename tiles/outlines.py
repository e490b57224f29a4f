"""Footprint polygons with local ground coordinates."""

from dataclasses import dataclass

import numpy as np
import shapely

from tiles import ground

MAX_FOOTPRINT_LENGTH = 2000.0  # metres; anything longer is not one building
_MIN_HULL_FRACTION = 0.4  # parts that fill less of their convex hull are not one roof
_BOX_CHUNK_SIZE = 20_000  # each vertex needs over 100 bytes of temporary memory


@dataclass(frozen=True)
class Outlines:
    """Footprints, each with local ground coordinates: metres east and north of its centroid."""

    polygons: np.ndarray  # None for a missing geometry
    crs: str
    centroids: np.ndarray
    lonlat: np.ndarray
    to_metres: np.ndarray  # (n, 2, 2); NaN for a building outside the CRS's domain
    boxes: np.ndarray  # (n, 4), in ground coordinates

    @classmethod
    def from_polygons(cls, polygons: np.ndarray, crs: str) -> "Outlines":
        polygons = _select_main_parts(polygons)
        centroids = shapely.bounds(shapely.centroid(polygons))[:, :2]
        lonlat, to_metres = ground.linearise_crs(centroids, crs)
        chunks = np.array_split(np.arange(len(polygons)), len(polygons) // _BOX_CHUNK_SIZE + 1)
        boxes = np.concatenate(
            [_compute_boxes(polygons[rows], centroids[rows], to_metres[rows]) for rows in chunks]
        )
        return cls(polygons, crs, centroids, lonlat, to_metres, boxes)

    def __len__(self) -> int:
        return len(self.polygons)

    def __getitem__(self, rows: np.ndarray) -> "Outlines":
        arrays = self.centroids, self.lonlat, self.to_metres, self.boxes
        return Outlines(self.polygons[rows], self.crs, *(array[rows] for array in arrays))

    @property
    def extents(self) -> np.ndarray:
        """West-east and south-north extents (n, 2) in metres."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def areas(self) -> np.ndarray:
        """Areas in square metres."""
        with np.errstate(invalid="ignore"):
            return shapely.area(self.polygons) * abs(np.linalg.det(self.to_metres))

    def compute_signatures(self) -> np.ndarray:
        """Return position and size (n, 6) in metres, independent of CRS and file format."""
        return np.column_stack(
            [ground.to_geocentric(self.lonlat), self.extents, np.sqrt(self.areas)]
        )

    def get_rings(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return vertices in ground coordinates, each vertex's ring and each ring's building."""
        parts, part_buildings = shapely.get_parts(self.polygons, return_index=True)
        rings, ring_parts = shapely.get_rings(parts, return_index=True)
        points, point_rings = shapely.get_coordinates(rings, return_index=True)
        ring_buildings = part_buildings[ring_parts]
        building_indices = ring_buildings[point_rings]
        points = _apply_matrices(
            self.to_metres[building_indices], points - self.centroids[building_indices]
        )
        return points, point_rings, ring_buildings

    def compute_transforms_to(self, crs: str) -> np.ndarray:
        """Return affine matrices (n, 2, 3) from each building's ground coordinates to `crs`."""
        steps = np.linalg.inv(self.to_metres).swapaxes(1, 2)
        origin = self.centroids[:, None]
        projected = ground.reproject(
            np.concatenate([origin + steps, origin], axis=1), self.crs, crs
        )
        projected[:, :2] -= projected[:, 2:]
        return projected.swapaxes(1, 2)


def transform_geometries(geometries: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return `geometries`, each transformed by its affine matrix in `matrices` (n, 2, 3)."""
    points, geometry_indices = shapely.get_coordinates(geometries, return_index=True)
    points = _apply_matrices(matrices[geometry_indices], points) + matrices[geometry_indices, :, 2]
    return shapely.set_coordinates(geometries.copy(), points)


def _compute_boxes(
    polygons: np.ndarray, centroids: np.ndarray, to_metres: np.ndarray
) -> np.ndarray:
    points, building_indices = shapely.get_coordinates(polygons, return_index=True)
    points = _apply_matrices(to_metres[building_indices], points - centroids[building_indices])
    starts = np.flatnonzero(np.diff(building_indices, prepend=-1))
    boxes = np.full((len(polygons), 4), np.nan)
    boxes[building_indices[starts], :2] = np.minimum.reduceat(points, starts)
    boxes[building_indices[starts], 2:] = np.maximum.reduceat(points, starts)
    return boxes


def _apply_matrices(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return matrices[:, :, 0] * vectors[:, :1] + matrices[:, :, 1] * vectors[:, 1:]


def _select_main_parts(polygons: np.ndarray) -> np.ndarray:
    """Return `polygons` with each scattered multipolygon reduced to its largest part.

    A chip of both a house and its distant garage would mostly show the ground between them.
    """
    polygons = polygons.copy()
    multipart_rows = np.flatnonzero(shapely.get_num_geometries(polygons) > 1)
    hulls = shapely.convex_hull(polygons[multipart_rows])
    for row in multipart_rows[
        shapely.area(polygons[multipart_rows]) < _MIN_HULL_FRACTION * shapely.area(hulls)
    ]:
        polygons[row] = max(polygons[row].geoms, key=lambda part: part.area)
    return polygons
