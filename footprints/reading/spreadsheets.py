"""Read spreadsheet tables with any delimiter, title rows, comments and empty rows."""

import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pyogrio
import shapely

from footprints.errors import FootprintsError
from footprints.labels import find_column, make_class_key, normalize_value
from footprints.reading.csv_files import WKT_COLUMNS
from footprints.reading.gdal import configure_gdal_read
from footprints.reading.layer import Layer
from footprints.reading.text import decode_text
from footprints.reading.vsi import resolve_gdal_path

Grid = list[list[str]]
_TEXT_SUFFIXES, _WORKBOOK_SUFFIXES = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm", ".ods")
SUFFIXES = (*_TEXT_SUFFIXES, *_WORKBOOK_SUFFIXES, ".xls", ".xlsb", ".numbers")
_X_COLUMNS = "longitude", "lon", "lng", "long", "x", "easting"
_Y_COLUMNS = "latitude", "lat", "y", "northing"
_HEADER_SEARCH_ROWS = 100  # rows


@dataclass(frozen=True)
class Spreadsheet:
    name: str  # file name
    header: list[str]
    rows: Grid
    first_row: int  # 1-based, as displayed by a spreadsheet

    @property
    def row_labels(self) -> np.ndarray:
        return np.array(
            [f"row {self.first_row + index}" for index in range(len(self.rows))], object
        )

    def get_cells(self, name: str) -> np.ndarray:
        column_index, *duplicates = (
            index
            for index, title in enumerate(self.header)
            if _normalize_title(title) == _normalize_title(name)
        )
        if duplicates:
            raise FootprintsError(f'{self.name} has several columns "{name}". Rename all but one.')
        return np.array(
            [row[column_index].strip() if column_index < len(row) else "" for row in self.rows],
            object,
        )

    def find_cells(self, *names: str) -> np.ndarray | None:
        """Return the cells of the first of `names` that is in the header, or None."""
        matches = [
            name for name in names if _normalize_title(name) in map(_normalize_title, self.header)
        ]
        return self.get_cells(matches[0]) if matches else None

    def parse_geometries(self) -> np.ndarray | None:
        """Return geometries from a WKT column or two coordinate columns, or else None."""
        if (wkt := self.find_cells(*WKT_COLUMNS)) is not None:
            return shapely.force_2d(shapely.from_wkt(wkt, on_invalid="ignore"))
        x_cells, y_cells = (
            self._find_coordinate_column(_X_COLUMNS),
            self._find_coordinate_column(_Y_COLUMNS),
        )
        if x_cells is None or y_cells is None:
            return None
        coordinates = np.column_stack(
            [list(map(_parse_number, cells)) for cells in (x_cells, y_cells)]
        )
        points = shapely.points(coordinates)
        points[~np.isfinite(coordinates).all(axis=1)] = None
        return points

    def _find_coordinate_column(self, names: tuple[str, ...]) -> np.ndarray | None:
        """Return the coordinate column matching `names`, or None.

        Also accepts the question's name as a prefix, as survey apps write it: _location_latitude.
        """
        partial_matches = [title for title in self.header if names[0] in title.casefold()]
        return self.find_cells(*names, *(partial_matches if len(partial_matches) == 1 else []))


