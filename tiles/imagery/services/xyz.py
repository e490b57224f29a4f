"""XYZ levels, from a URL or path template or from a z/x/y directory."""

import os
import re

import numpy as np

from tiles.errors import TilesError
from tiles.imagery.paths import find_pyramid_levels, is_url
from tiles.imagery.services.levels import MAX_ZOOM, Level, create_mercator_level

# Placeholder syntax of QGIS, Leaflet, OpenLayers, JOSM, Bing, MapLibre and WMTS
_PLACEHOLDER_ALIASES = {
    "z|zoom|level|tilematrix": "{z}",
    "x|col|tilecol": "{x}",
    "y|row|tilerow": "{y}",
    "-y|ty": "{-y}",
    "q|quadkey": "{q}",
    "bbox-epsg-3857": "{west},{south},{east},{north}",
    "r|ratio": "",
    "s": "a",
    r"switch:(\w+)[^}]*": r"\1",
    r"(\w)-\w": r"\1",
}
_SUPPORTED_PLACEHOLDERS = re.compile(r"\{(z|x|-?y|q|west|south|east|north)\}")


def create_template_levels(template: str, name: str) -> list[Level]:
    if is_url(template):
        template = re.sub("%7D", "}", re.sub("%7B", "{", template, flags=re.I), flags=re.I)
    for alias, canonical in _PLACEHOLDER_ALIASES.items():
        template = re.sub(rf"\$?\{{(?:{alias})\}}", canonical, template, flags=re.I)
    if is_url(template) and "{" in _SUPPORTED_PLACEHOLDERS.sub("", template):
        raise TilesError(
            f"Unsupported placeholder in the URL template for {name}. Keep only "
            "{z}, {x} and {y}, and replace the others, such as the API key, with their values."
        )
    if "{x}" in template and not ("{z}" in template and re.search(r"\{-?y\}", template)):
        raise TilesError(f"The URL template for {name} must contain all of {{z}}, {{x}} and {{y}}.")
    zooms = range(MAX_ZOOM + 1)
    return [create_mercator_level(zoom, template.replace("{z}", str(zoom))) for zoom in zooms]


def find_directory_levels(directory: str, lonlat: np.ndarray) -> list[Level]:
    """Return the levels of a z/x/y `directory`.

    The hemisphere of `lonlat` determines whether rows count from the north or, as gdal2tiles writes
    them, from the south.
    """
    levels = []
    for zoom, suffix in sorted(find_pyramid_levels(directory).items()):
        root = os.path.join(directory, str(zoom))
        columns = sorted(int(name) for name in os.listdir(root) if name.isdecimal())
        names = os.listdir(os.path.join(root, str(columns[0])))
        row = min(int(stem) for name in names if (stem := name.partition(".")[0]).isdecimal())
        is_flipped = (row < 2**zoom / 2) != (np.median(lonlat[:, 1]) > 0)
        template = os.path.join(root, "{x}", "{-y}" if is_flipped else "{y}") + suffix
        level = create_mercator_level(zoom, template)
        width = level.tile_size[0]
        levels.append(
            level.clip_to_pixels(columns[0] * width, 0, (columns[-1] + 1) * width, np.inf)
        )
    return levels
