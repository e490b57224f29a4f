"""Read the buildings of a raw OpenStreetMap extract, with their tags as columns."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
from pyogrio.errors import FeatureError

from footprints.errors import FootprintsError
from footprints.reading.layer import LONLAT, Box, LoadedLayer

_BUILDING_FILTER = "building IS NOT NULL AND building <> 'no'"
_MAX_TAG_COLUMNS = 100  # a national extract has thousands of distinct tags


def is_extract(gdal_path: str, layers: Collection[str]) -> bool:
    """Return True if `gdal_path` is an OSM extract.

    The file name is ignored, because Overpass names its responses "map" and "interpreter".
    """
    return "other_relations" in layers and pyogrio.read_info(gdal_path, 0)["driver"] == "OSM"


def read_extract(path: Path, gdal_path: str, box: Box | None) -> LoadedLayer:
    """Return the buildings in `box`. Fids are sequential: a way and a relation may share an id."""
    try:
        columns, wkb = _read_buildings(gdal_path, box, are_sorted=True)
    except FeatureError:  # unsorted, as saved by an editor or Overpass
        columns, wkb = _read_buildings(gdal_path, box, are_sorted=False)
    if not (len(wkb) or box):
        raise FootprintsError(
            f"{path.name} contains no polygons tagged as buildings. An extract must include "
            "the ways' nodes, before the ways; `osmium sort` produces that order."
        )
    # GDAL sets osm_id only for relations.
    columns["osm_id"] = pc.coalesce(columns["osm_id"], columns["osm_way_id"])
    columns = _expand_tags(columns["other_tags"], list(columns)) | columns
    names = sorted(columns, key=lambda name: name != "osm_id")
    return LoadedLayer(
        path=path,
        name=path.name.split(".")[0],
        driver="OSM",
        crs=LONLAT,
        columns=tuple(names),
        fids=np.arange(1, len(wkb) + 1),
        table=pa.table([*map(columns.get, names), pa.array(wkb, pa.large_binary())], [*names, ""]),
    )


def _read_buildings(
    gdal_path: str, box: Box | None, are_sorted: bool
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """Return the columns and WKB of the buildings in `box`.

    The Arrow interface is not used, because it would treat an error as the end of the file.
    """
    info, _, wkb, values = pyogrio.raw.read(
        gdal_path,
        "multipolygons",
        where=_BUILDING_FILTER,
        bbox=box,
        TAGS_FORMAT="JSON",
        USE_CUSTOM_INDEXING=are_sorted,
    )
    arrays = (pa.array(column, pa.string()) for column in values)
    return dict(zip(info["fields"], arrays, strict=True)), wkb


def _expand_tags(other_tags: pa.Array, existing_columns: Sequence[str]) -> dict[str, pa.Array]:
    """Expand the JSON in `other_tags` into at most `_MAX_TAG_COLUMNS` new columns.

    `roof:*` tags have priority, then the most frequent. All tags also remain in `other_tags`.
    """
    distinct = pc.unique(other_tags).drop_null()
    tags, row_indices = (
        list(map(json.loads, distinct.to_pylist())),
        pc.index_in(other_tags, distinct),
    )
    counts = Counter(key for row in tags for key in row if key not in existing_columns)
    ranked_keys = sorted(counts, key=lambda key: (not key.startswith("roof:"), -counts[key], key))
    return {
        key: pa.array([row.get(key) for row in tags], pa.string()).take(row_indices)
        for key in ranked_keys[:_MAX_TAG_COLUMNS]
    }
