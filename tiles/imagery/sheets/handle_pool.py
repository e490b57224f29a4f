"""Share a locked GDAL handle and its cache, so that a slow raster's blocks are decoded once.

A small mosaic keeps its handles open from alignment, which reads much of it, through chip
extraction. JPEG 2000 handles are shared at any size: the blocks are large, and those on a cell's
edge serve several cells. GDAL itself decodes a large window on all cores, so the lock costs no
throughput.
"""

import threading
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import numpy as np

from tiles.imagery.sheets.raster import JPEG_2000, RasterInfo
from tiles.imagery.sheets.reader import RasterReader
from tiles.imagery.sheets.stretch import Stretch
from tiles.imagery.source import CELL_SIDE

_MIN_SHARED_WINDOW_PIXELS = 2**21  # pixels
_MAX_POOLED_PIXELS = 2**27
_MAX_POOLED_RASTERS = 16


class _SharedReader(RasterReader):
    """A thread-safe reader that closes when its last reference is dropped."""

    def __init__(self, raster: RasterInfo, stretch: Stretch) -> None:
        super().__init__(raster, stretch)
        self._lock = threading.Lock()

    def read(self, box: np.ndarray, overview: int, shrink: int) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            return super().read(box, overview, shrink)

    def close(self) -> None:
        with self._lock:
            super().close()
            self._datasets.clear()


class HandlePool(dict[Hashable, _SharedReader]):
    """The readers that a mosaic keeps open. Unpickles as None, so other processes pool nothing."""

    def __reduce__(self) -> tuple[Callable[[], None], tuple]:
        return _return_none, ()


def _return_none() -> None:
    return None


def is_poolable(rasters: list[RasterInfo]) -> bool:
    """Return True if all `rasters` can stay open and cached in memory."""
    pixels = sum(raster.header.width * raster.header.height for raster in rasters)
    return len(rasters) <= _MAX_POOLED_RASTERS and pixels <= _MAX_POOLED_PIXELS


_active_readers: WeakValueDictionary[Hashable, _SharedReader] = WeakValueDictionary()


class PooledReader(RasterReader):
    def __init__(self, raster: RasterInfo, stretch: Stretch, pool: HandlePool | None) -> None:
        super().__init__(raster, stretch)
        self._handle_pool = None if raster.has_jpeg_tiles else pool  # JPEG tiles are fast
        self._active_reader: _SharedReader | None = None

    def read(self, box: np.ndarray, overview: int, shrink: int) -> tuple[np.ndarray, np.ndarray]:
        shared = self._get_shared_reader(box, overview)
        return shared.read(box, overview, shrink) if shared else super().read(box, overview, shrink)

    def _get_shared_reader(self, box: np.ndarray, overview: int) -> _SharedReader | None:
        reader_key, is_jpeg_2000 = (self.raster, self.stretch), self.raster.driver == JPEG_2000
        if self._handle_pool is not None:
            # One handle per cell lets the cells decode in parallel.
            centre = (box[:2] + box[2:]).clip(0) / 2
            cell = (
                ()
                if is_jpeg_2000
                else tuple(centre // self.raster.header.get_cell_shape(CELL_SIDE))
            )
            return self._handle_pool.setdefault((reader_key, cell), _SharedReader(*reader_key))
        if is_jpeg_2000 and np.prod(box[2:] - box[:2]) >= _MIN_SHARED_WINDOW_PIXELS * overview**2:
            self._active_reader = _active_readers.setdefault(reader_key, _SharedReader(*reader_key))
            return self._active_reader
        return None
