"""Data model shared by the CityGML and CityJSON readers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

Face = list[np.ndarray]  # exterior ring, then any holes; each has shape (n, 2)

# EPSG codes of the CRS names used by the German surveying authorities (AdV)
_ADV_CRS = {
    **{f"ETRS89_UTM{zone}": 25800 + zone for zone in (31, 32, 33)},
    **{f"DE_DHDN_3GK{strip}": 31464 + strip for strip in (2, 3, 4, 5)},
}
# Fraction of a footprint's area. Covers gaps between faces, and walls that lean by a millimetre.
_SLIVER_FRACTION = 1e-4


@dataclass
class Building:
    """A building or building part. A part has its own roof, and inherits missing attributes."""

    attributes: dict[str, Any]
    footprint: shapely.Geometry | None


@dataclass
class CityModel:
    crs: str | None = None
    buildings: list[Building] = field(default_factory=list)


def parse_crs_name(name: str | None) -> str | None:
    """Return the horizontal CRS in `name` (a code, URN, URL or AdV name) as "EPSG:n", or None."""
    if code := re.search(r"EPSG(?:/[\d.]+/|:[\d.]*:|:|\.xml#)(\d+)", name or "", re.IGNORECASE):
        return f"EPSG:{code[1]}"
    return next(
        (f"EPSG:{code}" for adv_name, code in _ADV_CRS.items() if adv_name in (name or "")), None
    )


def compute_footprint(faces: Sequence[Face]) -> shapely.Geometry | None:
    """Return the union of the 2D `faces` without slivers, or None if it is empty."""
    faces = [[ring for ring in face if len(ring) > 2] for face in faces]
    polygons = np.array([shapely.Polygon(face[0], face[1:]) for face in faces if face], object)
    areas = shapely.area(polygons)
    polygons = shapely.make_valid(
        polygons[areas > _SLIVER_FRACTION * areas.max(initial=0)],
        method="structure",
        keep_collapsed=False,
    )
    footprint = shapely.union_all(polygons)
    parts = [
        shapely.Polygon(
            part.exterior,
            [
                hole
                for hole in part.interiors
                if shapely.Polygon(hole).area > _SLIVER_FRACTION * footprint.area
            ],
        )
        for part in shapely.get_parts(footprint)
    ]
    return shapely.MultiPolygon(parts) if parts else None


def build_attribute_table(buildings: Sequence[Building]) -> pa.Table:
    """Return a table of the attributes of `buildings`, with WKB footprints as the last column."""
    names = list(dict.fromkeys(name for building in buildings for name in building.attributes))
    columns = [
        _build_column([building.attributes.get(name) for building in buildings]) for name in names
    ]
    footprints = shapely.to_wkb(np.array([building.footprint for building in buildings], object))
    return pa.table([*columns, pa.array(footprints, pa.binary())], [*names, ""])


def _build_column(values: list[Any]) -> pa.Array:
    """Convert `values` to a boolean or numeric array if they allow it, and otherwise to strings."""
    value_types = {type(value) for value in values} - {type(None)}
    if value_types == {bool} or (
        value_types <= {int, float} and all(abs(v or 0) < 2**53 for v in values)
    ):
        return pa.array(values)
    texts = [
        value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
        for value in values
    ]
    return pa.array(texts, pa.string())
