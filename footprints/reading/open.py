"""Select and open a layer in a file of any vector format."""

import re
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pyogrio
import shapely

from footprints.errors import DATA_SOURCES_HINT, FootprintsError, format_list
from footprints.labels import find_column
from footprints.reading import osm, parquet
from footprints.reading.area import Area, filter_by_area
from footprints.reading.cities.open import File, is_city_model, open_city_model
from footprints.reading.csv_files import concatenate_tiles, open_csv, require_geometry_column
from footprints.reading.gdal import GdalLayer, configure_gdal_read
from footprints.reading.layer import LONLAT, Layer
from footprints.reading.vsi import is_csv, resolve_gdal_path

GeometryTypes = dict[str, str | None]  # geometry type by layer name
LayerSelector = Callable[[GeometryTypes, Callable[[str], Layer]], str]
_NON_POLYGON_TYPES = ("Point", "LineString")


def open_footprints(
    path: Path,
    name: str | None = None,
    crs: str | None = None,
    encoding: str | None = None,
    area: Area | None = None,
) -> tuple[Layer, str]:
    """Return the layer `name` (default: the only polygon layer) and its effective CRS.

    `crs` overrides the file's CRS. `area` limits the layer to the features that intersect it.
    """
    if not path.exists():
        raise FootprintsError(
            f"{path} does not exist. Check the path to the footprints. {DATA_SOURCES_HINT}"
        )
    layer = _open_polygons(path, encoding, name, "--layer", area)
    crs = crs or layer.crs
    if crs is None or "Undefined" in crs[:40]:
        raise FootprintsError(
            f"{path.name} has no CRS. Specify one, e.g. --footprints-crs EPSG:25832."
        )
    return filter_by_area(layer, crs, area) if area else layer, crs


def open_labels(path: Path, column: str, encoding: str | None, area: Area | None) -> Layer:
    """Return the layer of `path` that contains `column`."""
    layer = _open_dataset(path, encoding, partial(_select_layer_with_column, path, column), area)
    return (
        filter_by_area(layer, layer.crs, area)
        if area and layer.crs and layer.has_geometry
        else layer
    )


def read_area(source: Path | Sequence[float], encoding: str | None) -> Area:
    """Return the area for `source`: a (west, south, east, north) box, or a file of polygons."""
    if not isinstance(source, Path):
        return Area(shapely.box(*source), None, ",".join(f"{bound:.10g}" for bound in source))
    if not source.exists():
        raise FootprintsError(
            f"{source} does not exist. --area expects a polygon file or west,south,east,north."
        )
    layer = _open_polygons(source, encoding)
    geometry = shapely.union_all(layer.read_shapes().to_polygons())
    if geometry.is_empty:
        raise FootprintsError(f"{source.name} contains no polygons; --area requires at least one.")
    return Area(geometry, layer.crs, source.name)


def _open_polygons(
    path: Path,
    encoding: str | None,
    name: str | None = None,
    option: str | None = None,
    area: Area | None = None,
) -> Layer:
    layer = _open_dataset(
        path,
        encoding,
        lambda geometry_types, _: _select_polygon_layer(path, name, geometry_types, option),
        area,
    )
    require_geometry_column(layer)
    return layer


