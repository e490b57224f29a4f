"""Open a service at a suitable zoom level, selected by probing tiles under the buildings."""

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from tiles import ground
from tiles.errors import TilesError, UnreadableError, make_zoom_error
from tiles.imagery.paths import TEMPLATE, get_display_name, get_raster_signature, is_url
from tiles.imagery.remote import ServerError
from tiles.imagery.services.capabilities import ServiceUrl
from tiles.imagery.services.decode import decode_tile
from tiles.imagery.services.levels import Level
from tiles.imagery.services.service import Service
from tiles.imagery.services.tile_cache import TileCache, get_url_cache_key
from tiles.imagery.services.wms import parse_wms_levels
from tiles.imagery.services.wmts import parse_wmts_levels
from tiles.imagery.services.xyz import create_template_levels, find_directory_levels
from tiles.outlines import Outlines

_MAX_PIXEL_METRES = 0.21  # metres per pixel; a house fills a chip at about this resolution
_FALLBACK_LEVEL_COUNTS = 3, 2  # coarser and finer levels to try if the preferred one is missing
_PROBE_TILE_COUNTS = 8, 64  # tiles per level: first pass, and second pass if no level had any
_TILE_SIZES = (256, 512, 1024)


@dataclass(frozen=True)
class _Probe:
    """The tiles that a level returned for a sample of buildings."""

    level: Level
    images: dict[str, bytes]  # by URL
    errors: list[UnreadableError]
    tile_size: int  # of the images, in pixels; a template does not specify it

    @property
    def resized_level(self) -> Level | None:
        """The level with its actual tile size if that is larger than assumed, else None."""
        is_larger = self.tile_size in _TILE_SIZES and self.tile_size > self.level.tile_size[1]
        return _resize_tiles(self.level, self.tile_size) if is_larger else None

    @property
    def placeholders(self) -> frozenset[bytes]:
        """Images that occur more than once: only "no imagery" tiles are ever identical."""
        return frozenset(
            image for image, count in Counter(self.images.values()).items() if count > 1
        )

    @property
    def unique_images(self) -> dict[str, bytes]:
        return {url: image for url, image in self.images.items() if image not in self.placeholders}


def open_service(
    location: str, outlines: Outlines, zoom: int | None, cache_directory: Path
) -> Service:
    lonlat = outlines.lonlat[np.isfinite(outlines.lonlat).all(axis=1)]
    if not len(lonlat):
        raise TilesError(
            "No footprint has a valid longitude and latitude. Specify their CRS with "
            "--footprints-crs."
        )
    name, levels = _load_levels(location, lonlat, outlines.crs)
    tile_cache = TileCache(name, cache_directory / get_url_cache_key(location))
    probe = _select_level(_rank_levels(levels, name, lonlat, zoom), lonlat, tile_cache, zoom)
    if tile_cache.revalidate(list(probe.unique_images)[:2]):
        return open_service(location, outlines, zoom, cache_directory)
    if (
        probe.resized_level
        and _has_sufficient_resolution(probe.resized_level, lonlat, 2)
        and zoom is None
    ):
        # A coarser level is enough.
        levels = [_resize_tiles(level, probe.tile_size) for level in levels]
        probe = _select_level(_rank_levels(levels, name, lonlat, None), lonlat, tile_cache, None)
    level = probe.resized_level or probe.level
    placeholders = probe.placeholders if probe.unique_images else frozenset()
    digests = (
        (get_url_cache_key(location), _compute_digest(probe.unique_images.values()))
        if is_url(location)
        else _compute_local_digests(level)
    )
    return Service(level, _compute_pixel_metres(level, lonlat), tile_cache, *digests, placeholders)


