"""Write footprints as 3D city models and OSM extracts, in their published formats."""

import json
import struct
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

ADV_CODES = {"flat": 1000, "skillion": 2100, "gabled": 3100, "hipped": 3200, "pyramidal": 3500}


def extrude_faces(outline):
    """Return the ground, wall and roof faces of the extruded `outline`, as closed rings."""
    ring = list(outline.exterior.coords)
    walls = [[(*a, 0), (*b, 0), (*b, 5), (*a, 5), (*a, 0)] for a, b in pairwise(ring)]
    return [[(*p, 0) for p in ring], *walls, [(*p, 5) for p in ring[::-1]]]


def build_gml_geometry(outline, name, is_solid=False):
    """Return LoD 2 GML for `outline`.

    The solid contains the faces and the surfaces link to them if `is_solid`; otherwise the reverse.
    """
    faces = [
        f'<gml:Polygon gml:id="{name}-{n}"><gml:exterior><gml:LinearRing><gml:posList>'
        f"{' '.join(map(str, np.ravel(ring)))}"
        "</gml:posList></gml:LinearRing></gml:exterior></gml:Polygon>"
        for n, ring in enumerate(extrude_faces(outline))
    ]
    inline_faces = [f"<gml:surfaceMember>{face}</gml:surfaceMember>" for face in faces]
    links = [f'<gml:surfaceMember xlink:href="#{name}-{n}"/>' for n in range(len(faces))]
    shell, members = (inline_faces, links) if is_solid else (links, inline_faces)
    surface_types = ["Ground", *["Wall"] * (len(faces) - 2), "Roof"]
    return f"<b:lod2Solid><gml:Solid>{''.join(shell)}</gml:Solid></b:lod2Solid>" + "".join(
        f"<b:boundedBy><b:{surface_type}Surface><b:lod2MultiSurface><gml:MultiSurface>{member}"
        f"</gml:MultiSurface></b:lod2MultiSurface></b:{surface_type}Surface></b:boundedBy>"
        for surface_type, member in zip(surface_types, members, strict=True)
    )


def write_gml(path, buildings, crs="urn:adv:crs:ETRS89_UTM32*DE_DHHN2016_NH"):
    members = "".join(
        f'<cityObjectMember><b:Building gml:id="B{n}">{content}</b:Building></cityObjectMember>'
        for n, content in enumerate(buildings)
    )
    Path(path).write_text(
        '<CityModel xmlns="http://www.opengis.net/citygml/2.0"'
        ' xmlns:b="http://www.opengis.net/citygml/building/2.0"'
        ' xmlns:gen="http://www.opengis.net/citygml/generics/2.0"'
        ' xmlns:gml="http://www.opengis.net/gml" xmlns:xlink="http://www.w3.org/1999/xlink">'
        f'<gml:boundedBy><gml:Envelope srsName="{crs}"/>'
        f"</gml:boundedBy>{members}</CityModel>",
        "utf-8",
    )
    return path


def write_citygml(frame, path="city.gml", is_solid=False, **options):
    buildings = [
        "".join(
            f'<gen:stringAttribute name="{name}"><gen:value>{row[name]}</gen:value>'
            "</gen:stringAttribute>"
            for name in ("building", "street")
            if name in row
        )
        + f"<b:roofType>{ADV_CODES[row.truth]}</b:roofType>"
        + build_gml_geometry(row.geometry, row.building, is_solid)
        for _, row in frame.iterrows()
    ]
    return write_gml(path, buildings, **options)


