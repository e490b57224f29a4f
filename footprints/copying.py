"""Copy the user's entire layer into a new GeoPackage, preserving fids."""

import json
import re
import shutil
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from footprints.errors import FootprintsError
from footprints.geopackage import casefold_name, connect_read_only, copy_database, has_table
from footprints.reading.gdal import GdalLayer
from footprints.reading.layer import Layer, Rows
from footprints.reading.shapes import get_wkb_types
from footprints.reading.vsi import is_pyogrio_safe_path

_WKB_TYPES = {3: "Polygon", 6: "MultiPolygon", 1003: "Polygon Z", 1006: "MultiPolygon Z"}
_SUPPORTED_TYPE_PATTERN = re.compile(
    r"bool|u?int(8|16|32)|int64|float|double|(large_)?(string|binary)|date32.*|timestamp.*"
    r"|time(32|64).*|decimal128.*|fixed_size_binary.*|extension<arrow\.json>"
)
_MAX_COLUMNS = 1800  # SQLite's limit is 2,000; the rest is reserved for result columns
_TRIAL_ROW_COUNT = 100


def copy_layer(layer: Layer, crs: str, target: Path) -> str:
    """Copy `layer` to the GeoPackage `target`, and return the layer's name there.

    A GeoPackage that is copied page by page keeps its other layers and styles.
    """
    if source := _find_copyable_geopackage(layer, crs):
        copy_database(source, target)
        return layer.name
    return _write_layer(layer, layer.read_features(), crs, target)


def require_copyable(layer: Layer, crs: str) -> None:
    """Write a few rows of `layer` to a temporary file, to fail early if it cannot be copied."""
    _check_column_count(layer, len(layer.columns))
    if _find_copyable_geopackage(layer, crs):
        return
    fids, table = layer.read_features(most=_TRIAL_ROW_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        rows = fids[:_TRIAL_ROW_COUNT], table[:_TRIAL_ROW_COUNT]
        _write_layer(layer, rows, crs, Path(directory, "trial.gpkg"))


def reserve_unique_name(name: str, used_names: set[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`, and add it to that set.

    Names are compared case-insensitively, as in SQLite.
    """
    candidate, suffix = name, 1
    while casefold_name(candidate) in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    used_names.add(casefold_name(candidate))
    return candidate


def _find_copyable_geopackage(layer: Layer, crs: str) -> Path | None:
    """Return the path of the layer's GeoPackage if it can be copied page by page, or None."""
    if not (isinstance(layer, GdalLayer) and layer.driver == "GPKG" and crs == layer.crs):
        return None
    if layer.path.suffix.lower() in (".zip", ".gz"):
        return None
    if layer.encoding:
        try:
            replace(layer, encoding=None).read_attributes(layer.columns)
        except FootprintsError:  # its text must be decoded
            return None
    with connect_read_only(source := Path(layer.gdal_path)) as db:
        return source if has_table(db, layer.name) else None  # cannot add columns to a view


def _write_layer(layer: Layer, rows: Rows, crs: str, target: Path) -> str:
    if not is_pyogrio_safe_path(target):
        with tempfile.TemporaryDirectory() as directory:
            name = _write_layer(layer, rows, crs, safe_path := Path(directory, "copy.gpkg"))
            shutil.move(safe_path, target)
        return name
    # GDAL rejects names that start with a symbol or with the prefix of a system table.
    reserved_pattern = r"^(?=\W|gpkg|sqlite_|rtree_|layer_styles$|roofcl_output$|$)"
    name = re.sub(reserved_pattern, "_", layer.name, flags=re.IGNORECASE)
    table = _build_geopackage_table(layer, rows)
    key, *_, geometry = table.column_names
    try:
        with warnings.catch_warnings(action="ignore"):
            pyogrio.write_arrow(
                table,
                target,
                layer=name,
                driver="GPKG",
                geometry_name=geometry,
                geometry_type=_detect_geometry_type(table[geometry]),
                crs=crs if crs == layer.crs else CRS(crs).to_wkt(),  # GDAL rejects "25832"
                dataset_options={"VERSION": "1.2"},  # older QGIS warns about later versions
                layer_options={"FID": key, "GEOMETRY_NAME": geometry},
            )
    except (DataLayerError, DataSourceError) as error:
        raise FootprintsError(
            f"{layer.path.name} cannot be copied to a GeoPackage ({error}). "
            "Check the free disk space, or fix the reported error."
        ) from None
    return name


def _build_geopackage_table(layer: Layer, rows: Rows) -> pa.Table:
    """Return the fids, attributes and geometry with names and types valid in a GeoPackage."""
    fids, table = rows
    geometry, table = table.columns[-1], table.remove_column(table.num_columns - 1)
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    _check_column_count(layer, table.num_columns)
    used_names: set[str] = set()
    columns = list(map(_convert_column, table.columns))
    fields = [
        field.with_name(
            reserve_unique_name(field.name.replace("\0", "") or "unnamed", used_names)
        ).with_type(column.type)
        for field, column in zip(table.schema, columns, strict=True)
    ]
    key = layer.key if layer.driver == "GPKG" else ""
    key, geometry_name = (
        reserve_unique_name(key or "fid", used_names),
        reserve_unique_name("geom", used_names),
    )
    schema = pa.schema([(key, pa.int64()), *fields, (geometry_name, geometry.type)])
    return pa.table([fids, *columns, geometry], schema=schema)


def _check_column_count(layer: Layer, column_count: int) -> None:
    if column_count > _MAX_COLUMNS:
        raise FootprintsError(
            f"{layer.path.name} has {column_count:,} columns, but the output supports at most "
            f"{_MAX_COLUMNS:,}. Remove some columns."
        )


def _convert_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert `column` to a type that SQLite supports: nested types to JSON, others to text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if _SUPPORTED_TYPE_PATTERN.fullmatch(str(column.type)):
        return column
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        try:
            return column.cast(pa.float64() if pa.types.is_floating(column.type) else pa.int64())
        except pa.ArrowInvalid:
            return column.cast(pa.string())
    is_nested = pa.types.is_nested(column.type)
    to_text = json.JSONEncoder(ensure_ascii=False, default=str).encode if is_nested else str
    chunks = (chunk.to_pylist(maps_as_pydicts="lossy") for chunk in column.chunks)
    texts = [[None if value is None else to_text(value) for value in chunk] for chunk in chunks]
    return pa.chunked_array(texts, pa.large_string())


def _detect_geometry_type(wkb: pa.ChunkedArray) -> str:
    """Return the geometry type of `wkb`. A Shapefile declares Polygon even for MultiPolygons."""
    type_codes = get_wkb_types(wkb)
    return _WKB_TYPES.get(type_codes.pop(), "Unknown") if len(type_codes) == 1 else "Unknown"
