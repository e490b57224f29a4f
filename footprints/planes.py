"""Write the roof planes layer next to the buildings layer, inside the caller's transaction."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely

from footprints.geopackage import (
    Table,
    casefold_name,
    has_table,
    quote_identifier,
    suspend_triggers,
)

SUFFIX = "_planes"
_LAYER_DESCRIPTION = "Roof planes, written by roofcl"
_HEADER = np.dtype([("magic", "S4"), ("srs_id", "<i4"), ("envelope", "<f8", 4)])
_RTREE_VALUES = (
    "NEW.fid, ST_MinX(NEW.geom), ST_MaxX(NEW.geom), ST_MinY(NEW.geom), ST_MaxY(NEW.geom)"
)
_IS_NOT_EMPTY, _IS_EMPTY = (
    "NEW.geom NOTNULL AND NOT ST_IsEmpty(NEW.geom)",
    "(NEW.geom ISNULL OR ST_IsEmpty(NEW.geom))",
)
_RTREE_INSERT, _RTREE_DELETE = (
    f"INSERT OR REPLACE INTO {{index}} VALUES ({_RTREE_VALUES});",
    "DELETE FROM {index} WHERE id = OLD.fid;",
)
# The spatial index's triggers, as GeoPackage 1.2 prescribes them: event, condition and action
_TRIGGERS = {
    "insert": ("INSERT", _IS_NOT_EMPTY, _RTREE_INSERT),
    "update1": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND {_IS_NOT_EMPTY}", _RTREE_INSERT),
    "update2": ("UPDATE OF geom", f"OLD.fid = NEW.fid AND {_IS_EMPTY}", _RTREE_DELETE),
    "update3": ("UPDATE", f"OLD.fid != NEW.fid AND {_IS_NOT_EMPTY}", _RTREE_DELETE + _RTREE_INSERT),
    "update4": ("UPDATE", f"OLD.fid != NEW.fid AND {_IS_EMPTY}", _RTREE_DELETE),
    "delete": ("DELETE", "OLD.geom NOTNULL", _RTREE_DELETE),
}


@dataclass(frozen=True)
class PlaneRows:
    """Roof planes as flat arrays, cheap to store and transfer even for a million roofs."""

    owners: np.ndarray  # index of each plane's building
    azimuths: np.ndarray
    areas: np.ndarray
    solar_areas: np.ndarray
    envelopes: np.ndarray  # (n, 4): min x, max x, min y, max y
    ends: np.ndarray  # end offset of each polygon in `wkb`
    wkb: np.ndarray

    @classmethod
    def from_polygons(
        cls,
        polygons: np.ndarray,
        building_indices: np.ndarray,
        azimuths: np.ndarray,
        areas: np.ndarray,
        solar_areas: np.ndarray,
    ) -> "PlaneRows":
        blobs = shapely.to_wkb(polygons).tolist()
        end_offsets, wkb = (
            np.cumsum(list(map(len, blobs)), dtype=int),
            np.frombuffer(b"".join(blobs), np.uint8),
        )
        return cls(
            building_indices,
            azimuths,
            areas,
            solar_areas,
            shapely.bounds(polygons)[:, [0, 2, 1, 3]],
            end_offsets,
            wkb,
        )

    def to_blobs(self, srs_id: int) -> list[bytes]:
        """Return each polygon as a GeoPackage geometry blob."""
        headers = np.empty(len(self.ends), _HEADER)
        headers["magic"], headers["srs_id"], headers["envelope"] = b"GP\0\3", srs_id, self.envelopes
        wkb, spans = self.wkb.tobytes(), pairwise([0, *self.ends.tolist()])
        return [
            header.tobytes() + wkb[start:end]
            for header, (start, end) in zip(headers, spans, strict=True)
        ]


def is_managed_layer(db: sqlite3.Connection, name: str) -> bool:
    """Return True if the table `name` is a planes layer written by roofcl."""
    query = "SELECT 1 FROM gpkg_contents WHERE table_name = ? AND description = ?"
    return (
        has_table(db, name) and db.execute(query, [name, _LAYER_DESCRIPTION]).fetchone() is not None
    )


def is_name_in_use(db: sqlite3.Connection, name: str) -> bool:
    """Return True if a table, view or index is called `name`."""
    query = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE"
    return db.execute(query, [name]).fetchone() is not None


def create_layer(db: sqlite3.Connection, name: str, buildings: Table) -> None:
    db.execute(
        f"CREATE TABLE main.{quote_identifier(name)} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT "
        "NULL, geom POLYGON, building_fid INTEGER, azimuth REAL, area REAL, solar_area REAL)"
    )
    parameters = {"name": name, "mark": _LAYER_DESCRIPTION, "like": buildings.name}
    source = "FROM main.gpkg_geometry_columns WHERE table_name = :like"
    db.execute(
        "INSERT INTO main.gpkg_contents (table_name, data_type, identifier, description, srs_id) "
        f"SELECT :name, 'features', :name, :mark, srs_id {source}",
        parameters,
    )
    db.execute(
        "INSERT INTO main.gpkg_geometry_columns "
        f"SELECT :name, 'geom', 'POLYGON', srs_id, 0, 0 {source}",
        parameters,
    )
    db.execute(
        "CREATE TABLE IF NOT EXISTS main.gpkg_extensions (table_name TEXT, column_name TEXT, "
        "extension_name TEXT NOT NULL, definition TEXT NOT NULL, scope TEXT NOT NULL, "
        "CONSTRAINT ge_tce UNIQUE (table_name, column_name, extension_name))"
    )
    db.execute(
        "INSERT OR IGNORE INTO main.gpkg_extensions VALUES (?, 'geom', 'gpkg_rtree_index', "
        "'http://www.geopackage.org/spec120/#extension_rtree', 'write-only')",
        [name],
    )
    rtree = quote_identifier(_get_rtree_name(name))
    db.execute(f"DROP TABLE IF EXISTS main.{rtree}")  # left over if the layer was dropped manually
    db.execute(f"CREATE VIRTUAL TABLE main.{rtree} USING rtree(id, minx, maxx, miny, maxy)")
    for trigger_suffix, (event, condition, action) in _TRIGGERS.items():
        db.execute(
            f"CREATE TRIGGER main.{quote_identifier(f'{_get_rtree_name(name)}_{trigger_suffix}')} "
            f"AFTER {event} ON {quote_identifier(name)} WHEN {condition} BEGIN "
            f"{action.format(index=rtree)} END"
        )


def migrate_layer(db: sqlite3.Connection, name: str) -> None:
    """Add the column `solar_area` to the planes layer `name`, if it is missing."""
    if "solar_area" not in map(casefold_name, Table.from_database(db, name).columns):
        db.execute(f"ALTER TABLE main.{quote_identifier(name)} ADD COLUMN solar_area REAL")


def delete_other_planes(db: sqlite3.Connection, name: str, fids: np.ndarray) -> None:
    """Delete the planes of all buildings that are not in `fids` from the layer `name`."""
    layer, parameters = f"main.{quote_identifier(name)}", [json.dumps(fids.tolist())]
    with suspend_triggers(db, name):
        db.execute(
            f"DELETE FROM {layer} WHERE building_fid NOT IN (SELECT value FROM json_each(?))",
            parameters,
        )
    db.execute(
        f"DELETE FROM main.{quote_identifier(_get_rtree_name(name))} WHERE id NOT IN (SELECT fid "
        f"FROM {layer})"
    )


def add_planes(
    db: sqlite3.Connection, name: str, batches: Iterable[PlaneRows], fids: np.ndarray
) -> None:
    """Insert the planes of `batches` into the layer `name`.

    `fids` maps each building index to its fid, or to -1 if it has no row and its planes are
    skipped.
    """
    layer, rtree = (f"main.{quote_identifier(table)}" for table in (name, _get_rtree_name(name)))
    (srs_id,) = db.execute(
        "SELECT srs_id FROM main.gpkg_contents WHERE table_name = ?", [name]
    ).fetchone()
    (last_fid,) = db.execute(f"SELECT coalesce(max(fid), 0) FROM {layer}").fetchone()
    with suspend_triggers(db, name):  # they would parse each polygon again, in Python
        for batch in batches:
            rows = np.flatnonzero(fids[batch.owners] >= 0)
            plane_fids, blobs, last_fid = (
                range(last_fid + 1, last_fid + 1 + len(rows)),
                batch.to_blobs(srs_id),
                last_fid + len(rows),
            )
            values = (
                array[rows].tolist()
                for array in (fids[batch.owners], batch.azimuths, batch.areas, batch.solar_areas)
            )
            db.executemany(
                f"INSERT INTO {layer} (fid, geom, building_fid, azimuth, area, solar_area) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                zip(plane_fids, (blobs[row] for row in rows), *values, strict=True),
            )
            db.executemany(
                f"INSERT INTO {rtree} VALUES (?, ?, ?, ?, ?)",
                zip(plane_fids, *batch.envelopes[rows].T.tolist(), strict=True),
            )
    db.execute(
        "UPDATE main.gpkg_contents SET last_change = strftime('%Y-%m-%dT%H:%M:%fZ', 'now'), "
        "(min_x, max_x, min_y, max_y) = (SELECT min(minx), max(maxx), min(miny), max(maxy) "
        f"FROM {rtree}) WHERE table_name = ?",
        [name],
    )


def _get_rtree_name(name: str) -> str:
    return f"rtree_{name}_geom"
