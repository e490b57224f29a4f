"""Join the rows of another file to buildings, by id or by location."""

import re
import unicodedata
from collections import defaultdict

import numpy as np
import shapely

from footprints.errors import FootprintsError
from footprints.labels import normalize_value

IndexPairs = np.ndarray  # (2, n): row indices into the other file and into the buildings

_TEXT_FORMAT_HINT = "Format the id column as text, and copy the ids from the footprints again."
_REFORMATTED_ID_PATTERN = re.compile(
    r"\d([.,]\d+)?E\+\d+|[1-9]\d{0,2}([.,'\u2019\s]\d{3})+", re.IGNORECASE
)
_SPREADSHEET_PRECISION = 15  # significant digits that a spreadsheet stores


def join_by_id(cells: np.ndarray, ids: np.ndarray, file_name: str) -> IndexPairs:
    """Match the ids in `cells` to the building `ids`. Dropped leading zeros must be unambiguous."""
    rows_by_id, spellings = defaultdict(list), defaultdict(set)
    for row in np.flatnonzero(ids != ""):
        rows_by_id[ids[row]].append(row)
        spellings[_normalize_id(ids[row])].add(ids[row])
    _require_intact_ids(cells, [id for id in rows_by_id if id.isdecimal()], file_name)

    texts, pairs = list(map(normalize_value, cells)), []
    has_leading_zeros = any(len(text) > 1 and text[0] == "0" for text in texts)
    for cell_index, text in enumerate(texts):
        matching_ids = spellings.get(_normalize_id(text), set()) if text else set()
        if text in matching_ids and (has_leading_zeros or not text.isdecimal()):
            matching_ids = {text}
        if len(matching_ids) > 1:
            raise FootprintsError(
                f'The id "{text}" in {file_name} is ambiguous: it matches '
                f"{' and '.join(sorted(matching_ids))}, because spreadsheets drop leading zeros. "
                f"{_TEXT_FORMAT_HINT}"
            )
        pairs += [(cell_index, row) for id in matching_ids for row in rows_by_id[id]]
    return np.array(pairs, int).reshape(-1, 2).T


def join_by_location(shapes: np.ndarray, polygons: np.ndarray, max_distance: float) -> IndexPairs:
    """Match `shapes` to the building `polygons` by location.

    `max_distance` is how far outside a building a point may lie, in CRS units.
    """
    tree = shapely.STRtree(polygons)
    has_area = shapely.area(shapes) > 0
    polygon_rows, other_rows = np.flatnonzero(has_area), np.flatnonzero(~has_area)
    parts, shape_indices = shapely.get_parts(shapes[other_rows], return_index=True)
    point_pairs = _match_points(shapely.point_on_surface(parts), tree, max_distance)
    polygon_pairs = _match_polygons(shapes[polygon_rows], tree)
    return np.hstack(
        [
            [other_rows[shape_indices[point_pairs[0]]], point_pairs[1]],
            [polygon_rows[polygon_pairs[0]], polygon_pairs[1]],
        ]
    )


def _match_points(points: np.ndarray, tree: shapely.STRtree, max_distance: float) -> IndexPairs:
    """Match each point to the footprint it is in, or else to the only one within `max_distance`.

    Among overlapping footprints, the one with the nearest centroid is selected.
    """
    inside_pairs = tree.query(points, "intersects")
    centroids = shapely.centroid(tree.geometries[inside_pairs[1]])
    inside_pairs = inside_pairs[
        :, _is_group_maximum(inside_pairs[0], -shapely.distance(points[inside_pairs[0]], centroids))
    ]
    nearby_pairs = tree.query(points, "dwithin", distance=max_distance)
    is_unique = np.bincount(nearby_pairs[0])[nearby_pairs[0]] == 1
    return np.hstack(
        [inside_pairs, nearby_pairs[:, is_unique & ~np.isin(nearby_pairs[0], inside_pairs[0])]]
    )


def _match_polygons(polygons: np.ndarray, tree: shapely.STRtree) -> IndexPairs:
    """Match each polygon to the footprint with the highest IoU, if that exceeds 0.8.

    Other polygons may be part of a building or cover several: they match each footprint whose
    intersection with them exceeds half of the smaller area.
    """
    pairs = tree.query(polygons, "intersects")
    query_polygons, footprints = polygons[pairs[0]], tree.geometries[pairs[1]]
    areas = shapely.area(query_polygons), shapely.area(footprints)
    intersection_areas = shapely.area(shapely.intersection(query_polygons, footprints))
    iou = intersection_areas / (sum(areas) - intersection_areas)
    is_same = (iou > 0.8) & _is_group_maximum(pairs[0], iou)
    is_unmatched = ~np.isin(pairs[0], pairs[0, is_same])
    return pairs[:, is_same | (is_unmatched & (intersection_areas > np.minimum(*areas) / 2))]


def _is_group_maximum(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    max_scores = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(max_scores, groups, scores)
    return scores == max_scores[groups]


def _normalize_id(id: str) -> str:
    """Normalise `id`: strip leading zeros and a spreadsheet's text markers, and fold case."""
    id = unicodedata.normalize("NFKC", id).strip("'=\"")
    return id.lstrip("0") or "0" if id.isdecimal() else id.casefold()


def _require_intact_ids(cells: np.ndarray, numeric_ids: list[str], file_name: str) -> None:
    """Reject ids that a spreadsheet has reformatted or rounded: they may match other buildings."""
    for cell in filter(_REFORMATTED_ID_PATTERN.fullmatch, cells if numeric_ids else ()):
        raise FootprintsError(
            f'A spreadsheet has rewritten the ids in {file_name} as numbers, like "{cell}". '
            + _TEXT_FORMAT_HINT
        )
    long_cell_ids, long_building_ids = (
        [
            id
            for id in map(_normalize_id, ids)
            if id.isdecimal() and len(id) > _SPREADSHEET_PRECISION
        ]
        for ids in (cells, numeric_ids)
    )
    are_rounded = [
        not any(id[_SPREADSHEET_PRECISION:].strip("0") for id in ids)
        for ids in (long_cell_ids, long_building_ids)
    ]
    if len(long_cell_ids) > 2 and are_rounded == [True, False]:
        raise FootprintsError(
            f"A spreadsheet has rounded the ids in {file_name} to {_SPREADSHEET_PRECISION} digits, "
            f'like "{long_cell_ids[0]}". {_TEXT_FORMAT_HINT}'
        )
