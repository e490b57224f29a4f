"""Layers read through GDAL."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio

from footprints.reading.layer import Box, Layer, Rows, wrap_read_errors
from footprints.reading.shapes import Shapes, convert_meshes, has_meshes
from footprints.reading.text import decode_table, decode_text

_LATIN1 = "ISO-8859-1"  # maps every byte to a character, so nothing is lost before decoding


@dataclass(frozen=True, kw_only=True)
class GdalLayer(Layer):
    gdal_path: str  # the file, a temporary copy or an archive member
    open_options: dict[str, Any]  # pyogrio keyword arguments: the layer and driver options
    stored_names: tuple[str, ...]  # column names as GDAL reports them
    encoding: str | None
    copy: object = field(default=None, repr=False)  # keeps the temporary copy alive

    @classmethod
    def open(
        cls, path: Path, readable: str, encoding: str | None, copy: object = None, **selection: Any
    ) -> "GdalLayer":
        # A Shapefile's column names may need the encoding too.
        has_explicit_encoding = encoding and path.suffix.lower() == ".shp"
        with configure_gdal_read(path, encoding):
            info = pyogrio.read_info(
                readable, encoding=_LATIN1 if has_explicit_encoding else None, **selection
            )
            names = stored_names = list(info["fields"])
            is_shapefile = info["driver"] == "ESRI Shapefile"
            assumes_encoding = is_shapefile and not encoding and info["encoding"] == _LATIN1
            if is_shapefile and (encoding or assumes_encoding):
                selection["encoding"], encoding = _LATIN1, encoding or "cp1252"
                stored_names = list(pyogrio.read_info(readable, **selection)["fields"])
                names = decode_text([name.encode("latin-1") for name in stored_names], encoding)
        return cls(
            path=path,
            name=info["layer_name"],
            driver=info["driver"],
            crs=info["crs"],
            columns=tuple(names),
            key=info["fid_column"] if info["fid_column"] not in (*names, "OGC_FID") else "",
            has_geometry=bool(info["geometry_type"]),
            assumes_encoding=assumes_encoding,
            gdal_path=readable,
            open_options=selection,
            stored_names=tuple(stored_names),
            encoding=encoding,
            copy=copy,
        )

    def read_shapes(self) -> Shapes:
        """Return the 2D geometries. Arrow is not used, because it cannot linearise curves."""
        with configure_gdal_read(self.path, self.encoding):
            _, fids, wkb, _ = pyogrio.raw.read(
                self.gdal_path, columns=[], force_2d=True, return_fids=True, **self.open_options
            )
        if has_meshes(pa.array(wkb, pa.large_binary())):
            wkb = convert_meshes(wkb)
        fids = self._ensure_valid_fids(fids)
        order = np.argsort(fids)
        return Shapes(fids[order], wkb[order])

    def read_attributes(self, columns: Sequence[str]) -> Rows:
        stored_names = [self.stored_names[self.columns.index(name)] for name in columns]
        return self._read_rows(columns=stored_names, read_geometry=False)

    def read_features(self, box: Box | None = None, most: int | None = None) -> Rows:
        fids, table = self._read_rows(bbox=box, max_features=most)
        if has_meshes(wkb := table.columns[-1]):
            faces = pa.array(convert_meshes(wkb.to_numpy()), pa.large_binary())
            table = table.set_column(table.num_columns - 1, "", faces)
        return fids, table

    def _read_rows(self, **read_options: Any) -> Rows:
        with configure_gdal_read(self.path, self.encoding):
            _, table = pyogrio.read_arrow(
                self.gdal_path,
                return_fids=True,
                datetime_as_string=True,
                **read_options,
                **self.open_options,
            )
            fids, table = (
                self._ensure_valid_fids(table.column(0).to_numpy()),
                table.remove_column(0),
            )
            table = decode_table(table, self.encoding, "encoding" in self.open_options)
        if self.stored_names != self.columns:
            names = dict(zip(self.stored_names, self.columns, strict=True))
            table = table.rename_columns([names.get(name, name) for name in table.column_names])
        if (np.diff(fids) < 0).any():
            return np.sort(fids), table.take(np.argsort(fids)) if table.num_columns else table
        return fids, table

    def _ensure_valid_fids(self, fids: np.ndarray) -> np.ndarray:
        """Return `fids` if they are valid keys, and otherwise 1-based row numbers.

        GeoJSON and GML derive fids from ids, which may be duplicated or negative.
        """
        are_valid_keys = np.diff(np.sort(fids)).all() and (
            self.driver == "GPKG" or (fids >= 0).all()
        )
        return fids if are_valid_keys else np.arange(1, len(fids) + 1)


@contextmanager
def configure_gdal_read(path: Path, encoding: str | None = None) -> Iterator[None]:
    """Configure GDAL for reading `path`, and convert its errors to FootprintsError.

    Prevents GDAL from writing next to the inputs and from downloading GML schemas.
    """
    settings = {
        "CPL_TMPDIR": tempfile.gettempdir(),
        "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",
        "GML_DOWNLOAD_SCHEMA": "NO",
        "GML_DOWNLOAD_WFS_SCHEMA": "NO",
        # Read workbooks as grids of text. As open options, these would apply to only one sheet.
        **dict.fromkeys(["OGR_XLSX_HEADERS", "OGR_ODS_HEADERS"], "DISABLE"),
        **dict.fromkeys(["OGR_XLSX_FIELD_TYPES", "OGR_ODS_FIELD_TYPES"], "STRING"),
    }
    previous_settings = {name: pyogrio.get_gdal_config_option(name) for name in settings}
    pyogrio.set_gdal_config_options(settings)
    try:
        with wrap_read_errors(path, encoding):
            yield
    finally:
        pyogrio.set_gdal_config_options(previous_settings)
