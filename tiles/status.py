"""Per-building status: whether it has a chip, or the reason why not."""

from enum import IntEnum

import numpy as np


class Status(IntEnum):
    """Serialised by integer value: append new members at the end."""

    ok = 0
    partial = 1
    outside_imagery = 2
    no_data = 3
    too_small = 4
    no_geometry = 5
    unreadable = 6


def has_chip(statuses: np.ndarray) -> np.ndarray:
    return statuses <= Status.partial


def get_status_names(statuses: np.ndarray) -> np.ndarray:
    return np.array([status.name for status in Status], object)[statuses]


def count_statuses(statuses: np.ndarray) -> dict[str, int]:
    """Return the number of buildings with each status that occurs in `statuses`."""
    return {
        Status(code).name: int(building_count)
        for code, building_count in enumerate(np.bincount(statuses))
        if building_count
    }
