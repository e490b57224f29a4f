"""Convert stored geometries, which may have Z values, curves and meshes, to 2D polygons."""

import hashlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
import shapely
from shapely import GeometryType

# WKB type codes. Add 1000 for Z, 2000 for M and 3000 for both.
_POLYGON, _MULTIPOLYGON, _COLLECTION, _POLYHEDRON, _TIN, _TRIANGLE = 3, 6, 7, 15, 16, 17
_POSSIBLE_MESH_TYPES = {_COLLECTION, _POLYHEDRON, _TIN, _TRIANGLE}


@dataclass(frozen=True)
class Shapes:
    """A layer's 2D geometries, in fid order."""

    fids: np.ndarray
    wkb: np.ndarray

    def compute_digest(self) -> str:
        """Return a hash that depends only on the fids and the geometries."""
        digest = hashlib.sha256(self.fids.tobytes())
        for blob in self.wkb:
            digest.update(blob or b"-")
        return digest.hexdigest()[:16]

    def to_geometries(self) -> np.ndarray:
        """Return a valid geometry of any type, or None, for each row."""
        with np.errstate(invalid="ignore"):
            shapes = shapely.from_wkb(self.wkb, on_invalid="fix")
            shapes[~np.isfinite(shapely.length(shapes))] = None
        invalid = ~shapely.is_valid(shapes)
        shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure")
        return shapes

    def to_polygons(self) -> np.ndarray:
        """Return a valid polygon for each row, or None where the geometry has no area."""
        shapes = self.to_geometries()
        for row in np.flatnonzero(shapely.get_type_id(shapes) == GeometryType.GEOMETRYCOLLECTION):
            parts = shapely.get_parts(shapes[row])
            shapes[row] = shapely.union_all(parts[shapely.get_dimensions(parts) == 2])
        shapes[~(shapely.area(shapes) > 0)] = None
        return shapes


def get_wkb_types(wkb: pa.Array | pa.ChunkedArray) -> set[int]:
    return set(map(_get_wkb_type, pc.unique(pc.binary_slice(wkb.drop_null(), 0, 5)).to_pylist()))


def flatten_wkb(wkb: pa.ChunkedArray) -> np.ndarray:
    """Return `wkb` in 2D, with curves linearised."""
    if all(wkb_type % 1000 < _COLLECTION for wkb_type in get_wkb_types(wkb)):
        shapes = shapely.from_wkb(wkb.to_numpy(), on_invalid="fix")
        return shapely.to_wkb(shapes, output_dimension=2, flavor="iso")
    # Only GDAL supports curves, and it linearises them only when reading a file.
    pyogrio.write_arrow(
        pa.table({"shape": wkb}),
        file := io.BytesIO(),
        driver="GPKG",
        geometry_name="shape",
        geometry_type="Unknown",
        crs="EPSG:4326",
    )
    return pyogrio.raw.read(file, force_2d=True)[2]


def has_meshes(wkb: pa.Array | pa.ChunkedArray) -> bool:
    return any(wkb_type % 1000 in _POSSIBLE_MESH_TYPES for wkb_type in get_wkb_types(wkb))


def convert_meshes(wkb: np.ndarray) -> np.ndarray:
    """Convert multipatch TINs, which GEOS and many GIS programs cannot read, to MultiPolygons."""
    return np.array([blob and _convert_to_multipolygon(blob) for blob in wkb], object)


def _convert_to_multipolygon(blob: bytes) -> bytes:
    """Convert the WKB mesh `blob` to a MultiPolygon of its faces. Return other types unchanged."""
    if (wkb_type := _get_wkb_type(blob)) % 1000 not in _POSSIBLE_MESH_TYPES:
        return blob
    try:
        faces = list(_iter_faces(io.BytesIO(blob)))
    except TypeError:
        return blob
    return struct.pack(
        "<BII", 1, wkb_type - wkb_type % 1000 + _MULTIPOLYGON, len(faces)
    ) + b"".join(faces)


def _iter_faces(stream: io.BytesIO) -> Iterator[bytes]:
    """Yield the faces in `stream` as WKB polygons.

    A triangle has the binary layout of a polygon, and a TIN that of a collection.
    """
    byte_order, code, count = struct.unpack("<BII", stream.read(9))  # GDAL writes little-endian
    dimension_code, wkb_type = divmod(code, 1000)
    if wkb_type in (_POLYGON, _TRIANGLE):
        face = struct.pack("<BII", byte_order, 1000 * dimension_code + _POLYGON, count)
        for _ in range(count):
            point_count_bytes = stream.read(4)
            byte_count = (
                8 * (2, 3, 3, 4)[dimension_code] * int.from_bytes(point_count_bytes, "little")
            )
            face += point_count_bytes + stream.read(byte_count)
        yield face
    elif wkb_type in (_MULTIPOLYGON, _COLLECTION, _POLYHEDRON, _TIN):
        for _ in range(count):
            yield from _iter_faces(stream)
    else:
        raise TypeError(wkb_type)


def _get_wkb_type(blob: bytes) -> int:
    return int.from_bytes(blob[1:5], "little" if blob[0] else "big")
