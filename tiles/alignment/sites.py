"""Select measurement sites: groups of neighbours, which are more robust than single buildings."""

import numpy as np

SITE_SIZE = 12


def select_sites(positions: np.ndarray, site_count: int) -> list[np.ndarray]:
    """Return `site_count` groups of neighbouring indices, distributed like `positions` (n, 3).

    The selection does not depend on the order of `positions`.
    """
    sites = []
    for group in partition_positions(positions, np.arange(len(positions)), site_count):
        group_positions = positions[group]
        centre = group_positions[
            _compute_distances(group_positions, np.median(group_positions, axis=0)).argmin()
        ]
        sites.append(group[np.argsort(_compute_distances(group_positions, centre))[:SITE_SIZE]])
    return sites


def partition_positions(positions: np.ndarray, rows: np.ndarray, count: int) -> list[np.ndarray]:
    """Split `rows` into `count` compact groups of equal size, bisecting along the longest axis."""
    if count == 1:
        return [rows]
    group_positions = positions[rows]
    middle = len(rows) * (count // 2) // count
    rows = rows[
        np.argpartition(group_positions[:, np.ptp(group_positions, axis=0).argmax()], middle)
    ]
    first_groups = partition_positions(positions, rows[:middle], count // 2)
    return first_groups + partition_positions(positions, rows[middle:], count - count // 2)


def _compute_distances(positions: np.ndarray, point: np.ndarray) -> np.ndarray:
    return np.linalg.norm(positions - point, axis=1)
