"""Format-independent vector layer. Rows are identified by fid, never by position."""

import re
import warnings
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from pyogrio.errors import DataLayerError, DataSourceError

from footprints.errors import FootprintsError
from footprints.reading.shapes import Shapes, flatten_wkb
from footprints.reading.text import make_encoding_error

Box = tuple[float, float, float, float]  # west, south, east, north
Rows = tuple[np.ndarray, pa.Table]  # ascending fids, and the corresponding values
LONLAT = "EPSG:4326"
_READ_ERRORS = (
    DataSourceError,
    DataLayerError,
    pa.ArrowException,
    BadZipFile,
    zlib.error,
    OSError,
    EOFError,
)


@dataclass(frozen=True, kw_only=True)
class Layer(ABC):
    path: Path
    name: str
    driver: str
    crs: str | None  # as declared in the file
    columns: tuple[str, ...]
    key: str = ""  # name of the fid column, if the format has one
    has_geometry: bool = True
    assumes_encoding: bool = False

    @abstractmethod
    def read_shapes(self) -> Shapes: ...

    @abstractmethod
    def read_attributes(self, columns: Sequence[str]) -> Rows:
        """Return the fids and the unmodified values of `columns`."""

    @abstractmethod
    def read_features(self, box: Box | None = None, most: int | None = None) -> Rows:
        """Return the fids and all attributes, with WKB geometry as the last column.

        The bounding box and the row limit are optimisation hints: a format may return more rows.
        """

    def with_features(self, fids: np.ndarray, table: pa.Table) -> "LoadedLayer":
        """Return an in-memory layer with the same metadata and the features `fids` and `table`."""
        metadata = {name: getattr(self, name) for name in Layer.__annotations__}
        metadata["columns"] = tuple(table.column_names[:-1])
        return LoadedLayer(**metadata, fids=fids, table=table)


@dataclass(frozen=True, kw_only=True)
class LoadedLayer(Layer):
    """An in-memory layer, filtered to an area or assembled by a reader."""

    fids: np.ndarray
    table: pa.Table

    def read_shapes(self) -> Shapes:
        return Shapes(self.fids, flatten_wkb(self.table.columns[-1]))

    def read_attributes(self, columns: Sequence[str]) -> Rows:
        return self.fids, self.table.select([self.columns.index(name) for name in columns])

    def read_features(self, box: Box | None = None, most: int | None = None) -> Rows:
        return self.fids, self.table


@contextmanager
def wrap_read_errors(path: Path, encoding: str | None = None) -> Iterator[None]:
    """Convert library errors from reading `path` to FootprintsError, and suppress warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnicodeDecodeError as error:
        raise make_encoding_error(path, encoding, error) from None
    except _READ_ERRORS as error:
        # Strip the directories from quoted paths.
        cause = re.sub(r"'[^']*[/\\]", "'", str(error).split(";")[0]).rstrip(". ")
        raise FootprintsError(
            f"{path.name} cannot be read ({cause}). Check that the file is complete, or export it "
            "as a GeoPackage."
        ) from None
