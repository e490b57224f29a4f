"""WMS levels. A WMS renders any box, but requests use a fixed grid so that they can be cached."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from tiles import ground
from tiles.errors import TilesError
from tiles.imagery.services.capabilities import (
    ServiceUrl,
    find_elements,
    find_texts,
    get_href,
    resolve_crs,
)
from tiles.imagery.services.levels import (
    EQUATOR_LENGTH,
    MAX_ZOOM,
    MERCATOR,
    Level,
    get_metres_per_unit,
    is_north_first,
)

_TILE_SIZE = 512  # pixels
_UNBOUNDED_BOX = (-(2**50), -(2**50), 2**50, 2**50)
_BOUND_TAGS = "westBoundLongitude", "southBoundLatitude", "eastBoundLongitude", "northBoundLatitude"


@dataclass(frozen=True)
class _Layer:
    crs_names: tuple[str, ...]
    extent: np.ndarray | None


def parse_wms_levels(
    service_url: ServiceUrl, root: Element, lonlat: np.ndarray, footprints_crs: str
) -> tuple[str, list[Level]]:
    """Return the layer name, and levels with the pixel sizes of a web map at the equator."""
    layers = dict(_parse_layers(find_elements(root, "Capability")[0], _Layer((), None)))
    names = service_url.select_layers(list(layers), "LAYERS")
    crs_name, crs = _select_crs(service_url, layers[names[0]].crs_names, footprints_crs)
    version = root.get("version", "1.3.0")
    is_version_1_3 = version >= "1.3"
    size_limits = find_texts(root, "Service/MaxWidth") + find_texts(root, "Service/MaxHeight")
    tile_size = min([_TILE_SIZE, *filter(None, map(int, size_limits))])
    image_format = service_url.select_format(find_texts(root, "Capability/Request/GetMap/Format"))
    is_swapped = is_version_1_3 and is_north_first(crs)
    parameters = {
        "SERVICE": "WMS",
        "VERSION": version,
        "REQUEST": "GetMap",
        "LAYERS": ",".join(names),
        "STYLES": service_url.ogc_parameters.get("styles", ""),
        "CRS" if is_version_1_3 else "SRS": crs_name,
        "BBOX": "{south},{west},{north},{east}" if is_swapped else "{west},{south},{east},{north}",
        "WIDTH": tile_size,
        "HEIGHT": tile_size,
        "FORMAT": image_format,
        "TRANSPARENT": "FALSE" if image_format == "image/jpeg" else "TRUE",
    }
    # Servers behind a proxy often advertise a wrong URL, so prefer the user's.
    resources = find_elements(root, "Capability/Request/GetMap//Get/OnlineResource")
    template = service_url.build_request_url(
        get_href(resources[0]) if service_url.is_document else service_url.base, parameters
    )
    world_size = EQUATOR_LENGTH / get_metres_per_unit(crs)
    extent = layers[names[0]].extent if len(names) == 1 else None
    levels = [
        Level(
            zoom,
            template,
            crs,
            (-world_size / 2, world_size / 2),
            pixel_size,
            (tile_size, tile_size),
            _UNBOUNDED_BOX,
        )
        for zoom, pixel_size in enumerate(
            (world_size / 256 / 2 ** np.arange(MAX_ZOOM + 1)).tolist()
        )
    ]
    return ",".join(names), [level.clip_to_extent(extent, lonlat) for level in levels]


def _parse_layers(parent: Element, inherited: _Layer) -> Iterator[tuple[str, _Layer]]:
    for element in find_elements(parent, "Layer"):
        crs_names = " ".join(find_texts(element, "CRS") + find_texts(element, "SRS")).split()
        extent = _parse_extent(element)
        layer = _Layer(
            (*crs_names, *inherited.crs_names), inherited.extent if extent is None else extent
        )
        yield from ((name, layer) for name in find_texts(element, "Name") if name)
        yield from _parse_layers(element, layer)


def _parse_extent(layer: Element) -> np.ndarray | None:
    for box in find_elements(layer, "EX_GeographicBoundingBox"):
        return np.array([find_texts(box, bound) for bound in _BOUND_TAGS], float).reshape(2, 2)
    for box in find_elements(layer, "LatLonBoundingBox"):
        return np.array(
            [[box.attrib[f"{end}{axis}"] for axis in "xy"] for end in ("min", "max")], float
        )
    return None


def _select_crs(
    url: ServiceUrl, supported: tuple[str, ...], footprints_crs: str
) -> tuple[str, str]:
    """Select a CRS, and return the service's name and PROJ's name for it.

    A projected `footprints_crs` is preferred, because it needs no datum transformation.
    """
    requested = url.ogc_parameters.get("crs") or url.ogc_parameters.get("srs")
    names = [requested] if requested else list(supported) or [MERCATOR]
    preferred = ground.parse_crs(footprints_crs).is_projected and ground.format_crs(footprints_crs)
    for name in sorted(names, key=lambda name: (name != preferred, name != MERCATOR)):
        if crs := resolve_crs(name):
            return name, crs
    raise TilesError(
        f"The requested or advertised CRSs of {url.host} are not supported. Specify one in the "
        "URL's query, e.g. CRS=EPSG:3857."
    )
