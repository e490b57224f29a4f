"""Open imagery, overlay footprints on it, and diagnose a lack of overlap."""

import os
from collections.abc import Callable, Iterator

import numpy as np

from footprints.errors import format_list
from roofcl import progress
from roofcl.data.inputs import ImageryId, Inputs
from roofcl.errors import RoofclError
from roofcl.options import InputOptions
from roofcl.parallel import starmap_in_processes
from roofcl.scene.buildings import Buildings
from roofcl.workspace import files
from roofcl.workspace.cache import get_cache_directory
from tiles.alignment.estimation import Alignment
from tiles.alignment.sample import MAX_SHIFT
from tiles.cells import TilingPlan
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic, format_extent, open_mosaic
from tiles.imagery.paths import is_service, is_url
from tiles.imagery.services.service import Service
from tiles.imagery.services.zoom_selection import open_service
from tiles.outlines import MAX_FOOTPRINT_LENGTH
from tiles.status import Status

_MAX_LISTED_ITEMS = 3
_CHIP_MARGIN = 2.0  # typical margin in metres between a footprint and each edge of its chip


def open_imagery(inputs: Inputs, get_buildings: Callable[[], Buildings]) -> Mosaic:
    """Open the mosaic of `inputs`. `get_buildings` is called only to select a service's zoom."""
    options = inputs.options
    services = [
        _open_service(url, get_buildings(), options) for url in filter(is_service, inputs.imagery)
    ]
    mosaic = open_mosaic(
        inputs.imagery,
        options.raster_crs,
        options.bands,
        starmap_in_processes,
        options.zoom,
        services,
    )
    for message in _generate_warnings(mosaic):
        progress.log_message(message)
    return mosaic


def _open_service(url: str, buildings: Buildings, options: InputOptions) -> Service:
    _require_polygons(buildings)
    service = open_service(url, buildings.outlines, options.zoom, get_cache_directory() / "tiles")
    tiles = service.find_tiles_near(buildings.outlines, _CHIP_MARGIN)
    message = (
        f"About {len(tiles):,} tiles of {service.header.name} cover the buildings, at "
        f"zoom {service.level.zoom}, with pixels of {service.pixel_metres:.2f} m."
    )
    if count := service.count_uncached(tiles):
        align_tiles = (
            service.find_tiles_near(buildings.outlines, _CHIP_MARGIN + MAX_SHIFT)
            if options.align
            else tiles
        )
        suffix = f", and aligning may need up to {len(align_tiles) - len(tiles):,} more"
        message += f" {count:,} are still to be fetched{suffix * (len(align_tiles) > len(tiles))}."
    progress.log_message(message)
    return service


def _generate_warnings(mosaic: Mosaic) -> Iterator[str]:
    if mosaic.ungeoreferenced_names:
        yield f"Skipped, not georeferenced: {format_list(mosaic.ungeoreferenced_names, 5)}."
    if duplicates := mosaic.duplicates.false_colour:
        names = format_list(
            [f"{false_colour} (for {true_colour})" for false_colour, true_colour in duplicates],
            _MAX_LISTED_ITEMS,
        )
        yield f"Skipped, as duplicates in false colour or greyscale: {names}."
    if duplicates := mosaic.duplicates.hidden:
        names = format_list(
            [f"{visible} hides {hidden}" for hidden, visible in duplicates], _MAX_LISTED_ITEMS
        )
        yield f"Some rasters cover the same extent: {names}. Select the ones to use with a glob."
    if mosaic.infrared_names:
        yield (
            "Imagery in false colour, according to its metadata: "
            f"{format_list(mosaic.infrared_names, _MAX_LISTED_ITEMS)}. Without labels, roofcl "
            "classifies roofs only in true colour."
        )
    yield from map(str, mosaic.errors[:_MAX_LISTED_ITEMS])


def _require_polygons(buildings: Buildings) -> None:
    if not np.isfinite(buildings.outlines.centroids).any():
        raise RoofclError(f"{buildings.name} contains no polygon. Footprints must be polygons.")


def identify_imagery(mosaic: Mosaic) -> ImageryId:
    names = sorted([*(header.name for header in mosaic.headers), *mosaic.unreadable_names])
    is_complete = not mosaic.unreadable_names and all(map(os.path.exists, list_local_files(mosaic)))
    return ImageryId(
        mosaic.get_fingerprint(), mosaic.name, files.compute_digest(names), is_complete
    )


def list_local_files(mosaic: Mosaic) -> list[str]:
    return [file for file in mosaic.list_files() if not (is_url(file) or file.startswith("/vsi"))]


def compute_imagery_version(mosaic: Mosaic) -> str:
    """Return a digest that changes with any file of `mosaic`, or with how the files are read."""
    return files.compute_digest(
        [source.compute_version() for source in mosaic.sources], mosaic.unreadable_names
    )


def plan_buildings(
    buildings: Buildings, mosaic: Mosaic, spec: ChipSpec, alignment: Alignment
) -> TilingPlan:
    outlines = buildings.outlines
    _require_polygons(buildings)
    plan = alignment.build_plan(outlines, mosaic, spec)
    if plan.rows:
        return plan
    extents = (
        f"The footprints span {format_extent(outlines.centroids, buildings.crs)}; the "
        f"imagery spans {mosaic.format_extent()}. If a CRS is wrong, set the correct one "
        "with --footprints-crs or --raster-crs."
    )
    if (plan.statuses == Status.no_geometry).all():
        raise RoofclError(
            f"Every polygon of {buildings.name} is longer than the limit for a building, "
            f"{MAX_FOOTPRINT_LENGTH:,.0f} m. {extents}"
        )
    unreadable_suffix = (
        f" These files cannot be read: {format_list(mosaic.unreadable_names, 5)}."
        if mosaic.unreadable_names
        else ""
    )
    raise RoofclError(
        f"No footprint of {buildings.name} overlaps {mosaic.name}. {extents}{unreadable_suffix}"
    )
