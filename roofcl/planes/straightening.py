"""Regularisation of creases, with minimal displacement and in agreement with image edges.

Creases are constrained to run along the roof's axes and diagonals, and into the footprint's
corners. Each constraint is a row of one sparse least-squares system for all roofs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.linalg import spsolve

from roofcl.planes.edges import find_nearest_edges
from roofcl.planes.slopes import Slopes, wrap_angles
from roofcl.planes.walls import Walls, find_group_minima

_EDGE_SEARCH_RADIUS, _CORNER_SNAP_RADIUS, _LONG_CREASE_LENGTH = 2, 3.2, 8  # pixels
_MIN_CORNER_ANGLE = np.radians(25)
_MAX_SNAP_ANGLE = np.radians(17)  # a long crease that is farther from every axis keeps its angle
# Constraint weights for an axis, a diagonal, a strong edge and a wall. The initial position has 1.
_AXIS_WEIGHT, _DIAGONAL_WEIGHT, _EDGE_WEIGHT, _WALL_WEIGHT = 30.0, 1.5, 3.0, 300.0
_OVERSHOOT = 0.6  # metres past the wall, to guarantee an intersection


@dataclass(frozen=True)
class CreaseGraph:
    """Creases between junctions. Points are complex numbers, as in `Walls`."""

    positions: np.ndarray  # of each junction
    roof_indices: np.ndarray  # of each junction
    pixel_sizes: np.ndarray  # metres per pixel at each junction
    wall_junctions: np.ndarray  # indices of the junctions on a wall
    endpoints: np.ndarray  # (2, k): the junction indices of each crease


class _Constraint(NamedTuple):
    """Constrains each junction to a line, weighted by the length of that line's normal."""

    junctions: np.ndarray
    normals: np.ndarray
    points: np.ndarray  # a point on each line

    def to_matrix(self, junction_count: int) -> sparse.csr_array:
        """Return the constraint matrix, whose columns are the junctions' x and y, interleaved."""
        columns = (2 * self.junctions[:, None] + [0, 1]).ravel()
        starts = 2 * np.arange(len(self.junctions) + 1)
        return sparse.csr_array(
            (self.normals.view(float), columns, starts), (len(starts) - 1, 2 * junction_count)
        )


def straighten_creases(graph: CreaseGraph, slopes: Slopes, walls: Walls) -> np.ndarray:
    """Return a regularised LineString for each crease of `graph`."""
    positions, endpoints, wall_junctions = graph.positions, graph.endpoints, graph.wall_junctions
    vectors, roof_indices, pixel_sizes = (
        positions[endpoints[1]] - positions[endpoints[0]],
        graph.roof_indices[endpoints[0]],
        graph.pixel_sizes[endpoints[0]],
    )
    relative_angles = np.angle(vectors) - slopes.axis_angles[roof_indices]
    is_diagonal, deviations = (
        abs(wrap_angles(relative_angles, np.pi / 2)) > np.pi / 8,
        wrap_angles(relative_angles, np.pi / 4),
    )
    is_constrained = (abs(deviations) <= _MAX_SNAP_ANGLE) | (
        abs(vectors) <= _LONG_CREASE_LENGTH * pixel_sizes
    )
    crease_normals = 1j * np.exp(1j * (np.angle(vectors) - deviations * is_constrained))

    midpoints = positions[endpoints].mean(axis=0)
    offsets, edge_strengths = find_nearest_edges(
        slopes.chips,
        roof_indices,
        midpoints,
        -1j * crease_normals * abs(vectors),
        _EDGE_SEARCH_RADIUS * pixel_sizes,
    )
    edge_normals = (
        _EDGE_WEIGHT
        * crease_normals
        * edge_strengths
        * np.sqrt(np.minimum(abs(vectors) / pixel_sizes / _LONG_CREASE_LENGTH, 2))
    )
    wall_indices, corner_indices = _find_anchors(
        graph, walls, np.isin(wall_junctions, endpoints[:, is_diagonal])
    )
    is_pinned, wall_normals = (
        corner_indices >= 0,
        _WALL_WEIGHT * walls.outward_normals[wall_indices],
    )
    anchors = walls.starts[np.where(is_pinned, corner_indices, wall_indices)]
    constraints = [
        *(
            _Constraint(endpoint, edge_normals, midpoints + crease_normals * offsets)
            for endpoint in endpoints
        ),
        _Constraint(wall_junctions, wall_normals, anchors),
        _Constraint(wall_junctions, 1j * wall_normals * is_pinned, anchors),
    ]
    direction_normals = (
        crease_normals * np.where(is_diagonal, _DIAGONAL_WEIGHT, _AXIS_WEIGHT) * is_constrained
    )
    start_matrix, end_matrix = (
        _Constraint(endpoint, direction_normals, midpoints).to_matrix(len(positions))
        for endpoint in endpoints
    )
    solution = _solve_constraints(positions, constraints, start_matrix - end_matrix)
    solution[wall_junctions[is_pinned]] = anchors[is_pinned]

    lines = solution[endpoints.T]
    extensions = lines - lines[:, ::-1]
    lines += (
        _OVERSHOOT
        * extensions
        / (abs(extensions) + 1e-9)
        * np.isin(endpoints.T, wall_junctions[~is_pinned])
    )
    return shapely.linestrings(lines.real, lines.imag)


def _find_anchors(
    graph: CreaseGraph, walls: Walls, has_diagonal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest wall of each wall junction, and the corner it snaps to, or -1.

    A corner is the index of the wall that starts there. A hip snaps to any corner; a crease along
    an axis snaps only to a concave one.
    """
    wall_junctions = graph.wall_junctions
    junction_indices, candidates = walls.pair_with_items(graph.roof_indices[wall_junctions])
    positions, corner_angles = (
        graph.positions[wall_junctions[junction_indices]],
        walls.corner_angles[candidates],
    )
    wall_indices = candidates[
        find_group_minima(junction_indices, walls.compute_distances(positions, candidates))
    ]
    is_eligible = (corner_angles < -_MIN_CORNER_ANGLE) | (
        (corner_angles > _MIN_CORNER_ANGLE) & has_diagonal[junction_indices]
    )
    distances = np.where(is_eligible, abs(positions - walls.starts[candidates]), np.inf)
    nearest = find_group_minima(junction_indices, distances)
    return wall_indices, np.where(
        distances[nearest] < _CORNER_SNAP_RADIUS * graph.pixel_sizes[wall_junctions],
        candidates[nearest],
        -1,
    )


def _solve_constraints(
    positions: np.ndarray, constraints: list[_Constraint], homogeneous_rows: sparse.csr_array
) -> np.ndarray:
    system = sparse.vstack(
        [*(constraint.to_matrix(len(positions)) for constraint in constraints), homogeneous_rows]
    )
    targets = [(constraint.points * constraint.normals.conj()).real for constraint in constraints]
    targets.append(np.zeros(homogeneous_rows.shape[0]))
    normal_matrix = system.T @ system + sparse.eye_array(2 * len(positions))
    return spsolve(
        normal_matrix.tocsc(), system.T @ np.concatenate(targets) + positions.view(float)
    ).view(complex)
