"""A lazily read layer of footprints."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from footprints.columns import TaskColumns
from footprints.copying import require_copyable
from footprints.labels import (
    find_column,
    is_label_type,
    normalize_check,
    normalize_column,
    normalize_value,
)
from footprints.reading.open import open_footprints, read_area
from footprints.reading.shapes import Shapes
from footprints.reading.text import is_ascii
from roofcl import progress
from roofcl.data.inputs import compute_vector_signature
from roofcl.data.label_files import JoinedLabels
from roofcl.data.matching import BuildingKeys
from roofcl.errors import RoofclError
from roofcl.options import InputOptions
from roofcl.workspace import files
from tiles.ground import parse_crs
from tiles.outlines import Outlines
from tiles.status import Status

_AREA_MARGIN = 2e-4  # degrees


class Buildings:
    """A footprint layer. Every array is in fid order."""

    def __init__(self, path: Path, options: InputOptions) -> None:
        self.name, self.options, self.file_signature = (
            path.name,
            options,
            compute_vector_signature(path),
        )
        area = read_area(options.area, options.encoding) if options.area else None
        self.layer, self.crs = open_footprints(
            path, options.layer, options.footprints_crs, options.encoding, area
        )
        self.join_cache: dict[str, JoinedLabels] = {}  # cache of labels joined from other files
        self.id_column = options.id and self.resolve_column(options.id)
        self._is_copyable = False
        self._checks: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.shapes.fids)

    @cached_property
    def shapes(self) -> Shapes:
        return self.layer.read_shapes()

    @cached_property
    def outlines(self) -> Outlines:
        return Outlines.from_polygons(self.shapes.to_polygons(), self.crs)

    @cached_property
    def building_keys(self) -> BuildingKeys:
        return BuildingKeys.from_signatures(self.outlines.compute_signatures(), self._read_ids())

    @cached_property
    def geometry_digest(self) -> str:
        return files.compute_digest(self.shapes.compute_digest(), self.crs)

    @property
    def columns(self) -> list[str]:
        """The column names, including the fid column, which a label table may use as its key."""
        return [*self.layer.columns, *filter(None, [self.layer.key])]

    def resolve_column(self, column: str) -> str:
        return find_column(column, self.columns, self.name)

    def read_text_column(
        self, column: str, clean: Callable[[object], str] = normalize_value
    ) -> np.ndarray:
        if (column := self.resolve_column(column)) == self.layer.key:
            return self.shapes.fids.astype(str).astype(object)
        fids, table = self.layer.read_attributes([column])
        if not np.array_equal(fids, self.shapes.fids):
            raise self._make_changed_error()
        return normalize_column(table.column(0), clean)

    def read_attributes(self) -> pa.Table:
        """Return every column that can serve as the label column or the id column."""
        fids, table = self.layer.read_attributes(self.layer.columns)
        column_indices = [
            index for index, data_type in enumerate(table.schema.types) if is_label_type(data_type)
        ]
        key_columns = {self.layer.key: fids} if self.layer.key else {}
        return pa.table(
            {table.field(index).name: table.column(index) for index in column_indices} | key_columns
        )

    def require_copyable(self) -> None:
        """Raise an error before any processing if the layer cannot be copied to the output."""
        if self._is_copyable:
            return
        parse_crs(self.crs)
        columns = self.read_attributes().columns  # reading raises an error on invalid text
        if self.layer.assumes_encoding and not all(map(is_ascii, columns)):
            progress.log_message(
                f"{self.name} declares no encoding, so any text that is not UTF-8 is read as "
                "Windows-1252. Set a different encoding with --encoding."
            )
        require_copyable(self.layer, self.crs)
        self._is_copyable = True

    def read_checks(self, task: str) -> np.ndarray:
        """Return the check column of `task`, cached on first read; empty strings if absent."""
        if task not in self._checks:
            self._checks[task] = np.full(len(self), "", object)
            if (column := TaskColumns(task).checked) in self.layer.columns:
                self._checks[task] = self.read_text_column(column, normalize_check)
        return self._checks[task]

    def suggest_area(self, statuses: np.ndarray) -> str | None:
        """Return an `--area` box around the covered buildings, if most are outside the imagery."""
        outside = statuses == Status.outside_imagery
        lonlat = self.outlines.lonlat[~outside & (statuses != Status.no_geometry)]
        if 2 * outside.sum() <= len(self) or not len(lonlat):
            return None
        bounds = *(lonlat.min(axis=0) - _AREA_MARGIN), *(lonlat.max(axis=0) + _AREA_MARGIN)
        return ",".join(f"{bound:.4f}" for bound in bounds)

    @property
    def has_changed(self) -> bool:
        return compute_vector_signature(self.layer.path) != self.file_signature

    def require_unchanged(self) -> None:
        """Raise an error if the geometries changed on disk, since results are joined by fid."""
        if not self.has_changed:
            return
        if (
            Buildings(self.layer.path, self.options).shapes.compute_digest()
            != self.shapes.compute_digest()
        ):
            raise self._make_changed_error()

    def _make_changed_error(self) -> RoofclError:
        return RoofclError(
            f"The buildings of {self.name} changed while roofcl was running. Nothing was "
            "written: run the command again."
        )

    def _read_ids(self) -> np.ndarray | None:
        return self.read_text_column(self.id_column) if self.id_column else None
