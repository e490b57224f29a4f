"""Decode a JPEG-compressed GeoTIFF's tiles directly to RGBA with libjpeg-turbo.

Most orthophotos use this format, and decoding dominates chip extraction. The JPEG library in
rasterio's wheels takes twice as long.
"""

from functools import lru_cache, partial
from itertools import product

import numpy as np
import simplejpeg
from rasterio.io import DatasetReader
from rasterio.windows import Window

_MAX_CACHED_TILES = 24  # a cell's small windows are read row by row, and neighbours share tiles


def has_jpeg_tiles(dataset: DatasetReader) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    return (
        (dataset.driver, dataset.dtypes) == ("GTiff", ("uint8",) * 3)
        and (structure.get("COMPRESSION"), structure.get("INTERLEAVE")) == ("YCbCr JPEG", "PIXEL")
        and dataset.block_shapes[0][0] > 1  # GDAL reports one huge strip as single rows
    )


class JpegTiles:
    """A reader for a local file's full-resolution tiles; overviews are not supported."""

    def __init__(self, dataset: DatasetReader) -> None:
        self.height, self.width = dataset.block_shapes[0]
        self._decode = partial(_decode_tile, dataset)
        self._decode_cached = lru_cache(_MAX_CACHED_TILES)(self._decode)

    def can_downsample(self, shrink: int) -> bool:
        """Return True if the decoder can downsample by `shrink` (2, 4 or 8), which is faster."""
        return shrink in (2, 4, 8) and not (self.width % shrink or self.height % shrink)

    def read(self, window: Window, shrink: int = 1) -> np.ndarray | None:
        """Return RGBA pixels, or None if a tile is sparse or corrupt; GDAL can tell which."""
        height, width = self.height // shrink, self.width // shrink
        (top, bottom), (left, right) = (
            (start // shrink, -(-stop // shrink)) for start, stop in window.toranges()
        )
        ys, xs = range(top - top % height, bottom, height), range(left - left % width, right, width)
        get_tile = self._decode_cached if len(ys) * len(xs) <= _MAX_CACHED_TILES else self._decode
        pixels = np.empty((bottom - top, right - left, 4), np.uint8)
        for y, x in product(ys, xs):
            target_slice = np.s_[
                max(0, y - top) : y + height - top, max(0, x - left) : x + width - left
            ]
            source_slice = np.s_[max(0, top - y) : bottom - y, max(0, left - x) : right - x]
            try:
                pixels[target_slice] = get_tile(x // width, y // height, shrink)[source_slice]
            except ValueError:
                return None
        return pixels


def _decode_tile(dataset: DatasetReader, column: int, row: int, shrink: int) -> np.ndarray:
    def read_tag(name: str) -> str:
        return dataset.get_tag_item(name, "TIFF", bidx=1) or ""

    offset, size = (
        int(read_tag(f"BLOCK_{field}_{column}_{row}") or 0) for field in ("OFFSET", "SIZE")
    )
    with open(dataset.name, "rb") as file:
        file.seek(offset)
        stream = file.read(size)
    # A tile's stream omits the shared JPEG tables. Insert them after its start marker.
    tables = bytes.fromhex(read_tag("JPEGTABLES"))[2:-2]
    height, width = (side // shrink for side in dataset.block_shapes[0])
    buffer = np.empty((height, width, 4), np.uint8)
    jpeg = stream[:2] + tables + stream[2:]
    return simplejpeg.decode_jpeg(jpeg, "RGBA", min_width=width, buffer=buffer)