def _compute_local_digests(level: Level) -> tuple[str, str]:
    """Return digests of a local level's sampled content and of its file sizes and mtimes."""
    files = sorted(glob.glob(re.sub(r"\{(x|-?y|q)\}", "*", glob.escape(level.template))))
    sampled_files = files[:: -(-len(files) // _PROBE_TILE_COUNTS[0])]
    signatures = (repr(get_raster_signature(file)).encode() for file in files)
    return _compute_digest(Path(file).read_bytes() for file in sampled_files), _compute_digest(
        signatures
    )


def _compute_digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _load_levels(location: str, lonlat: np.ndarray, footprints_crs: str) -> tuple[str, list[Level]]:
    name = get_display_name(location)
    if os.path.isdir(location):
        return get_display_name(os.path.abspath(location)), find_directory_levels(
            os.path.abspath(location), lonlat
        )
    if not is_url(location):
        if not os.path.isdir(
            directory := os.path.dirname(os.path.abspath(location).partition("{")[0])
        ):
            raise TilesError(
                "The directory of the tile template does not exist. A URL must start with https://."
            )
        name = get_display_name(directory)
        return name, create_template_levels(os.path.abspath(location), name)
    if TEMPLATE.search(unquote(location)):
        return name, create_template_levels(location, name)
    service_url = ServiceUrl.parse(location)
    root = service_url.read_capabilities()
    try:
        if "wmts" in root.tag.lower() or root.find("{*}Contents") is not None:
            layer, levels = parse_wmts_levels(service_url, root, lonlat)
        else:
            layer, levels = parse_wms_levels(service_url, root, lonlat, footprints_crs)
    except (LookupError, ValueError):
        raise TilesError(
            f"The capabilities of {name} have a missing or invalid required element. If it serves "
            "XYZ tiles, pass their URL template, with {z}, {x} and {y}."
        ) from None
    return f"{layer} on {name}", levels


def _rank_levels(
    levels: list[Level], name: str, lonlat: np.ndarray, zoom: int | None
) -> list[Level]:
    """Return the levels to probe, in order of preference."""
    if zoom is not None:
        if zoom not in (zooms := [level.zoom for level in levels]):
            raise make_zoom_error(name, zoom, zooms)
        return [level for level in levels if level.zoom == zoom]
    levels = sorted(levels, key=lambda level: -level.pixel_size)
    best_index = min(
        sum(not _has_sufficient_resolution(level, lonlat) for level in levels), len(levels) - 1
    )
    return (
        levels[best_index::-1][: 1 + _FALLBACK_LEVEL_COUNTS[0]]
        + levels[best_index + 1 :][: _FALLBACK_LEVEL_COUNTS[1]]
    )


def _select_level(
    levels: list[Level], lonlat: np.ndarray, tile_cache: TileCache, zoom: int | None
) -> _Probe:
    probes = []
    for tile_count in _PROBE_TILE_COUNTS:
        for level in levels:
            probes.append(probe := _probe_level(level, lonlat, tile_count, tile_cache))
            if probe.unique_images:
                return probe
            # Do not mistake a temporary outage for a missing level.
            for error in probe.errors:
                if isinstance(error, ServerError) and (error.is_retryable or error.status == 401):
                    raise error
        if any(probe.errors or probe.images for probe in probes):
            break
    for probe in probes:
        if probe.images:  # all identical; alignment will detect whether they show roofs
            return probe
    tile_cache.clear()  # the tiles may exist on the next run
    for probe in probes:
        if probe.errors:
            raise probe.errors[0]
    (west, south), (east, north) = lonlat.min(axis=0), lonlat.max(axis=0)
    zooms = ", ".join(str(level_zoom) for level_zoom in sorted(level.zoom for level in levels))
    may_be_flipped = any("/{y}" in level.template for level in levels)
    raise TilesError(
        f"{tile_cache.name} has no tile under the footprints at zoom {zooms}. They extend from "
        f"{west:.4f}, {south:.4f} to {east:.4f}, {north:.4f} in degrees. Check the URL, choose "
        f"{'a' if zoom is None else 'another'} --zoom, or restrict --area to its coverage."
        + " If the tile rows are numbered from the south (TMS), use {-y}."
        * may_be_flipped
    )


def _probe_level(
    level: Level, lonlat: np.ndarray, tile_count: int, tile_cache: TileCache
) -> _Probe:
    points = ground.reproject(lonlat, ground.LONLAT, level.crs)
    pixels = (points - level.origin) / [level.pixel_size, -level.pixel_size]
    covered = (pixels >= level.box[:2]).all(axis=1) & (pixels < level.box[2:]).all(axis=1)
    columns, rows = (pixels[covered] // level.tile_size).astype(int).T
    tiles = np.unique(columns + 1j * rows)
    sampled_tiles = tiles[
        np.unique((2 * np.arange(tile_count) + 1) * len(tiles) // (2 * tile_count))[: len(tiles)]
    ]
    urls = [level.get_tile_url(int(tile.real), int(tile.imag)) for tile in sampled_tiles]
    tile_cache.prefetch(urls)
    images, errors, tile_size = {}, [], 0
    for url in urls:
        try:
            if (content := tile_cache.read(url)) and (pixels := decode_tile(content)).any():
                images[url], tile_size = content, len(pixels)
        except UnreadableError as error:
            errors.append(error)
        except ValueError:
            tile_cache.discard(url)
            cause = "has tiles that are corrupt or are not 8-bit images."
            errors.append(UnreadableError(tile_cache.name, cause))
    return _Probe(level, images, errors, tile_size)


def _resize_tiles(level: Level, tile_size: int) -> Level:
    factor = tile_size // level.tile_size[1]
    box = tuple(factor * edge for edge in level.box)
    return replace(
        level,
        pixel_size=level.pixel_size / factor,
        tile_size=(factor * level.tile_size[0], tile_size),
        box=box,
    )


def _has_sufficient_resolution(level: Level, lonlat: np.ndarray, factor: int = 1) -> bool:
    return factor * _compute_pixel_metres(level, lonlat) <= _MAX_PIXEL_METRES


def _compute_pixel_metres(level: Level, lonlat: np.ndarray) -> float:
    return level.compute_pixel_metres(
        lonlat[np.argpartition(lonlat[:, 1], len(lonlat) // 2)[len(lonlat) // 2]]
    )