def _open_dataset(
    path: Path, encoding: str | None, select_layer: LayerSelector, area: Area | None = None
) -> Layer:
    """Open `path` with the reader for its format.

    `area` limits memory use for formats that are loaded eagerly.
    """
    with configure_gdal_read(path, encoding):
        files = _list_files(path)
        if any(file.name.lower().endswith(".shp") for file in files):  # ignore accompanying files
            files = []
        if tiles := list(filter(is_city_model, files)):
            return open_city_model(path, tiles, encoding)
        disk_files = [file for file in files if isinstance(file, Path)]
        if parquet_paths := [
            file for file in disk_files if file.suffix.lower() in parquet.SUFFIXES
        ]:
            return parquet.ParquetLayer.open(path, parquet_paths, encoding)
        if path.is_dir() and (csv_paths := [file for file in disk_files if is_csv(file.name)]):
            return concatenate_tiles(
                path, (_open_dataset(file, encoding, select_layer) for file in csv_paths), area
            )
        gdal_path, temporary_copy = resolve_gdal_path(path, encoding)
        open_layer = partial(GdalLayer.open, path, gdal_path, encoding, temporary_copy)
        if is_csv(gdal_path):
            return open_csv(open_layer)
        geometry_types = dict(pyogrio.list_layers(gdal_path).tolist())
        if osm.is_extract(gdal_path, geometry_types):
            return osm.read_extract(path, gdal_path, area.to_crs(LONLAT).bounds if area else None)
        return open_layer(layer=select_layer(geometry_types, lambda name: open_layer(layer=name)))


def _list_files(path: Path) -> list[File]:
    """List the files in a directory or ZIP archive, or return `[path]` for a single file.

    City models and open footprint datasets are distributed as many files.
    """
    if path.is_dir():
        return [file for entry in sorted(path.glob("[!._]*")) for file in _list_files(entry)]
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        archive = zipfile.ZipFile(path)
        return [zipfile.Path(archive, name) for name in sorted(archive.namelist())]
    return [path]


def _select_polygon_layer(
    path: Path, name: str | None, geometry_types: GeometryTypes, option: str | None
) -> str:
    """Return `name` if it is a spatial layer, or the only polygon layer if `name` is None."""
    if name is not None:
        if not geometry_types.get(name):
            layers = format_list(
                layer for layer, geometry_type in geometry_types.items() if geometry_type
            )
            raise FootprintsError(f'{path.name} has no layer "{name}". Its layers: {layers}.')
        return name
    polygon_layers = _exclude_auxiliary_layers(
        [
            layer
            for layer, geometry_type in geometry_types.items()
            if geometry_type
            and not any(type_name in geometry_type for type_name in _NON_POLYGON_TYPES)
        ]
    )
    if len(polygon_layers) > 1:
        advice = f"Choose one with {option}" if option else "Save one to a separate file"
        raise FootprintsError(
            f"{path.name} has several polygon layers: {format_list(polygon_layers)}. {advice}."
        )
    if not polygon_layers:
        layer_descriptions = format_list(
            f"{layer} ({geometry_type or 'a table'})"
            for layer, geometry_type in geometry_types.items()
        )
        raise FootprintsError(
            f"{path.name} has no polygon layer, only: {layer_descriptions}. "
            "Footprints and areas must be polygons. Pass points and tables with --labels-from."
        )
    return polygon_layers[0]


def _select_layer_with_column(
    path: Path, column: str, geometry_types: GeometryTypes, open_layer: Callable[[str], Layer]
) -> str:
    """Return the name of the layer that contains `column`."""
    layer_names = _exclude_auxiliary_layers(list(geometry_types))
    columns = {name: open_layer(name).columns for name in layer_names}
    matched_column = find_column(column, dict.fromkeys(sum(columns.values(), ())), path.name)
    matching_layers = [name for name in layer_names if matched_column in columns[name]]
    if len(matching_layers) > 1:  # GPX and KML files contain empty layers
        matching_layers = [
            name
            for name in matching_layers
            if len(open_layer(name).read_attributes([matched_column])[0])
        ]
    if len(matching_layers) > 1:
        raise FootprintsError(
            f'Several layers of {path.name} have a column "{matched_column}": '
            f"{format_list(matching_layers)}. Save the label layer to a separate file."
        )
    return (matching_layers or layer_names)[0]


def _exclude_auxiliary_layers(layers: list[str]) -> list[str]:
    """Return `layers` without the planes and archive layers that accompany an output's layer."""
    return [
        layer
        for layer in layers
        if re.sub(r"_(planes|removed(_\d+)?)$", "", layer) not in set(layers) - {layer}
    ]
