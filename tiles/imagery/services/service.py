"""One zoom level of a tile service as an imagery source."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache

import cv2
import numpy as np

from tiles import framing
from tiles.errors import UnreadableError
from tiles.imagery.fill import clear_tile_fill
from tiles.imagery.services.decode import decode_tile
from tiles.imagery.services.levels import Level
from tiles.imagery.services.tile_cache import TileCache
from tiles.imagery.source import Header
from tiles.outlines import MAX_FOOTPRINT_LENGTH, Outlines

_PADDING = 1  # pixels around a box, for interpolation
_SAMPLE_SIZE = 5000
_MAX_CACHED_PIXELS = 2**25  # of decoded tiles


@dataclass(frozen=True)
class Service:
    level: Level
    pixel_metres: float
    downloads: TileCache
    identity: str
    edition: str  # a digest of sampled tiles
    placeholders: frozenset[bytes]  # images that the service returns for a missing tile
    shows_fill: bool = False

    @cached_property
    def header(self) -> Header:
        return self.level.header(self.downloads.name)

    @cached_property
    def _tile(self) -> Callable[[int, int], np.ndarray | None]:
        """An LRU-cached decoder: alignment, extraction and per-roof search read the same tiles."""
        return lru_cache(_MAX_CACHED_PIXELS // int(np.prod(self.level.tile_size)))(self._load_tile)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def release(self) -> None:
        vars(self).pop("_tile", None)

    def open(self, boxes: np.ndarray) -> nullcontext["Service"]:
        """Start prefetching the tiles under `boxes`. Threads may share the returned reader."""
        self.downloads.prefetch(self.get_tile_urls(self._find_tiles_under(boxes)))
        return nullcontext(self)

    def without_fill_detection(self) -> "Service":
        return replace(self, shows_fill=True)

    def get_tile_urls(self, tiles: np.ndarray) -> list[str]:
        return [self.level.get_tile_url(*tile) for tile in tiles.tolist()]

    def count_uncached(self, tiles: np.ndarray) -> int:
        """Return how many of `tiles` are not cached; an estimate from `_SAMPLE_SIZE` tiles up."""
        step = len(tiles) // _SAMPLE_SIZE + 1
        return min(
            len(tiles),
            step * sum(map(self.downloads.is_uncached, self.get_tile_urls(tiles[::step]))),
        )

    def find_tiles_near(self, outlines: Outlines, metres: float) -> np.ndarray:
        """Return the columns and rows (n, 2) of the tiles within `metres` of `outlines`."""
        usable = outlines[np.flatnonzero(outlines.extents.max(axis=1) <= MAX_FOOTPRINT_LENGTH)]
        frames = np.zeros((len(usable), 2, 3))
        frames[:, [0, 1], [0, 1]] = usable.extents + 2 * metres
        frames[:, :, 2] = usable.boxes[:, :2] - metres
        map_frames = framing.compose_affine(usable.compute_transforms_to(self.level.crs), frames)
        return self._find_tiles_under(
            framing.compute_bounds(framing.compose_affine(self.header.to_pixels, map_frames))
        )

    def get_fingerprint(self) -> bytes:
        return self.identity.encode()

    def compute_version(self) -> str:
        level = self.level
        metadata = (
            self.identity,
            self.edition,
            level.zoom,
            level.crs,
            level.pixel_size,
            level.tile_size,
        )
        return hashlib.sha256(repr(metadata).encode()).hexdigest()

    def list_files(self) -> list[str]:
        return []

    def read(self, box: np.ndarray, overview: int, shrink: int) -> tuple[np.ndarray, np.ndarray]:
        corner = np.array(self.level.box[:2])
        start = (np.floor(box[:2]).astype(int) - _PADDING) // shrink * shrink
        size = -((start - np.ceil(box[2:]).astype(int) - _PADDING) // shrink)
        pixels = np.zeros((size[1] * shrink, size[0] * shrink, 4), np.uint8)
        for tile_index in self._find_tiles_under(box[None]).tolist():
            if (tile := self._tile(*tile_index)) is not None:
                left, top = (
                    np.multiply(tile_index, self.level.tile_size) - corner - start
                ).tolist()
                target = pixels[max(0, top) : top + len(tile), max(0, left) : left + tile.shape[1]]
                target[:] = tile[max(0, -top) :, max(0, -left) :][: len(target), : target.shape[1]]
        if shrink > 1:
            pixels = cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA)
        return pixels, np.column_stack([np.eye(2), -start]) / shrink

    def _find_tiles_under(self, boxes: np.ndarray) -> np.ndarray:
        return self.level.find_tiles_under(boxes + _PADDING * np.array([-1, -1, 1, 1]))

    def _load_tile(self, column: int, row: int) -> np.ndarray | None:
        url, tile_cache = self.level.get_tile_url(column, row), self.downloads
        content = tile_cache.read(url)
        if not content or content in self.placeholders:
            return None
        try:
            pixels = decode_tile(content)
        except ValueError:
            tile_cache.discard(url)
            raise UnreadableError(tile_cache.name, "has a corrupt tile.") from None
        if pixels.shape[1::-1] != self.level.tile_size:
            pixels = cv2.resize(pixels, self.level.tile_size, interpolation=cv2.INTER_AREA)
        if not self.shows_fill:
            clear_tile_fill(pixels, self.pixel_metres)
        return pixels
