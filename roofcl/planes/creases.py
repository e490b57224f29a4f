"""Tracing of the ridges, hips and valleys between a roof's regions, on the slope grid."""

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from roofcl.planes.slopes import Slopes
from roofcl.planes.straightening import CreaseGraph, straighten_creases
from roofcl.planes.walls import Walls, get_complex_points
from tiles.framing import invert_affine
from tiles.outlines import transform_geometries

# Simplification tolerances in pixels: for roofs with hips, and for all others
_HIP_TOLERANCE, _GABLE_TOLERANCE = 1.45, 2.8
_MIN_CREASE_LENGTH = 1.8  # pixels; closer junctions are merged


def find_creases(
    slopes: Slopes, region_indices: np.ndarray, footprints: np.ndarray, walls: Walls
) -> tuple[np.ndarray, np.ndarray]:
    """Return the creases of `region_indices` (n, h, w) as ground lines, and their roof indices."""
    frames = slopes.chips.frames / [region_indices.shape[2], region_indices.shape[1], 1]
    polylines, roof_indices = _trace_boundaries(
        region_indices, transform_geometries(footprints, invert_affine(frames))
    )
    if not len(polylines):
        return polylines, roof_indices
    tolerances = np.where(slopes.has_hips, _HIP_TOLERANCE, _GABLE_TOLERANCE)[roof_indices]
    points, polyline_indices = get_complex_points(
        shapely.simplify(polylines, tolerances, preserve_topology=False)
    )
    roof_indices, start_indices = (
        roof_indices[polyline_indices],
        np.flatnonzero(polyline_indices[:-1] == polyline_indices[1:]),
    )
    junctions = _label_junctions(points, roof_indices, start_indices)
    x_axis, y_axis, origin = (frames[:, 0] + 1j * frames[:, 1])[roof_indices].T
    points = origin + points.real * x_axis + points.imag * y_axis

    positions = (
        np.bincount(junctions, points.real) + 1j * np.bincount(junctions, points.imag)
    ) / np.bincount(junctions)
    _, first_points = np.unique(junctions, return_index=True)
    boundaries = shapely.boundary(footprints)[roof_indices]
    wall_junctions = np.unique(
        junctions[shapely.dwithin(boundaries, shapely.points(points.real, points.imag), 1e-4)]
    )
    endpoints = np.stack([junctions[start_indices], junctions[start_indices + 1]])
    endpoints = endpoints[:, endpoints[0] != endpoints[1]]
    graph = CreaseGraph(
        positions,
        roof_indices[first_points],
        np.sqrt(abs(x_axis * y_axis))[first_points],
        wall_junctions,
        endpoints,
    )
    return straighten_creases(graph, slopes, walls), graph.roof_indices[endpoints[0]]


def _trace_boundaries(
    region_indices: np.ndarray, footprints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the polylines between junctions, clipped to `footprints`, and their roof indices."""
    run_roofs, vertical = _find_boundary_runs(region_indices.swapaxes(1, 2))
    horizontal_roofs, horizontal = _find_boundary_runs(region_indices)
    run_roofs, runs = (
        np.append(run_roofs, horizontal_roofs),
        np.concatenate([vertical[..., ::-1], horizontal]),
    )
    order = np.argsort(run_roofs, kind="stable")
    networks = np.full(len(region_indices), None)
    if len(runs):
        shapely.multilinestrings(
            shapely.linestrings(runs[order]), indices=run_roofs[order], out=networks
        )
    clipped = shapely.intersection(shapely.line_merge(networks), footprints)
    polylines, roof_indices = shapely.get_parts(clipped, return_index=True)
    is_line = shapely.length(polylines) > 0
    return polylines[is_line], roof_indices[is_line]


def _find_boundary_runs(region_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return roof indices, and the horizontal segments (k, 2, 2) that separate two regions."""
    above, below = region_indices[:, :-1], region_indices[:, 1:]
    continues = (above[..., 1:] == above[..., :-1]) & (below[..., 1:] == below[..., :-1])
    starts, stops = above != below, above != below
    starts[..., 1:] &= ~continues
    stops[..., :-1] &= ~continues
    roof_indices, y, left = starts.nonzero()
    return roof_indices, np.stack([left, y + 1, stops.nonzero()[2] + 1, y + 1], 1).reshape(-1, 2, 2)


def _label_junctions(
    points: np.ndarray, roof_indices: np.ndarray, start_indices: np.ndarray
) -> np.ndarray:
    """Return each point's junction index. Coincident points and ends of short creases share one."""
    _, unique_indices = np.unique(points + 1000 * roof_indices, return_inverse=True)
    short_starts = start_indices[
        abs(points[start_indices + 1] - points[start_indices]) < _MIN_CREASE_LENGTH
    ]
    adjacency = sparse.coo_array(
        (
            np.ones(len(short_starts)),
            (unique_indices[short_starts], unique_indices[short_starts + 1]),
        ),
        [unique_indices.max() + 1] * 2,
    )
    return connected_components(adjacency, directed=False)[1][unique_indices]
