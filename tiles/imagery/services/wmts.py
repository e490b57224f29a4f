"""WMTS levels, from the tile matrix sets in the capabilities document."""

import re
from collections.abc import Iterator
from urllib.parse import quote, urljoin
from xml.etree.ElementTree import Element

import numpy as np

from tiles.errors import TilesError
from tiles.imagery.services.capabilities import (
    ServiceUrl,
    find_elements,
    find_texts,
    get_href,
    resolve_crs,
)
from tiles.imagery.services.levels import MERCATOR, Level, get_metres_per_unit, is_north_first

_OGC_PIXEL_SIZE = 0.00028  # metres; the pixel size that WMTS scale denominators assume


def parse_wmts_levels(
    url: ServiceUrl, root: Element, lonlat: np.ndarray
) -> tuple[str, list[Level]]:
    """Return the layer name and its levels."""
    layers = _index_by_identifier(find_elements(root, "Contents/Layer"))
    name = url.select_layers(list(layers), "LAYER")[0]
    layer, grids = layers[name], _index_by_identifier(find_elements(root, "Contents/TileMatrixSet"))
    links = {
        find_texts(grid_link, "TileMatrixSet")[0]: grid_link
        for grid_link in find_elements(layer, "TileMatrixSetLink")
    }
    crs_by_grid = {grid: resolve_crs(find_texts(grids[grid], "SupportedCRS")[0]) for grid in links}
    usable = [grid for grid in links if crs_by_grid[grid]]
    # Prefer Web Mercator, then the most levels. Ties are arbitrary.
    usable.sort(
        key=lambda grid: (
            crs_by_grid[grid] != MERCATOR,
            -len(find_elements(grids[grid], "TileMatrix")),
        )
    )
    grid = url.ogc_parameters.get("tilematrixset") or [*usable, ""][0]
    if not (crs := crs_by_grid.get(grid)):
        raise TilesError(
            f"{name} on {url.host} has no matching tile matrix set in a supported CRS. Choose one "
            f"in the URL's query, with TILEMATRIXSET=. Its tile matrix sets: {', '.join(links)}."
        )
    limits = {
        find_texts(limit, "TileMatrix")[0]: limit
        for limit in find_elements(links[grid], ".//TileMatrixLimits")
    }
    corners = [text.split() for text in find_texts(layer, "WGS84BoundingBox/*")]
    extent = np.array(corners[:2], float) if corners else None
    template = _build_template(url, root, layer, name, grid)
    levels = _parse_levels(grids[grid], crs, template, limits)
    return name, [level.clip_to_extent(extent, lonlat) for level in levels]


def _parse_levels(
    grid: Element, crs: str, template: str, limits: dict[str, Element]
) -> Iterator[Level]:
    matrices = _index_by_identifier(find_elements(grid, "TileMatrix"))
    is_limited = bool(limits.keys() & matrices.keys())
    for index, (name, matrix) in enumerate(matrices.items()):
        if is_limited and name not in limits:
            continue
        zoom_match = re.fullmatch(r"(?:.*:|[A-Za-z]*)(\d{1,2})", name)
        corner = list(map(float, find_texts(matrix, "TopLeftCorner")[0].split()))
        is_swapped = is_north_first(crs) and corner[0] != -180  # many servers ignore axis order
        west, north = corner[::-1] if is_swapped else corner
        pixel_size = (
            float(find_texts(matrix, "ScaleDenominator")[0])
            * _OGC_PIXEL_SIZE
            / get_metres_per_unit(crs)
        )
        width, height = _parse_integers(matrix, "TileWidth", "TileHeight")
        span = [0, 0, *_parse_integers(matrix, "MatrixWidth", "MatrixHeight")]
        if is_limited:
            span = _parse_integers(
                limits[name], "MinTileCol", "MinTileRow", "MaxTileCol", "MaxTileRow"
            )
            span[2:] = span[2] + 1, span[3] + 1
        yield Level(
            int(zoom_match[1]) if zoom_match else index,
            template.replace("{z}", quote(name, safe=":")),
            crs,
            (west, north),
            pixel_size,
            (width, height),
            tuple(tiles * side for tiles, side in zip(span, (width, height) * 2, strict=True)),
        )


def _build_template(
    service_url: ServiceUrl, root: Element, layer: Element, name: str, grid: str
) -> str:
    styles = sorted(
        find_elements(layer, "Style"), key=lambda style: style.get("isDefault") != "true"
    )
    substitutions = {
        "LAYER": name,
        "STYLE": service_url.ogc_parameters.get("style")
        or next(iter(_index_by_identifier(styles)), "default"),
        "TILEMATRIXSET": grid,
        "TILEMATRIX": "{z}",
        "TILEROW": "{y}",
        "TILECOL": "{x}",
    }
    user_parameters = {
        key.upper(): value
        for key, _, value in (
            parameter.partition("=") for parameter in service_url.extra_parameters
        )
    }
    for dimension, element in _index_by_identifier(find_elements(layer, "Dimension")).items():
        values = find_texts(element, "Default") + find_texts(element, "Value")
        substitutions[dimension.upper()] = user_parameters.get(dimension.upper()) or values[0]
    resources = {
        resource.get("format", ""): resource.attrib["template"]
        for resource in find_elements(layer, "ResourceURL")
        if resource.get("resourceType") == "tile"
    }
    image_format = service_url.select_format(list(resources) or find_texts(layer, "Format"))
    if image_format in resources:
        url = re.sub(
            r"\{(\w+)\}",
            lambda placeholder: quote(substitutions[placeholder[1].upper()], safe="{}:%"),
            resources[image_format],
        )
        return service_url.build_request_url(urljoin(service_url.base, url), {})
    parameters = {
        "SERVICE": "WMTS",
        "REQUEST": "GetTile",
        "VERSION": "1.0.0",
        "FORMAT": image_format,
    }
    operations = {
        operation.get("name"): operation
        for operation in find_elements(root, "OperationsMetadata/Operation")
    }
    url = (
        get_href(find_elements(operations["GetTile"], ".//Get")[0])
        if service_url.is_document
        else service_url.base
    )
    return service_url.build_request_url(url, parameters | substitutions)


def _index_by_identifier(elements: list[Element]) -> dict[str, Element]:
    return {name: element for element in elements for name in find_texts(element, "Identifier")}


def _parse_integers(element: Element, *tags: str) -> list[int]:
    return [int(find_texts(element, tag)[0]) for tag in tags]