def read_spreadsheet(path: Path, column: str, encoding: str | None) -> Spreadsheet:
    """Return the sheet of `path` that contains `column`, whose name locates the header row.

    Sheets with identical headers are concatenated.
    """
    with configure_gdal_read(path, encoding):
        if path.suffix.lower() in _TEXT_SUFFIXES:
            grids = [
                _parse_delimited_text(path, decode_text([path.read_bytes()], encoding)[0], column)
            ]
        elif path.suffix.lower() in _WORKBOOK_SUFFIXES:
            grids = _read_workbook(path)
        else:
            raise FootprintsError(
                f"{path.name} has an unsupported format. Save it as .xlsx or .csv."
            )
    sheets = []
    for grid in grids:
        if (header_index := _find_header_row(grid, column)) is not None:
            # Blank out repeated header rows.
            rows = [[] if row == grid[header_index] else row for row in grid[header_index + 1 :]]
            sheets.append(
                Spreadsheet(
                    path.name,
                    list(map(normalize_value, grid[header_index])),
                    rows,
                    header_index + 2,
                )
            )
    if not sheets:
        widest_rows = (
            max(grid[:_HEADER_SEARCH_ROWS], key=_count_nonempty_cells, default=[]) for grid in grids
        )
        find_column(
            column,
            filter(None, (normalize_value(cell) for row in widest_rows for cell in row)),
            path.name,
        )
        raise FootprintsError(
            f'{path.name} has only the column "{column}", and no id column to join on.'
        )
    first = sheets[0]
    if any(sheet.header != first.header for sheet in sheets):
        raise FootprintsError(
            f'Several sheets of {path.name} have a column "{column}", but their headers differ. '
            "Rename the column in the sheets that do not contain the labels."
        )
    return replace(first, rows=[row for sheet in sheets for row in sheet.rows])


def convert_to_spreadsheet(layer: Layer) -> Spreadsheet:
    """Convert a `layer` without geometry, such as a .dbf, to a Spreadsheet."""
    columns = layer.read_attributes(layer.columns)[1].columns
    cells = (
        ["" if cell is None else str(cell) for cell in column.to_pylist()] for column in columns
    )
    return Spreadsheet(
        layer.path.name, list(layer.columns), list(map(list, zip(*cells, strict=True))), 1
    )


def _parse_delimited_text(path: Path, text: str, column: str) -> Grid:
    """Parse `text` with the delimiter that makes `column` a header, or else the most frequent."""
    first_lines = "".join(islice(io.StringIO(text, newline=None), _HEADER_SEARCH_ROWS))
    if "\0" in first_lines:
        raise FootprintsError(
            f"{path.name} is not plain text: it contains NUL characters. Save it as CSV in UTF-8."
        )
    delimiters = sorted(",;\t|", key=first_lines.count, reverse=True)
    with suppress(csv.Error):
        candidates = (
            delimiter
            for delimiter in delimiters
            if _find_header_row(_parse_csv(first_lines, delimiter), column) is not None
        )
        *grid, last_row = _parse_csv(f"{text}\nend", next(candidates, delimiters[0]))
        if last_row == ["end"]:
            return grid
    raise FootprintsError(f"{path.name} has an unclosed quotation mark. Remove it.")


def _parse_csv(text: str, delimiter: str) -> Grid:
    lines = io.StringIO(text, newline=None)
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def _read_workbook(path: Path) -> list[Grid]:
    gdal_path, _copy = resolve_gdal_path(path, None)
    grids = []
    for name, _ in pyogrio.list_layers(gdal_path):
        columns = pyogrio.raw.read(gdal_path, name, read_geometry=False)[3]
        grids.append(
            [list(map(_expand_scientific_notation, row)) for row in zip(*columns, strict=True)]
        )
    return grids


def _expand_scientific_notation(cell: str | None) -> str:
    """Expand scientific notation: a workbook may store an id losslessly as 5.03100000000018E+14."""
    if cell and re.fullmatch(r"\d\.\d+[Ee]\+?\d\d", cell):
        return f"{Decimal(cell):f}"
    return cell or ""


def _find_header_row(grid: Grid, column: str) -> int | None:
    """Return the index of the header row that contains `column`, or None.

    Rows with one non-empty cell are skipped, because a title may equal the column name.
    """
    for index, row in enumerate(grid[:_HEADER_SEARCH_ROWS]):
        if _count_nonempty_cells(row) > 1 and _normalize_title(column) in map(
            _normalize_title, row
        ):
            return index
    return None


def _count_nonempty_cells(row: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _normalize_title(title: str) -> str:
    return make_class_key(normalize_value(title))


def _parse_number(cell: str) -> float:
    try:
        return float(normalize("NFKC", cell).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return np.nan
