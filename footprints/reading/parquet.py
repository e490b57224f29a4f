"""Read GeoParquet, which pyogrio's GDAL cannot open: one file, or a directory as in Overture."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import shapely

from footprints.errors import FootprintsError
from footprints.reading.layer import LONLAT, Box, Layer, Rows, wrap_read_errors
from footprints.reading.shapes import Shapes
from footprints.reading.text import decode_table

SUFFIXES = (".parquet", ".geoparquet")


@dataclass(frozen=True, kw_only=True)
class ParquetLayer(Layer):
    """A GeoParquet layer. A fid is the 1-based row number across all `files`."""

    files: Sequence[Path]
    geometry: str
    geometry_metadata: dict[str, Any]  # GeoParquet metadata of the geometry column
    encoding: str | None

    @classmethod
    def open(cls, path: Path, files: Sequence[Path], encoding: str | None) -> "ParquetLayer":
        with wrap_read_errors(path):
            schema = pq.read_schema(files[0])
        if b"geo" not in (schema.metadata or {}):
            raise FootprintsError(
                f"{path.name} is a Parquet file with no geometry metadata. Save it as GeoParquet."
            )
        geo = json.loads(schema.metadata[b"geo"])
        geometry_metadata = geo["columns"][geometry := geo["primary_column"]]
        crs = geometry_metadata.get("crs", LONLAT)
        internal_columns = {geometry, *_get_bbox_covering(geometry_metadata).get("xmin", [])[:1]}
        return cls(
            path=path,
            name=path.stem,
            driver="Parquet",
            crs=json.dumps(crs) if isinstance(crs, dict) else crs,
            columns=tuple(name for name in schema.names if name not in internal_columns),
            files=files,
            geometry=geometry,
            geometry_metadata=geometry_metadata,
            encoding=encoding,
        )

    def read_shapes(self) -> Shapes:
        with wrap_read_errors(self.path):
            fids, table = _concatenate_groups(self._iter_row_groups([self.geometry]))
            shapes = self._decode_geometries(table)
        return Shapes(fids, shapely.to_wkb(shapes, output_dimension=2, flavor="iso"))

    def read_attributes(self, columns: Sequence[str]) -> Rows:
        with wrap_read_errors(self.path, self.encoding):
            fids, table = _concatenate_groups(self._iter_row_groups(columns))
            return fids, decode_table(table, self.encoding)

    def read_features(self, box: Box | None = None, most: int | None = None) -> Rows:
        with wrap_read_errors(self.path, self.encoding):
            groups = islice(
                self._iter_row_groups([*self.columns, self.geometry], box), 2 if most else None
            )
            fids, table = _concatenate_groups(
                self._convert_to_wkb(f[:most], t[:most], box) for f, t in groups
            )
            return fids, decode_table(table, self.encoding)

    def _iter_row_groups(self, columns: Sequence[str], box: Box | None = None) -> Iterator[Rows]:
        """Yield an empty group, then the row groups that may intersect `box`."""
        yield np.empty(0, int), pq.read_schema(self.files[0]).empty_table().select(columns)
        first_fid = 1
        for path in self.files:
            with pq.ParquetFile(path) as file:
                selected_groups = (
                    self._find_intersecting_groups(path, box)
                    if box and _get_bbox_covering(self.geometry_metadata)
                    else None
                )
                for group_index in range(file.num_row_groups):
                    row_count = file.metadata.row_group(group_index).num_rows
                    if selected_groups is None or group_index in selected_groups:
                        table = file.read_row_group(group_index, list(columns)).select(columns)
                        yield np.arange(first_fid, first_fid + row_count), table
                    first_fid += row_count

    def _find_intersecting_groups(self, path: Path, box: Box) -> set[int]:
        """Return the row groups of `path` whose bbox column statistics intersect `box`."""
        bbox_fields = {
            name: ds.field(*column)
            for name, column in _get_bbox_covering(self.geometry_metadata).items()
        }
        west, south, east, north = box
        overlaps_x = (bbox_fields["xmin"] <= east) & (bbox_fields["xmax"] >= west)
        overlaps_y = (bbox_fields["ymin"] <= north) & (bbox_fields["ymax"] >= south)
        (fragment,) = ds.dataset(path).get_fragments()
        return {group.id for group in fragment.subset(overlaps_x & overlaps_y).row_groups}

    def _convert_to_wkb(self, fids: np.ndarray, table: pa.Table, box: Box | None) -> Rows:
        shapes = self._decode_geometries(table)
        if box:
            in_box = shapely.intersects(shapely.box(*box), shapes)
            fids, table, shapes = fids[in_box], table.filter(in_box), shapes[in_box]
        wkb = pa.array(shapely.to_wkb(shapes, flavor="iso", output_dimension=3), pa.binary())
        return fids, table.drop_columns(self.geometry).append_column(self.geometry, wkb)

    def _decode_geometries(self, table: pa.Table) -> np.ndarray:
        column, encoding = table[self.geometry], self.geometry_metadata["encoding"].lower()
        if encoding == "wkb" or not len(table):
            return shapely.from_wkb(column.to_numpy(), on_invalid="fix")
        metadata = {"ARROW:extension:name": f"geoarrow.{encoding}"}
        schema = pa.schema([pa.field("shape", column.type, metadata=metadata)])
        return geopandas.GeoDataFrame.from_arrow(pa.table([column], schema=schema))[
            "shape"
        ].to_numpy()


def _get_bbox_covering(geometry_metadata: dict[str, Any]) -> dict[str, list[str]]:
    return geometry_metadata.get("covering", {}).get("bbox", {})


def _concatenate_groups(groups: Iterator[Rows]) -> Rows:
    fids, tables = zip(*groups, strict=True)
    return np.concatenate(fids), pa.concat_tables(tables, promote_options="permissive")
