"""A local or remote raster file as an imagery source."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from tiles.errors import UnreadableError
from tiles.imagery import remote
from tiles.imagery.paths import get_raster_signature, is_url, split_subpath
from tiles.imagery.sheets.handle_pool import HandlePool, PooledReader
from tiles.imagery.sheets.raster import RasterInfo
from tiles.imagery.sheets.reader import RasterReader
from tiles.imagery.sheets.stretch import Stretch
from tiles.imagery.source import Header

_SIDECAR_SUFFIXES = (".ovr", ".msk")  # the content of other sidecar files is in the header


@dataclass(frozen=True)
class RasterFile:
    raster: RasterInfo
    stretch: Stretch
    handle_pool: HandlePool | None = field(default=None, compare=False)
    shows_fill: bool = False

    @property
    def header(self) -> Header:
        return self.raster.header

    def open(self, boxes: np.ndarray) -> RasterReader:
        if self.shows_fill:
            return RasterReader(self.raster, self.stretch, shows_fill=True)
        return PooledReader(self.raster, self.stretch, self.handle_pool)

    def without_fill_detection(self) -> "RasterFile":
        return replace(self, shows_fill=True)

    def get_fingerprint(self) -> bytes:
        return self.raster.fingerprint

    def compute_version(self) -> str:
        """Return a cache key for the pixels.

        It includes the fingerprint, to detect a replacement with the same size and mtime.
        """
        urls = list(filter(is_url, self.list_files()))
        with ThreadPoolExecutor(remote.MAX_CONNECTIONS) as pool:
            remote_signatures = list(pool.map(_fetch_remote_signature, urls))
        signatures = [
            get_raster_signature(file + suffix)
            for file in self.list_files()
            for suffix in ("", *_SIDECAR_SUFFIXES)
        ]
        read_settings = self.header, self.raster.bands, self.stretch
        metadata = ascii((read_settings, signatures, remote_signatures)).encode()
        return hashlib.sha256(self.raster.fingerprint + metadata).hexdigest()

    def list_files(self) -> list[str]:
        return [
            split_subpath(self.raster.location)[0],
            *(member.location for member in self.raster.members),
        ]


def _fetch_remote_signature(url: str) -> str | None:
    try:
        return remote.fetch_signature(url)
    except UnreadableError:  # as for a missing file, extraction reports the affected buildings
        return None
