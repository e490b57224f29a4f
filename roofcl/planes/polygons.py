"""Partition of footprints along their creases into planes, with no gap or overlap."""

from dataclasses import dataclass

import numpy as np
import shapely

from footprints.planes import PlaneRows
from roofcl.planes.creases import find_creases
from roofcl.planes.fitting import estimate_fine_shifts
from roofcl.planes.regions import FLAT_DIRECTION, find_regions
from roofcl.planes.slopes import FineSlopes, Slopes, to_azimuths, wrap_angles
from roofcl.planes.walls import Walls, find_group_minima, get_complex_points
from roofcl.shapes import NO_ROOF
from tiles.framing import invert_affine, to_unit_square, translate_frames
from tiles.outlines import Outlines, transform_geometries

_SIMPLIFY_TOLERANCE = 0.005  # metres; a point this near the line between its neighbours is removed
_MAX_SLIVER_AREA = 0.75  # square metres
_MIN_EAVES_LENGTH, _MAX_EAVES_DEVIATION = (
    2.5,
    np.radians(30),
)  # of a wall that a plane may slope towards


@dataclass(frozen=True)
class Planes:
    polygons: np.ndarray
    building_indices: np.ndarray  # in ascending order
    azimuths: np.ndarray  # downslope; NaN for a flat plane
    solar_fractions: np.ndarray  # the fraction under panels; NaN if the model does not detect them
    shifts: np.ndarray  # (n, 2): metres by which each footprint was shifted onto its roof


def compute_plane_rows(
    slopes: Slopes, outlines: Outlines, shifts: np.ndarray, crs: str, align: bool
) -> tuple[PlaneRows, np.ndarray]:
    """Return the planes in `crs`, aligned with the imagery, and the total shifts applied."""
    to_ground = translate_frames(
        invert_affine(outlines.compute_transforms_to(outlines.crs)), shifts
    )
    planes = find_planes(slopes, transform_geometries(outlines.polygons, to_ground), align)
    to_map = outlines.compute_transforms_to(crs)[planes.building_indices]
    polygons = transform_geometries(planes.polygons, to_map)
    is_invalid = ~shapely.is_valid(polygons)  # rounding in the map's CRS may collapse thin parts
    polygons[is_invalid] = shapely.make_valid(
        polygons[is_invalid], method="structure", keep_collapsed=False
    )
    polygons, rows = shapely.get_parts(polygons, return_index=True)
    areas = shapely.area(polygons) / abs(np.linalg.det(to_map[rows, :, :2]))
    solar_areas = (areas * planes.solar_fractions[rows]).round(2)
    plane_rows = PlaneRows.from_polygons(
        polygons, planes.building_indices[rows], planes.azimuths[rows], areas.round(2), solar_areas
    )
    return plane_rows, shifts + planes.shifts


def find_planes(coarse: Slopes, footprints: np.ndarray, align: bool = False) -> Planes:
    """Return the planes of `footprints`. Both are in the ground coordinates of the chip frames."""
    footprints = shapely.simplify(footprints, _SIMPLIFY_TOLERANCE)
    shifts = np.zeros((len(footprints), 2))
    if align:
        shifts = estimate_fine_shifts(coarse, Walls.from_footprints(footprints))
        footprints = transform_geometries(footprints, translate_frames(np.eye(2, 3), shifts))
    slopes, walls = FineSlopes.from_coarse(coarse, shifts), Walls.from_footprints(footprints)
    regions = find_regions(slopes, walls)
    frames = slopes.chips.frames.astype(float)
    faces, building_indices = _polygonise_faces(
        footprints, *find_creases(slopes, regions.indices, footprints, walls)
    )
    interior_points = shapely.point_on_surface(faces)
    is_roof = shapely.intersects(footprints[building_indices], interior_points) & (
        slopes.shapes[building_indices] != NO_ROOF
    )
    faces, building_indices, interior_points = (
        faces[is_roof],
        building_indices[is_roof],
        interior_points[is_roof],
    )

    grid_size = regions.indices.shape[-1]
    x, y = (
        (
            grid_size
            * to_unit_square(frames, shapely.get_coordinates(interior_points), building_indices)
        )
        .astype(int)
        .clip(0, grid_size - 1)
        .T
    )
    faces, building_indices, region_indices = _merge_faces(
        faces, building_indices, regions.indices[building_indices, y, x]
    )
    directions = regions.directions[region_indices]
    angles = _snap_angles_to_eaves(
        slopes.axis_angles[building_indices] + directions * np.pi / 4,
        faces,
        building_indices,
        walls,
        slopes.axis_angles,
    )
    solar_fractions = _compute_solar_fractions(slopes, regions.indices)[region_indices]
    return Planes(
        faces,
        building_indices,
        np.where(directions == FLAT_DIRECTION, np.nan, to_azimuths(angles)),
        solar_fractions,
        shifts,
    )


