"""Read building labels from a column of the footprints, or join them from another file."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from footprints import joining
from footprints.errors import format_list
from footprints.labels import (
    Vocabulary,
    find_column,
    is_placeholder,
    is_unclear,
    make_class_key,
    normalize_column,
    normalize_value,
)
from footprints.reading import spreadsheets
from footprints.reading.area import Area, reproject_geometries
from footprints.reading.open import open_labels
from roofcl import progress
from roofcl.data.inputs import compute_vector_signature
from roofcl.data.label_files import JoinedLabels, is_label_file_cached_only
from roofcl.data.labels import build_vocabulary
from roofcl.errors import RoofclError
from roofcl.options import LabelOptions
from roofcl.results import JoinResult
from roofcl.scene.buildings import Buildings
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace

_MAX_JOIN_DISTANCE = 1.0  # maximum metres from a point to a building, if no other is as near


@dataclass(frozen=True)
class _LabelRows:
    """The rows of a label file, and their matches to buildings."""

    texts: np.ndarray
    row_names: np.ndarray  # row identifiers for messages
    pairs: joining.IndexPairs
    joined_by: str


def read_building_labels(
    buildings: Buildings, options: LabelOptions, workspace: Workspace
) -> np.ndarray:
    if options.labels_from:
        return join_labels(buildings, options, workspace).get_labels(buildings.building_keys)
    if options.labels:
        return buildings.read_text_column(options.labels)
    return np.full(len(buildings), "", object)


def join_labels(buildings: Buildings, options: LabelOptions, workspace: Workspace) -> JoinedLabels:
    """Join the labels of `options.labels_from` to `buildings`, and log the match counts.

    The result is cached per version of the file.
    """
    path, column = files.normalize_path(options.labels_from or ""), options.labels
    if not column:
        raise RoofclError(f"Specify the label column of {path.name} with --labels.")
    id_column, vocabulary = options.id or buildings.options.id, build_vocabulary(vars(options))
    encoding = options.encoding or buildings.options.encoding
    key = files.compute_digest(
        path, compute_vector_signature(path), column, id_column, encoding, vocabulary
    )
    if key in buildings.join_cache:
        return buildings.join_cache[key]
    if is_label_file_cached_only(workspace, options):
        progress.log_message(f"{path} is missing, so the labels last imported from it are used.")
        joined = JoinedLabels.load(workspace, options)
    elif not path.exists():
        raise RoofclError(f"{path} does not exist. Check the path after --labels-from.")
    else:
        rows = _read_label_rows(path, column, encoding, id_column, buildings)
        joined = _resolve_labels(rows, vocabulary, buildings, path.name)
    buildings.join_cache[key] = joined
    return joined


def _read_label_rows(
    path: Path, column: str, encoding: str | None, id_column: str | None, buildings: Buildings
) -> _LabelRows:
    if path.suffix.lower() in spreadsheets.SUFFIXES:
        sheet = spreadsheets.read_spreadsheet(path, column, encoding)
        return _match_spreadsheet_rows(sheet, column, id_column, buildings)
    area = None
    if buildings.options.area:  # a building may extend beyond the area itself
        box = shapely.box(*shapely.total_bounds(buildings.outlines.polygons))
        area = Area(box, buildings.crs, "of the buildings")
    layer = open_labels(path, column, encoding, area)
    column = find_column(column, layer.columns, path.name)
    if not layer.has_geometry:
        return _match_spreadsheet_rows(
            spreadsheets.convert_to_spreadsheet(layer), column, id_column, buildings
        )
    fids, table = layer.read_attributes([column])
    pairs = _match_by_location(layer.read_shapes().to_geometries(), layer.crs, buildings)
    names = np.array([f"fid {fid}" for fid in fids], object)
    return _LabelRows(normalize_column(table.column(0)), names, pairs, "by place")


def _match_spreadsheet_rows(
    sheet: spreadsheets.Spreadsheet, column: str, id_column: str | None, buildings: Buildings
) -> _LabelRows:
    """Match the rows of `sheet` to `buildings` by `id_column` if present, else by location."""
    texts = np.array(list(map(normalize_value, sheet.get_cells(column))), object)
    if id_column and (ids := sheet.find_cells(id_column)) is not None:
        pairs = joining.join_by_id(ids, buildings.read_text_column(id_column), sheet.name)
        return _LabelRows(texts, ids, pairs, f'by "{id_column}"')
    if (geometries := sheet.parse_geometries()) is not None:
        return _LabelRows(
            texts, sheet.row_labels, _match_by_location(geometries, None, buildings), "by place"
        )
    if id_column:
        raise RoofclError(
            f'{sheet.name} has no column "{id_column}" to join by. Rename its id column to '
            "match, or choose another --id. Its columns: "
            f"{format_list(filter(None, sheet.header))}."
        )
    sheet_keys = set(map(make_class_key, sheet.header)) - {make_class_key(column)}
    common_columns = [name for name in buildings.columns if make_class_key(name) in sheet_keys]
    raise RoofclError(
        f"{sheet.name} has no coordinate columns (lon and lat, or x and y), so it must be "
        f"joined by an id column that {buildings.name} also has. Specify it with --id. "
        f"Common columns: {format_list(common_columns) or 'none'}."
    )


def _match_by_location(
    geometries: np.ndarray, crs: str | None, buildings: Buildings
) -> joining.IndexPairs:
    outlines = buildings.outlines
    metres_per_unit = np.nanmedian(abs(outlines.to_metres).max(axis=(1, 2)))
    return joining.join_by_location(
        reproject_geometries(geometries, crs, buildings.crs),
        outlines.polygons,
        _MAX_JOIN_DISTANCE / metres_per_unit,
    )


def _resolve_labels(
    rows: _LabelRows, vocabulary: Vocabulary, buildings: Buildings, file_name: str
) -> JoinedLabels:
    """Return a label for each building whose matching `rows` all agree on the class."""
    classes = vocabulary.translate(rows.texts)
    uninformative = {
        text for text in set(rows.texts) if not text or is_placeholder(text) or is_unclear(text)
    }
    is_informative = (classes != "") | np.array(
        [text not in uninformative for text in rows.texts], bool
    )
    rows_by_building = defaultdict(list)
    for label_row, building_row in rows.pairs[:, is_informative[rows.pairs[0]]].T.tolist():
        rows_by_building[building_row].append(label_row)
    conflicting = {
        row
        for row in rows_by_building
        if len({make_class_key(classes[index]) for index in rows_by_building[row]}) > 1
    }
    consistent = np.array(sorted(rows_by_building.keys() - conflicting), int)
    unmatched = np.setdiff1d(np.flatnonzero(is_informative), rows.pairs[0])
    counts = JoinResult(
        file_name,
        int(is_informative.sum()) - len(unmatched),
        len(unmatched),
        len(consistent),
        len(conflicting),
    )
    if not rows_by_building:
        raise _make_empty_join_error(rows, unmatched, buildings, file_name)

    conflicts = (
        " and ".join(dict.fromkeys(rows.row_names[rows_by_building[row]]))
        for row in sorted(conflicting)
    )
    progress.log_message(
        f"{file_name}, joined {rows.joined_by}: {counts.matched:,} label(s) matched, and "
        f"{counts.labelled:,} building(s) were labelled. {counts.unmatched:,} matched no "
        f"building{_format_examples(rows.row_names[unmatched[:6]])}. {counts.conflicts:,} "
        "building(s) have conflicting labels, and stay unlabelled"
        f"{_format_examples(conflicts)}."
    )
    texts = np.array([rows.texts[rows_by_building[row][0]] for row in consistent], object)
    return JoinedLabels(buildings.building_keys[consistent], texts, counts)


def _make_empty_join_error(
    rows: _LabelRows, orphans: np.ndarray, buildings: Buildings, source: str
) -> Exception:
    if not len(orphans):
        return RoofclError(
            f"The --labels column of {source} contains no label. Choose another --labels."
        )
    hint = (
        "Check that both cover the same area, that each has the correct CRS, and that "
        "longitude and latitude are not swapped."
        if rows.joined_by == "by place"
        else (
            "Check that both contain the same ids; the table has "
            f"{format_list(rows.row_names[orphans], 3)}."
        )
    )
    return RoofclError(
        f"None of the {len(orphans):,} label(s) in {source} matches a building of {buildings.name} "
        f"{rows.joined_by}. {hint}"
    )


def _format_examples(names: Iterable[str]) -> str:
    formatted = format_list(filter(None, names), 5)
    return f" ({formatted})" if formatted else ""
