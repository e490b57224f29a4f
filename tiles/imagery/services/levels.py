"""One zoom level of a service: its tile grid and tile URLs."""

from dataclasses import dataclass, replace

import numpy as np

from tiles import ground
from tiles.imagery.source import Header

MERCATOR = "EPSG:3857"
EQUATOR_LENGTH = 2 * np.pi * 6_378_137  # metres
MAX_ZOOM = 25
_MARGIN_DEGREES = 1.0  # degrees


@dataclass(frozen=True)
class Level:
    zoom: int
    template: str  # with {x}, and {y} or {-y}; or {q}; or {west}, {south}, {east} and {north}
    crs: str
    origin: tuple[float, float]  # the upper left corner of tile 0, 0
    pixel_size: float  # in the CRS's units
    tile_size: tuple[int, int]  # width and height in pixels
    box: tuple[int, ...]  # coverage: left, top, right and bottom, in pixels from the origin

    def header(self, name: str) -> Header:
        left, top, right, bottom = self.box
        west, north = (
            self.origin[0] + left * self.pixel_size,
            self.origin[1] - top * self.pixel_size,
        )
        transform = self.pixel_size, 0, west, 0, -self.pixel_size, north
        size = right - left, bottom - top
        return Header(name, self.crs, transform, *size, self.tile_size, (), on_demand=True)

    def get_tile_url(self, column: int, row: int) -> str:
        width, height = (side * self.pixel_size for side in self.tile_size)
        west, north = self.origin[0] + column * width, self.origin[1] - row * height
        bits = reversed(range(self.zoom))
        substitutions = {
            "x": column,
            "y": row,
            "-y": 2**self.zoom - 1 - row,
            "q": "".join(str((column >> bit & 1) + 2 * (row >> bit & 1)) for bit in bits),
            "west": west,
            "south": north - height,
            "east": west + width,
            "north": north,
        }
        url = self.template
        for name, value in substitutions.items():
            url = url.replace(f"{{{name}}}", str(value))
        return url

    def find_tiles_under(self, boxes: np.ndarray) -> np.ndarray:
        """Return the unique columns and rows (n, 2) of the tiles under `boxes`, in box order.

        `boxes` are in header pixels.
        """
        corner, end = np.reshape(self.box, (2, 2))
        starts = np.maximum(np.floor(boxes[:, :2]) + corner, corner)
        stops = np.minimum(np.ceil(boxes[:, 2:]) + corner, end)
        inside = (starts < stops).all(axis=1)
        first, last = starts[inside] // self.tile_size, (stops[inside] - 1) // self.tile_size
        column_counts, row_counts = (last - first + 1).astype(int).T
        box_indices = np.repeat(np.arange(len(first)), column_counts * row_counts)
        offsets = np.arange(len(box_indices)) - np.searchsorted(box_indices, box_indices)
        tiles = first[box_indices] + np.column_stack(
            np.divmod(offsets, column_counts[box_indices])[::-1]
        )
        return tiles[np.sort(np.unique(tiles @ [1, 1j], return_index=True)[1])].astype(int)

    def compute_pixel_metres(self, lonlat: np.ndarray) -> float:
        point = ground.reproject(lonlat[None], ground.LONLAT, self.crs)
        return self.pixel_size * float(
            np.sqrt(abs(np.linalg.det(ground.linearise_crs(point, self.crs)[1][0])))
        )

    def clip_to_pixels(self, left: float, top: float, right: float, bottom: float) -> "Level":
        """Return the level clipped to these pixel bounds. The result may be empty."""
        starts = np.maximum(self.box[:2], np.floor([left, top]))
        stops = np.maximum(starts, np.minimum(self.box[2:], np.ceil([right, bottom])))
        return replace(self, box=tuple(np.hstack([starts, stops]).astype(int).tolist()))

    def clip_to_extent(self, extent: np.ndarray | None, lonlat: np.ndarray) -> "Level":
        """Return the level clipped to `extent` (2, 2) and to the vicinity of `lonlat`, in degrees.

        Clipping to the vicinity is needed because no CRS covers the whole world.
        """
        low, high = lonlat.min(axis=0) - _MARGIN_DEGREES, lonlat.max(axis=0) + _MARGIN_DEGREES
        if extent is not None:
            low, high = np.maximum(low, extent[0]), np.minimum(high, extent[1])
        mesh = np.stack(np.meshgrid(*np.linspace(low, high, 21).T), axis=-1).reshape(-1, 2)
        pixels = (ground.reproject(mesh, ground.LONLAT, self.crs) - self.origin) / self.pixel_size
        pixels = pixels[np.isfinite(pixels).all(axis=1)] * [1, -1]
        if (low >= high).any() or not len(pixels):
            return self.clip_to_pixels(0, 0, 0, 0)
        return self.clip_to_pixels(*pixels.min(axis=0), *pixels.max(axis=0))


def create_mercator_level(zoom: int, template: str, tile_size: int = 256) -> Level:
    """Return level `zoom` of the standard Web Mercator tile grid."""
    world_size = tile_size * 2**zoom
    origin = -EQUATOR_LENGTH / 2, EQUATOR_LENGTH / 2
    box = 0, 0, world_size, world_size
    return Level(
        zoom, template, MERCATOR, origin, EQUATOR_LENGTH / world_size, (tile_size, tile_size), box
    )


def get_metres_per_unit(crs: str) -> float:
    """Return the length of a unit of `crs`. As in OGC, a degree is measured at the equator."""
    parsed = ground.parse_crs(crs)
    return (
        EQUATOR_LENGTH / 360 if parsed.is_geographic else parsed.axis_info[0].unit_conversion_factor
    )


def is_north_first(crs: str) -> bool:
    return ground.parse_crs(crs).axis_info[0].direction == "north"
