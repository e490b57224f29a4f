"""The interface that chip extraction requires of imagery: header, pixels and fingerprint."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import cv2
import numpy as np

from tiles import ground

CELL_SIDE = 4096  # pixels; large, since blocks on a cell's edge are decoded twice


@dataclass(frozen=True)
class Header:
    """The georeferencing and block layout of a pixel grid."""

    name: str  # for display, so without a URL's password and query
    crs: str  # empty if the source declares none
    transform: tuple[float, ...]  # the six affine terms from pixels to the CRS
    width: int
    height: int
    block: tuple[int, int]  # width and height
    overviews: tuple[int, ...]
    on_demand: bool = field(default=False, repr=False)  # each block costs a request

    @cached_property
    def to_pixels(self) -> np.ndarray:
        return cv2.invertAffineTransform(np.reshape(self.transform, (2, 3)))

    @cached_property
    def corners(self) -> np.ndarray:
        """The corners (4, 2) in the CRS. A bounding box would overstate a rotated grid."""
        pixels = [(0, 0, 1), (self.width, 0, 1), (self.width, self.height, 1), (0, self.height, 1)]
        return np.array(pixels) @ np.reshape(self.transform, (2, 3)).T

    @cached_property
    def pixel_metres(self) -> float:
        """The pixel size in metres at the centre of the grid."""
        to_metres = ground.linearise_crs(self.corners.mean(axis=0)[None], self.crs)[1][0]
        return float(
            np.sqrt(abs(np.linalg.det(to_metres @ np.reshape(self.transform, (2, 3))[:, :2])))
        )

    def get_cell_shape(self, side: int) -> tuple[int, int]:
        """Return the width and height in pixels of a cell of about `side` squared pixels.

        A striped file decodes whole rows, so its cells are wide.
        """
        width = max(side, min(self.block[0], 8 * side))
        return width, side**2 // width


class Reader(Protocol):
    """A pixel reader for use by one thread."""

    def read(self, box: np.ndarray, overview: int, shrink: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels around `box`, and the affine matrix from header pixels to them.

        Pixels are 8-bit RGBA, 0 in all four channels where missing. They are read from the overview
        with factor `overview` (1 is full resolution), then downsampled by `shrink`. Raises
        `UnreadableError` on failure.
        """


class Source(Protocol):
    """A source of imagery. Must be picklable, for other processes and machines."""

    @property
    def header(self) -> Header: ...

    def open(self, boxes: np.ndarray) -> AbstractContextManager[Reader]:
        """Return a reader for `boxes` (n, 4).

        If the source is on demand, pixels outside `boxes` may read as missing.
        """

    def without_fill_detection(self) -> "Source":
        """Return a copy without fill detection: only declared nodata is missing."""

    def get_fingerprint(self) -> bytes:
        """Return bytes that identify the imagery regardless of its location and name."""

    def compute_version(self) -> str:
        """Return a cache key that changes whenever the pixels may have changed."""

    def list_files(self) -> list[str]:
        """Return the input files, which must never be overwritten."""


def group_by_crs(headers: Sequence[Header]) -> dict[str, list[int]]:
    """Return the indices of `headers`, grouped by CRS."""
    groups = defaultdict(list)
    for index, header in enumerate(headers):
        groups[header.crs].append(index)
    return groups
