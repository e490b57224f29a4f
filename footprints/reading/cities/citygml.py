"""Reader for CityGML 1 to 3.

GDAL is not used: it returns solids that pyogrio rejects, and drops the roofs of building parts.
"""

from collections.abc import Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse

import numpy as np
import shapely
from pyproj import CRS

from footprints.reading.cities.model import (
    Building,
    CityModel,
    Face,
    compute_footprint,
    parse_crs_name,
)

_FACE_TAGS = {"Polygon", "PolygonPatch", "Triangle", "Rectangle"}
_GROUND_TAGS = {"GroundSurface", "lod0FootPrint"}
_NUMERIC_TAGS = {"measuredHeight", "doubleAttribute", "measureAttribute", "DoubleAttribute"}


def read_citygml(file: IO[Any]) -> CityModel:
    model, srs_name = CityModel(), ""
    for _, element in iterparse(file):
        element.tag = element.tag.rpartition("}")[2]  # each version has its own namespaces
        if not (model.crs or "Point" in element.tag):  # an address's point may use another CRS
            model.crs = parse_crs_name(srs_name := element.get("srsName", ""))
        if element.tag == "Building":
            faces_by_id = {
                _get_gml_id(face): face for face in element.iter() if face.tag in _FACE_TAGS
            }
            model.buildings += _iter_building_parts(element, {}, faces_by_id)
        if element.tag in ("Building", "cityObjectMember", "appearanceMember"):
            element.clear()
    # As in GDAL, a URN or URL implies latitude-first axis order; a bare EPSG:4326 does not.
    if model.crs and CRS(model.crs).is_geographic and not srs_name.upper().startswith("EPSG:"):
        for building in model.buildings:
            building.footprint = shapely.transform(building.footprint, np.fliplr)
    return model


def _iter_building_parts(
    element: Element, inherited: dict[str, Any], faces_by_id: dict[str | None, Element]
) -> Iterator[Building]:
    """Yield the building `element` and, recursively, its parts, which inherit its attributes."""
    id_attributes = {
        "gml_id": _get_gml_id(element),
        "building_id": inherited.get("building_id", _get_gml_id(element)),
    }
    attributes = id_attributes | inherited | dict(_iter_attributes(element)) | id_attributes
    parts = [part for child in element for part in child.findall("BuildingPart")]
    other_children = [child for child in element if child.find("BuildingPart") is None]
    # A building with parts may also have its own geometry; LoD 0 and LoD 1 do not count.
    if parts:
        other_children = [
            child for child in other_children if not child.tag.startswith(("lod0", "lod1"))
        ]
    ground_surfaces = [
        descendant
        for child in other_children
        for descendant in child.iter()
        if descendant.tag in _GROUND_TAGS
    ]
    footprint = compute_footprint(
        _collect_faces(ground_surfaces, faces_by_id) or _collect_faces(other_children, faces_by_id)
    )
    if footprint or not parts:
        yield Building(attributes, footprint)
    for part in parts:
        yield from _iter_building_parts(part, attributes, faces_by_id)


def _iter_attributes(element: Element) -> Iterator[tuple[str, Any]]:
    for child in element:
        if child.tag == "genericAttribute" and len(child):  # as in CityGML 3
            child = child[0]
        name, text = child.tag, child.text
        if child.tag.endswith("Attribute"):
            name, text = child.get("name") or child.findtext("name", name), child.findtext("value")
        elif child.tag == "externalReference":
            text = child.findtext("externalObject/name") or child.findtext("*/targetResource")
        if text := (text or "").strip():
            is_number = (
                child.tag in _NUMERIC_TAGS and text.lstrip("-").replace(".", "", 1).isdecimal()
            )
            yield name, float(text) if is_number else text


def _collect_faces(elements: list[Element], faces_by_id: dict[str | None, Element]) -> list[Face]:
    """Return the faces in `elements`, resolving xlinks to the building's solid in `faces_by_id`."""
    candidates = (
        faces_by_id.get(
            descendant.get("{http://www.w3.org/1999/xlink}href", "").lstrip("#"), descendant
        )
        for element in elements
        for descendant in element.iter()
    )
    faces = dict.fromkeys(face for face in candidates if face.tag in _FACE_TAGS)
    return [list(map(_parse_ring, face.iter("LinearRing"))) for face in faces]


def _parse_ring(ring: Element) -> np.ndarray:
    """Return the (n, 2) horizontal coordinates of the LinearRing `ring`."""
    coordinates = " ".join(ring.itertext()).replace(",", " ").split()
    dimensions = int(ring[0].get("srsDimension", 3)) if len(ring) else 3
    return np.array(coordinates, float).reshape(-1, dimensions)[:, :2]


def _get_gml_id(element: Element) -> str | None:
    return next((value for name, value in element.items() if name.endswith("}id")), None)
