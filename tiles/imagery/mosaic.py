"""Combine any number of raster files and services into one image."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, starmap
from typing import TypeAlias

import numpy as np

from tiles import ground
from tiles.errors import TilesError, UnreadableError
from tiles.imagery.paths import find_rasters, get_display_name, get_suffix, is_url
from tiles.imagery.services.service import Service
from tiles.imagery.sheets.containers import read_sidecar
from tiles.imagery.sheets.duplicates import DuplicateRasters, filter_duplicates
from tiles.imagery.sheets.gdal import create_gdal_env
from tiles.imagery.sheets.handle_pool import HandlePool, is_poolable
from tiles.imagery.sheets.raster import NotGeoreferencedError, RasterInfo, read_raster_info
from tiles.imagery.sheets.raster_file import RasterFile
from tiles.imagery.sheets.stretch import Stretch
from tiles.imagery.source import Header, Source, group_by_crs

RasterResult: TypeAlias = RasterInfo | NotGeoreferencedError | UnreadableError

PARALLEL_MIN_RASTERS = 1000  # opening a file holds the GIL; this many justify starting processes
_BATCH_SIZE = 50
_REMOTE_RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".vrt")
_SERVICE_HINT = (
    "If it is a service, pass its URL template with {z}, {x} and {y}, or add SERVICE=WMS or "
    "SERVICE=WMTS to its query."
)


@dataclass(frozen=True)
class Mosaic:
    sources: list[Source]  # finest first; the first source takes priority where they overlap
    errors: list[UnreadableError]  # of files that failed to open, so their extent is unknown
    ungeoreferenced_names: list[str]  # names of images found by search that have no georeferencing
    handle_pool: HandlePool = field(default_factory=HandlePool)
    duplicates: DuplicateRasters = field(default_factory=DuplicateRasters)
    infrared_names: list[str] = field(default_factory=list)  # names of false-colour rasters in use

    @property
    def services(self) -> list[Service]:
        return [source for source in self.sources if isinstance(source, Service)]

    @property
    def headers(self) -> list[Header]:
        return [source.header for source in self.sources]

    @property
    def name(self) -> str:
        other_count = len(self.sources) - 1
        return self.sources[0].header.name + (f" and {other_count:,} more" if other_count else "")

    @property
    def unreadable_names(self) -> list[str]:
        return [error.name for error in self.errors]

    def get_fingerprint(self) -> str:
        """Return a digest that identifies the imagery regardless of file locations and names."""
        fingerprints = sorted(source.get_fingerprint() for source in self.sources)
        return hashlib.sha256(b"".join(fingerprints)).hexdigest()[:16]

    def list_files(self) -> list[str]:
        return [file for source in self.sources for file in source.list_files()]

    def release(self) -> None:
        """Close the pooled handles and free cached pixels."""
        while self.handle_pool:
            self.handle_pool.popitem()[1].close()
        for service in self.services:
            service.release()

    def cancel_requests(self) -> None:
        """Cancel pending tile requests, to unblock the cells that wait for them."""
        for service in self.services:
            service.downloads.cancel()

    def format_extent(self) -> str:
        crs = self.sources[0].header.crs
        corners = [ground.reproject(header.corners, header.crs, crs) for header in self.headers]
        return format_extent(np.vstack(corners), crs)


def open_mosaic(
    patterns: Sequence[str],
    crs: str | None = None,
    bands: Sequence[int] | None = None,
    map_function: Callable[..., Iterable[list[RasterResult]]] = starmap,
    zoom: int | None = None,
    services: Sequence[Service] = (),
) -> Mosaic:
    """Read the headers of the rasters that match `patterns`, and return their mosaic.

    `crs` applies to rasters that declare no CRS; if all declare one, it overrides them. With
    `PARALLEL_MIN_RASTERS` or more rasters, headers are read through `map_function`, which must
    behave like `itertools.starmap`. `services` supply the pixels that no raster covers.
    """
    is_explicit = find_rasters(patterns)
    locations = list(is_explicit)
    batches = [
        (locations[start : start + _BATCH_SIZE], bands, zoom)
        for start in range(0, len(is_explicit), _BATCH_SIZE)
    ]
    results = (map_function if len(is_explicit) >= PARALLEL_MIN_RASTERS else starmap)(
        _read_rasters, batches
    )
    rasters, errors, ungeoreferenced = [], [], {}
    for location, result in zip(is_explicit, list(chain.from_iterable(results)), strict=True):
        if isinstance(result, RasterInfo):
            rasters.append(result)
        elif isinstance(result, UnreadableError):
            errors.append(result)
        elif is_explicit[location]:
            raise result
        else:
            ungeoreferenced[location] = result
    if not (rasters or services):
        raise [*errors, *ungeoreferenced.values()][0]
    _reject_elevation_models(rasters)
    rasters = _assign_crs(sorted(rasters, key=lambda raster: raster.location), crs)
    handle_pool = HandlePool()
    sources = _sort_by_resolution(
        _create_sources(rasters, handle_pool if is_poolable(rasters) else None)
    )
    sources, duplicates = (
        filter_duplicates(sources) if len(sources) > 1 else (sources, DuplicateRasters())
    )
    infrared_names = [source.header.name for source in sources if source.raster.is_infrared]
    ungeoreferenced_names = list(map(get_display_name, ungeoreferenced))
    return Mosaic(
        [*sources, *services],
        errors,
        ungeoreferenced_names,
        handle_pool,
        duplicates,
        infrared_names,
    )


def format_extent(points: np.ndarray, crs: str) -> str:
    digits = 4 if abs(points[np.isfinite(points)]).max(initial=0) <= 360 else 0
    (left, bottom) = np.fmin.reduce(points)
    (right, top) = np.fmax.reduce(points)
    return (
        f"x {left:.{digits}f} to {right:.{digits}f}, y {bottom:.{digits}f} to {top:.{digits}f} "
        f"in {ground.format_crs(crs)}"
    )


def _read_rasters(
    locations: list[str], bands: Sequence[int] | None, zoom: int | None
) -> list[RasterResult]:
    results: list[RasterResult] = []
    with create_gdal_env():
        for location in locations:
            try:
                results.append(read_raster_info(location, bands, zoom))
            except (NotGeoreferencedError, UnreadableError) as error:
                if (
                    is_url(location)
                    and get_suffix(get_display_name(location)) not in _REMOTE_RASTER_SUFFIXES
                ):
                    error.args = (*error.args[:-1], f"{error.args[-1]} {_SERVICE_HINT}")
                results.append(error)
    return results


def _assign_crs(rasters: list[RasterInfo], crs: str | None) -> list[RasterInfo]:
    without_crs = [raster for raster in rasters if not raster.header.crs]
    if crs is None:
        if without_crs:
            has_prj = read_sidecar(without_crs[0].location, ".prj") is not None
            prj_hint = ", and its .prj file contains no plain-text CRS definition" * has_prj
            raise TilesError(
                f"{without_crs[0].header.name} has no CRS{prj_hint}. "
                "Specify one, e.g. --raster-crs EPSG:25832."
            )
        return rasters
    return [
        raster
        if without_crs and raster.header.crs
        else replace(raster, header=replace(raster.header, crs=crs))
        for raster in rasters
    ]


def _reject_elevation_models(rasters: list[RasterInfo]) -> None:
    """Raise if an elevation model, often shipped with an orthophoto, is among `rasters`."""
    rgb_rasters = [raster for raster in rasters if len(raster.bands.colours) == 3]
    for raster in rasters if rgb_rasters else []:
        if len(raster.bands.colours) == 1 and raster.dtype not in ("uint8", rgb_rasters[0].dtype):
            raise TilesError(
                f"{raster.header.name} has one {raster.dtype} band, like an elevation model, but "
                f"{rgb_rasters[0].header.name} is RGB. Pass only the imagery, with a glob if "
                "necessary."
            )


def _create_sources(rasters: list[RasterInfo], handle_pool: HandlePool | None) -> list[RasterFile]:
    """Wrap `rasters` as sources, with one shared stretch per data type."""
    with create_gdal_env():
        stretches = {
            dtype: Stretch.from_rasters([raster for raster in rasters if raster.dtype == dtype])
            for dtype in {raster.dtype for raster in rasters} - {"uint8"}
        }
    return [
        RasterFile(raster, stretches.get(raster.dtype, Stretch()), handle_pool)
        for raster in rasters
    ]


def _sort_by_resolution(sources: list[RasterFile]) -> list[RasterFile]:
    headers = [source.header for source in sources]
    sort_keys = np.empty(len(sources))
    for crs, indices in group_by_crs(headers).items():
        centres = np.array([headers[index].corners for index in indices]).mean(axis=1)
        transforms = np.reshape([headers[index].transform for index in indices], (-1, 2, 3))
        to_metres = np.nan_to_num(ground.linearise_crs(centres, crs)[1])
        areas = abs(np.linalg.det(to_metres @ transforms[:, :, :2]))
        # Round, so that rasters of nearly equal resolution keep their order.
        sort_keys[indices] = np.rint(4 * np.log(areas + 1e-12))
    return [sources[index] for index in np.argsort(sort_keys, kind="stable")]
