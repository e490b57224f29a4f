"""Reader for CityJSON 1 and 2, as one document or one feature per line. GDAL has no driver."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from shapely import Geometry

from footprints.reading.cities.model import Building, CityModel, compute_footprint, parse_crs_name

Json = dict[str, Any]
# Nesting depth of the faces in "boundaries", by geometry type
_FACE_DEPTHS = {"MultiSurface": 1, "CompositeSurface": 1, "Solid": 2, "MultiSolid": 3}
_FACE_DEPTHS["CompositeSolid"] = 3
_WHITESPACE = re.compile(r"\s*")


def read_cityjson(file: IO[Any]) -> CityModel:
    model, transform = CityModel(), {"scale": 1, "translate": 0}
    text = file.read()
    for document in _iter_documents(text if isinstance(text, str) else text.decode("utf-8-sig")):
        transform = document.get("transform", transform)
        model.crs = model.crs or parse_crs_name(document.get("metadata", {}).get("referenceSystem"))
        vertices = np.reshape(document["vertices"], (-1, 3))
        vertices_xy = (vertices * transform["scale"] + transform["translate"])[:, :2]
        objects = document["CityObjects"]
        for id, entry in objects.items():
            if entry["type"] == "Building":
                model.buildings += _iter_building_parts(
                    id, {"building_id": id}, objects, vertices_xy
                )
    return model


def _iter_documents(text: str) -> Iterator[Json]:
    decoder, end = json.JSONDecoder(), 0
    while (whitespace := _WHITESPACE.match(text, end)) and whitespace.end() < len(text):
        document, end = decoder.raw_decode(text, whitespace.end())
        yield document


def _iter_building_parts(
    id: str, inherited: Json, objects: Json, vertices_xy: np.ndarray
) -> Iterator[Building]:
    """Yield the building `id` and, recursively, its parts, which inherit its attributes."""
    entry = objects[id]
    attributes = {"id": id} | inherited | (entry.get("attributes") or {}) | {"id": id}
    parts = [
        child
        for child in entry.get("children", [])
        if objects.get(child, {}).get("type") == "BuildingPart"
    ]
    geometries = [
        geometry for geometry in entry.get("geometry") or [] if geometry["type"] in _FACE_DEPTHS
    ]
    # A building with parts may also have its own geometry; one below LoD 2 does not count.
    geometry = max(geometries, key=lambda geometry: float(geometry["lod"]), default=None)
    footprint = (
        _extract_footprint(geometry, vertices_xy)
        if geometry and (not parts or float(geometry["lod"]) >= 2)
        else None
    )
    if footprint or not parts:
        yield Building(attributes, footprint)
    for part in parts:
        yield from _iter_building_parts(part, attributes, objects, vertices_xy)


def _extract_footprint(geometry: Json, vertices_xy: np.ndarray) -> Geometry | None:
    """Return the footprint of `geometry`, from its ground surfaces or else from all its faces."""
    semantics = geometry.get("semantics") or {}
    surface_types = dict(enumerate(surface["type"] for surface in semantics.get("surfaces", [])))
    faces = list(
        _iter_faces(geometry["boundaries"], semantics.get("values"), _FACE_DEPTHS[geometry["type"]])
    )
    ground_faces = [
        (face, surface_index)
        for face, surface_index in faces
        if surface_types.get(surface_index) == "GroundSurface"
    ]
    return compute_footprint(
        [[vertices_xy[ring] for ring in face] for face, _ in ground_faces or faces]
    )


def _iter_faces(
    boundaries: list[Any], surface_indices: Any, depth: int
) -> Iterator[tuple[list[Any], Any]]:
    """Yield (face, semantic surface index) from two lists that are both nested `depth` deep."""
    if not depth:
        yield boundaries, surface_indices
        return
    for index, child in enumerate(boundaries):
        yield from _iter_faces(
            child, surface_indices[index] if surface_indices else None, depth - 1
        )
