"""A raster file's metadata, as GDAL reports it without reading pixels."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from rasterio.io import DatasetReader

from tiles import ground
from tiles.errors import TilesError, UnreadableError
from tiles.imagery import geopackage
from tiles.imagery.paths import (
    ARCHIVE_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    get_display_name,
    get_suffix,
    split_subpath,
)
from tiles.imagery.sheets.bands import Bands, has_infrared_colour_band
from tiles.imagery.sheets.byte_sampling import sample_bytes
from tiles.imagery.sheets.containers import (
    OpenArguments,
    read_sidecar,
    require_single_raster,
    resolve_open_arguments,
)
from tiles.imagery.sheets.gdal import open_raster
from tiles.imagery.sheets.jpeg_tiles import has_jpeg_tiles
from tiles.imagery.sheets.vrt import VrtMember, get_open_error, list_vrt_members
from tiles.imagery.source import Header

JPEG_2000 = "JP2OpenJPEG"  # GDAL's driver


class NotGeoreferencedError(TilesError):
    """An image has no georeferencing, as with a thumbnail."""


@dataclass(frozen=True)
class RasterInfo:
    location: str
    open_arguments: OpenArguments
    header: Header
    driver: str
    dtype: str
    bands: Bands
    is_infrared: bool  # according to the band descriptions; False if the user selected bands
    members: tuple[VrtMember, ...]  # the source rasters of a VRT
    fingerprint: bytes
    has_jpeg_tiles: bool  # whether `JpegTiles` can read it


def read_raster_info(
    location: str, selected_bands: Sequence[int] | None, zoom: int | None
) -> RasterInfo:
    name = get_display_name(location)
    if driver := UNSUPPORTED_SUFFIXES.get(get_suffix(name)):
        raise TilesError(
            f"{name} is {driver}, which roofcl cannot read. Convert it in QGIS (Export > Save As), "
            f"or with a GDAL that has the driver: gdal_translate -of COG {name} ortho.tif"
        )
    if get_suffix(name) in ARCHIVE_SUFFIXES:
        raise TilesError(
            f"{name} is in an unsupported archive format; only .zip is supported. Extract it first."
        )
    open_arguments = resolve_open_arguments(location, zoom)
    with open_raster(open_arguments.path, **dict(open_arguments.options)) as dataset:
        require_single_raster(dataset, location)
        transform = dataset.transform
        if not dataset.count or transform.is_identity or transform.is_degenerate:
            raise _create_georeferencing_error(dataset, location)
        members, bands = (
            list_vrt_members(dataset),
            Bands.from_dataset(dataset, name, selected_bands),
        )
        header = Header(
            name,
            crs=dataset.crs.to_wkt() if dataset.crs else _read_prj(location),
            transform=transform[:6],
            width=dataset.width,
            height=dataset.height,
            block=dataset.block_shapes[0][::-1],
            overviews=_read_overview_factors(dataset, members),
        )
        return RasterInfo(
            location,
            open_arguments,
            header,
            dataset.driver,
            dataset.dtypes[0],
            bands,
            has_infrared_colour_band(dataset, bands) and not selected_bands,
            members,
            _compute_fingerprint(dataset, location),
            has_jpeg_tiles=os.path.isfile(open_arguments.path) and has_jpeg_tiles(dataset),
        )


def _compute_fingerprint(dataset: DatasetReader, location: str) -> bytes:
    """Return a digest of the georeferencing and sampled content.

    Outputs store it, so the algorithm must not change.
    """
    digest = hashlib.sha256(repr((dataset.transform[:6], dataset.width, dataset.height)).encode())
    file, subpath = split_subpath(location)
    if geopackage.has_tiles_and_features(file):  # its bytes change with each label edit
        digest.update(repr((subpath, geopackage.compute_tiles_signature(file))).encode())
        return digest.digest()
    vrt_files = filter(os.path.isfile, dataset.files[1:]) if dataset.driver == "VRT" else ()
    for file in (location, *vrt_files):
        digest.update(sample_bytes(file))
    return digest.digest()


def _read_overview_factors(
    dataset: DatasetReader, members: tuple[VrtMember, ...]
) -> tuple[int, ...]:
    """Return the overview factors. A single-source VRT takes them from a source that must open."""
    if len(members) == 1 and (error := get_open_error(members[0].location)):
        raise UnreadableError(
            get_display_name(dataset.name), f"has a single source raster, and {error}"
        )
    return tuple(dataset.overviews(1))


def _create_georeferencing_error(dataset: DatasetReader, location: str) -> TilesError:
    name = get_display_name(location)
    if dataset.gcps[0] or dataset.rpcs:
        return TilesError(
            f"{name} is georeferenced by control points or RPCs, so it is not an orthophoto. "
            f"Rectify it first: gdalwarp {name} ortho.tif"
        )
    stem, suffix = os.path.splitext(name.lower())
    for sidecar in (f".{suffix[1:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"):
        if read_sidecar(location, sidecar) is not None:
            return TilesError(
                f"{name[: len(stem)]}{sidecar} is not a world file that GDAL can read, so {name} "
                "is not georeferenced. Expected six numbers, one per line. Save it as plain text: "
                "ANSI, or UTF-8 without a BOM."
            )
    return NotGeoreferencedError(
        f"{name} is not georeferenced. Put its world file (.tfw, .jgw, .pgw or .wld) "
        "in the same directory, or georeference it in QGIS."
    )


def _read_prj(location: str) -> str:
    """Return the CRS text of the .prj sidecar, if valid. GDAL reads only the world file."""
    text = (read_sidecar(location, ".prj") or b"").decode("utf-8-sig", "replace")
    return text if _is_crs(text) else ""


def _is_crs(text: str) -> bool:
    try:
        return bool(ground.parse_crs(text))
    except TilesError:
        return False