def _compute_solar_fractions(slopes: Slopes, region_indices: np.ndarray) -> np.ndarray:
    """Return the fraction under panels of each region in `region_indices` (n, h, w)."""
    region_count = region_indices.max() + 1
    if slopes.panels is None:
        return np.full(region_count, np.nan)
    indices = region_indices[slopes.footprint_mask]
    totals = np.bincount(indices, slopes.panels[slopes.footprint_mask], region_count)
    return totals / np.bincount(indices, minlength=region_count).clip(1)


def _polygonise_faces(
    footprints: np.ndarray, creases: np.ndarray, crease_buildings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the faces that walls and creases enclose, courtyards too, and their roof indices."""
    building_indices = np.append(np.arange(len(footprints)), crease_buildings)
    lines, order = (
        np.append(shapely.boundary(footprints), creases),
        np.argsort(building_indices, kind="stable"),
    )
    networks = shapely.node(
        shapely.geometrycollections(lines[order], indices=building_indices[order])
    )
    return shapely.get_parts(shapely.polygonize(networks[:, None]), return_index=True)


def _merge_faces(
    faces: np.ndarray, building_indices: np.ndarray, region_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the faces of each region. A sliver joins the face with the longest shared edge."""
    region_indices, areas = region_indices.copy(), shapely.area(faces)
    for sliver in np.flatnonzero(areas < _MAX_SLIVER_AREA)[
        np.argsort(-areas[areas < _MAX_SLIVER_AREA])
    ]:
        larger_faces = np.flatnonzero(
            (building_indices == building_indices[sliver]) & (areas > areas[sliver])
        )
        if (
            shared_lengths := shapely.length(
                shapely.intersection(faces[sliver], faces[larger_faces])
            )
        ).any():
            region_indices[sliver] = region_indices[larger_faces[shared_lengths.argmax()]]
    unique_regions, first_indices, counts = np.unique(
        region_indices, return_index=True, return_counts=True
    )
    merged = faces[first_indices]
    for index in np.flatnonzero(counts > 1):
        merged[index] = shapely.union_all(faces[region_indices == unique_regions[index]])
    parts, part_indices = shapely.get_parts(merged, return_index=True)
    return parts, building_indices[first_indices][part_indices], unique_regions[part_indices]


def _snap_angles_to_eaves(
    angles: np.ndarray,
    faces: np.ndarray,
    building_indices: np.ndarray,
    walls: Walls,
    axis_angles: np.ndarray,
) -> np.ndarray:
    """Return `angles`, each snapped to the outward normal of its face's nearest matching wall.

    A wing may be at any angle to the main roof, and its planes slope towards its own walls. A
    footprint with no wall orthogonal to the roof's axis is only a bounding box, so its angles are
    unchanged.
    """
    normal_angles, is_long = (
        np.angle(walls.outward_normals),
        abs(walls.ends - walls.starts) > _MIN_EAVES_LENGTH,
    )
    is_orthogonal = abs(
        wrap_angles(normal_angles - axis_angles[walls.building_indices], np.pi / 2)
    ) < np.radians(2)
    is_eaves = is_long & np.isin(walls.building_indices, walls.building_indices[is_orthogonal])
    face_indices, candidates = walls.pair_with_items(building_indices)
    is_match = is_eaves[candidates] & (
        abs(wrap_angles(normal_angles[candidates] - angles[face_indices], 2 * np.pi))
        < _MAX_EAVES_DEVIATION
    )
    face_indices, candidates = face_indices[is_match], candidates[is_match]
    centres, _ = get_complex_points(shapely.centroid(faces))
    nearest = find_group_minima(
        face_indices, walls.compute_distances(centres[face_indices], candidates)
    )
    angles = angles.copy()
    angles[face_indices[nearest]] = normal_angles[candidates[nearest]]
    return angles