def write_cityjson(frame, path="city.json", in_lines=False):
    """Write CityJSON as in 3DBAG: attributes on the building, and the solid on its only part."""
    origin = [*frame.total_bounds[:2], 0]
    root_document = {
        "type": "CityJSON",
        "version": "2.0",
        "transform": {"scale": [1e-6] * 3, "translate": origin},
        "metadata": {"referenceSystem": "https://www.opengis.net/def/crs/EPSG/0/5555"},
        "CityObjects": {},
        "vertices": [],
    }
    documents = [root_document]
    for row in frame.itertuples():
        if in_lines:
            documents.append({"type": "CityJSONFeature", "CityObjects": {}, "vertices": []})
        vertices, shell, name = documents[-1]["vertices"], [], f"B{row.building}"
        for ring in extrude_faces(row.geometry):
            shell.append([list(range(len(vertices), len(vertices) + len(ring) - 1))])
            vertices += np.rint(np.subtract(ring[:-1], origin) * 1e6).astype(int).tolist()
        solid = {"type": "Solid", "lod": "2.2", "boundaries": [shell]}
        if in_lines:
            surface_indices = [[0] + [None] * (len(shell) - 1)]
            solid["semantics"] = {
                "surfaces": [{"type": "GroundSurface"}],
                "values": surface_indices,
            }
        attributes = {
            "building": row.building,
            "street": row.street,
            "roofType": ADV_CODES[row.truth],
        }
        documents[-1]["CityObjects"] |= {
            name: {
                "type": "Building",
                "attributes": attributes,
                "children": [f"{name}-0"],
                "geometry": [{"type": "MultiSurface", "lod": "0", "boundaries": shell[:1]}],
            },
            f"{name}-0": {"type": "BuildingPart", "parents": [name], "geometry": [solid]},
        }
    Path(path).write_text("\n".join(map(json.dumps, documents)))
    return path


def write_multipatch(frame, path="city.shp", rings_every=2):
    """Write a multipatch Shapefile of rings and triangle fans. GDAL reads the fans as TINs."""
    frame.to_file(path)
    records = []
    for record_number, outline in enumerate(frame.geometry, 1):
        parts, part_type = extrude_faces(outline), 2
        if record_number % rings_every:
            triangles = shapely.constrained_delaunay_triangles(outline).geoms
            parts, part_type = [f[:-1] for t in triangles for f in extrude_faces(t)], 1
        points, starts = np.concatenate(parts), np.cumsum([0, *map(len, parts)])[:-1]
        records.append(
            struct.pack("<i4d2i", 31, *outline.bounds, len(parts), len(points))
            + np.array([*starts, *[part_type] * len(parts)], "<i4").tobytes()
            + points[:, :2].tobytes()
            + np.array([0, 5, *points[:, 2]]).tobytes()
        )
    word_counts = [len(record) // 2 for record in records]
    offsets = 50 + np.cumsum([0, *(size + 4 for size in word_counts)])[:-1]
    bodies = {
        ".shp": b"".join(
            struct.pack(">2i", n + 1, word_counts[n]) + r for n, r in enumerate(records)
        ),
        ".shx": np.column_stack([offsets, word_counts]).astype(">i4").tobytes(),
    }
    for suffix, body in bodies.items():
        header = struct.pack(">7i", 9994, *[0] * 5, 50 + len(body) // 2)
        header += struct.pack("<2i8d", 1000, 31, *frame.total_bounds, 0, 5, 0, 0)
        Path(path).with_suffix(suffix).write_bytes(header + body)
    return path


def write_osm(frame, path="town.osm", first_id=1):
    """Write an OSM extract of the buildings and a residential area that covers them all."""
    frame = frame.to_crs(4326)
    tagged = [
        (row.geometry, {"building": "yes", "ref": row.building, "roof:shape": row.truth})
        for row in frame.itertuples()
    ]
    tagged.append((shapely.box(*frame.total_bounds), {"landuse": "residential"}))
    nodes, ways = [], []
    for outline, tags in tagged:
        ids = [first_id + len(nodes) + n for n in range(len(outline.exterior.coords) - 1)]
        for id, (x, y) in zip(ids, outline.exterior.coords, strict=False):
            nodes.append(f'<node id="{id}" lon="{x:.7f}" lat="{y:.7f}"/>')
        content = [f'<nd ref="{id}"/>' for id in [*ids, ids[0]]]
        content += [f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()]
        ways.append(f'<way id="{first_id + len(ways)}">{"".join(content)}</way>')
    Path(path).write_text(f'<osm version="0.6">{"".join(nodes + ways)}</osm>')
    return path
