"""Read footprints from CSV as Google and Microsoft distribute them: one file per map tile."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from footprints.errors import FootprintsError, format_list
from footprints.reading.area import Area
from footprints.reading.gdal import GdalLayer
from footprints.reading.layer import LONLAT, Layer

WKT_COLUMNS = ("wkt", "geometry", "geom", "the_geom", "wkt_geom")
# Google's smaller tiles have no header. The geometry is the fifth of six columns.
_HEADERLESS_COLUMNS = tuple(f"field_{index}" for index in range(1, 7))
_GOOGLE_COLUMNS = ("latitude", "longitude", "area_in_meters", "confidence", "full_plus_code")


def open_csv(open_layer: Callable[..., GdalLayer]) -> Layer:
    layer = open_layer(GEOM_POSSIBLE_NAMES=",".join(WKT_COLUMNS), KEEP_GEOM_COLUMNS="NO")
    if layer.columns == _HEADERLESS_COLUMNS:
        layer = open_layer(GEOM_POSSIBLE_NAMES=_HEADERLESS_COLUMNS[4], KEEP_GEOM_COLUMNS="NO")
        layer = replace(layer, columns=_GOOGLE_COLUMNS)
    is_google_format = layer.has_geometry and set(_GOOGLE_COLUMNS[:2]) <= set(layer.columns)
    crs = layer.crs or (LONLAT if is_google_format else None)
    return replace(layer, name=layer.path.name.split(".")[0], crs=crs)


def require_geometry_column(layer: Layer) -> None:
    if not layer.has_geometry:
        raise FootprintsError(
            f"{layer.path.name} has no geometry column. Expected WKT polygons in a column named "
            f'"geometry" or "WKT". Its header: {format_list(layer.columns, 12)}. '
            "Pass a table of labels with --labels-from."
        )


def concatenate_tiles(directory: Path, tiles: Iterable[Layer], area: Area | None) -> Layer:
    """Concatenate `tiles` into one layer, loading only features in the bounding box of `area`."""
    tables, crs_values = [], set()
    for tile in tiles:
        require_geometry_column(tile)
        table = tile.read_features(area.to_crs(tile.crs).bounds if area and tile.crs else None)[1]
        tables.append(table.rename_columns([*table.column_names[:-1], ""]))
        crs_values.add(tile.crs)
    if len(crs_values) > 1:
        raise FootprintsError(
            f"The CSV files in {directory.name} have different formats or CRSs. "
            "Use a separate directory for each."
        )
    table = pa.concat_tables(tables, promote_options="permissive")
    table = table.drop_columns("").append_column("", table[""])  # move the geometry to the end
    merged_layer = replace(tile, path=directory, name=directory.name)
    return merged_layer.with_features(np.arange(1, len(table) + 1), table)
