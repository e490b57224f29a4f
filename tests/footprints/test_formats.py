"""The same footprints give the same chips and output in every file format."""

import gzip
import json
import struct
import zipfile
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyogrio
import pytest
import shapely

import roofcl
from tests.factories import (
    CRS,
    assert_same_classes,
    read_column,
    run_sql,
    tile_and_read_chips,
    write_footprints,
)
from tests.footprints.city_models import write_citygml, write_cityjson, write_multipatch


def write_frame(frame, name, **options):
    frame.to_file(name, **options)
    return name


def write_zipped_shapefile(frame, directory=""):
    write_frame(frame, "a.shp")
    with zipfile.ZipFile("a.zip", "w") as archive:
        for suffix in (".shp", ".shx", ".dbf", ".prj", ".cpg"):
            archive.write(f"a{suffix}", f"{directory}a{suffix}")
    return "a.zip"


def remove_sidecar(name, sidecar):
    Path(sidecar).unlink()
    return name


def write_with_point_layer(frame):
    write_frame(frame.set_geometry(frame.centroid), "a.gpkg", layer="addresses")
    return write_frame(frame, "a.gpkg", layer="a")


def write_view(frame):
    write_frame(frame, "a.gpkg", layer="base")
    run_sql("a.gpkg", "CREATE VIEW a AS SELECT fid AS OGC_FID, geom, building, street FROM base")
    run_sql(
        "a.gpkg",
        "INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES ('a', 'features', 25832)",
    )
    run_sql(
        "a.gpkg", "INSERT INTO gpkg_geometry_columns VALUES ('a', 'geom', 'POLYGON', 25832, 0, 0)"
    )
    return "a.gpkg", {"layer": "a"}


def write_overture_parquet(frame):
    nested = {
        "names": [{"primary": "a", "other": ["b"]}] * 64,
        "sources": [[{"id": 1}]] * 64,
        "empty": None,
    }
    frame.assign(**nested).astype({"truth": "category"}).to_parquet("a.parquet")
    return "a.parquet"


def write_partitioned_parquet(frame):
    Path("type=building").mkdir()
    frame[:30].to_parquet("type=building/part-0.parquet")
    frame[30:].to_parquet("type=building/part-1.parquet")
    return "type=building"


def write_google_csv(frame):
    table = frame.to_crs(4326).to_wkt(rounding_precision=-1).assign(latitude=51, longitude=9)
    table.to_csv("39f_buildings.csv.gz", index=False)
    return "39f_buildings.csv.gz"


def write_microsoft_csv(frame):
    lines = "\n".join(map(json.dumps, frame.to_crs(4326).iterfeatures(drop_id=True)))
    Path("part-0.c000.csv.gz").write_bytes(gzip.compress(lines.encode()))
    return "part-0.c000.csv.gz"


def write_duplicate_ids(frame):
    features = [entry | {"id": 7} for entry in frame.to_crs(4326).iterfeatures()]
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return "a.geojson"


def write_zip(*names):
    with zipfile.ZipFile("download.zip", "w") as archive:
        for name in names:
            archive.write(name, f"data/{name}")
    return "download.zip"


def write_mesh_geopackage(frame):
    table = pyogrio.read_arrow(write_multipatch(frame))[1]
    pyogrio.write_arrow(
        table, "a.gpkg", geometry_name=table.column_names[-1], geometry_type="Unknown", crs=CRS
    )
    run_sql("a.gpkg", "UPDATE gpkg_geometry_columns SET z = 1")
    return "a.gpkg"


def write_latitude_first_citygml(frame):
    swapped = frame.set_geometry(shapely.transform(frame.to_crs(4326).geometry.values, np.fliplr))
    return write_citygml(swapped, crs="http://www.opengis.net/def/crs/EPSG/0/4979")


FORMAT_WRITERS = {
    "geoparquet in parts": write_partitioned_parquet,
    "geoarrow": lambda frame: (
        frame.to_parquet("a.parquet", geometry_encoding="geoarrow") or "a.parquet"
    ),
    "google": write_google_csv,
    "microsoft": write_microsoft_csv,
    "repeated ids": write_duplicate_ids,
    "gml": lambda frame: write_frame(frame, "a.gml"),
    "zipped geopackage": lambda frame: write_zip(write_frame(frame, "a.gpkg")),
    "citygml": write_citygml,
    "citygml with the faces in its solids": lambda frame: write_citygml(
        frame, "a.xml", is_solid=True
    ),
    "citygml in degrees": write_latitude_first_citygml,
    "zipped citygml tiles": lambda frame: write_zip(
        write_citygml(frame[:30], "a.gml"), write_citygml(frame[30:], "b.gml")
    ),
    "cityjson": write_cityjson,
    "cityjson in lines": lambda frame: write_cityjson(frame, "a.city.jsonl", in_lines=True),
    "multipatch": write_multipatch,
    "geopackage of meshes": write_mesh_geopackage,
    "multipatch of triangles alone": lambda frame: write_multipatch(frame, rings_every=100),
    "shapefile": lambda frame: write_frame(frame, "a.shp"),
    "zipped shapefile": write_zipped_shapefile,
    "zipped folder": lambda frame: write_zipped_shapefile(frame, "Gebäude 2024/"),
    "odd file name": lambda frame: write_frame(
        frame.to_crs(4326), "(é) 100% [a].GeoJSON", driver="GeoJSON"
    ),
    "geoparquet as overture has it": write_overture_parquet,
    "cp1252 with no cpg": lambda frame: remove_sidecar(
        write_frame(frame, "a.shp", encoding="cp1252"), "a.cpg"
    ),
    "no prj": lambda frame: (
        remove_sidecar(write_frame(frame, "a.shp"), "a.prj"),
        {"footprints_crs": 25832},
    ),
    "geojson in degrees": lambda frame: write_frame(frame.to_crs(4326), "a.geojson"),
    "flatgeobuf": lambda frame: write_frame(frame, "a.fgb"),
    "geoparquet": lambda frame: (
        frame.to_parquet("a.parquet", write_covering_bbox=True) or "a.parquet"
    ),
    "geodataframe": lambda frame: frame.iloc[::-1],
    "multi-part with z": lambda frame: write_frame(
        frame.set_geometry(frame.force_3d(9)), "a.gpkg", promote_to_multi=True
    ),
    "web mercator, shuffled": lambda frame: write_frame(
        frame.to_crs(3857).sample(frac=1, random_state=0), "a.gpkg"
    ),
    "only polygon layer": write_with_point_layer,
    "view": write_view,
}


@pytest.mark.parametrize("form", FORMAT_WRITERS)
def test_format_gives_reference_chips_and_classes(form, frame, town, model):
    written = FORMAT_WRITERS[form](frame)
    footprints, options = written if isinstance(written, tuple) else (written, {})
    initial_paths = set(Path().iterdir())
    chips = tile_and_read_chips(town.imagery, footprints, size=48, **options)
    layer = roofcl.predict(model=model).layer
    assert {path.name for path in set(Path().iterdir()) - initial_paths} == {
        "roofcl-work",
        "roofs.gpkg",
    }
    building_key = "CAST(building AS INTEGER)"
    buildings_by_fid = read_column(building_key, layer=layer, key="fid")
    order = np.argsort([buildings_by_fid[fid] for fid in roofcl.open_chips().fids])
    expected_chips = tile_and_read_chips(town.imagery, town.footprints, size=48, workdir="clean")
    *_, second_largest_error, max_error = np.sort(
        abs(chips[order] - expected_chips).mean(axis=(1, 2, 3))
    )
    # One footprint has two minimum rectangles, 0.3 degrees apart, so rounding decides its frame.
    assert second_largest_error < 0.1 and max_error < 2
    roofcl.predict(model=model, workdir="clean", output="clean.gpkg")
    assert_same_classes(read_column("roof_class", layer=layer, key=building_key), "clean.gpkg")
    assert set(read_column("street", layer=layer).values()) == {"Große Straße €"}


def test_special_attribute_names_and_values_are_preserved(frame, town, model):
    features = json.loads(frame.iloc[:3].to_crs(4326).to_json(drop_id=True))
    for index, feature in enumerate(features["features"]):
        feature["properties"] = {
            "fid": f"way/{index}", "geom": index, "name": "a", "Name": "b", 'say "hi"': "=1+1",
            "big": 2**53 + 1 if index else None,
        }  # fmt: skip
    Path("a.geojson").write_text(json.dumps(features))
    roofcl.predict(town.imagery, "a.geojson", model=model)
    rows = run_sql(
        "roofs.gpkg", 'SELECT fid, geom, name, Name_2, "say ""hi""", big, roof_status FROM a'
    )
    assert rows == [
        (f"way/{n}", n, "a", "b", "=1+1", 2**53 + 1 if n else None, "ok") for n in range(3)
    ]


def test_shapefile_preserves_polygons_and_multipolygons(frame, town, model):
    shapes = [frame.geometry[0], shapely.MultiPolygon(list(frame.geometry[1:3]))]
    roofcl.predict(town.imagery, write_footprints("a.shp", shapes), model=model)
    assert geopandas.read_file("roofs.gpkg", layer="a").geom_type.tolist() == [
        "Polygon",
        "MultiPolygon",
    ]


@pytest.mark.parametrize("name", ["a.gpkg", "a.fgb"])
def test_curved_footprint_is_classified_and_preserved(name, frame, town, model):
    x, y = frame.geometry[9].centroid.coords[0]
    circle = (
        struct.pack("<BIIBII", 1, 10, 1, 1, 8, 5)
        + np.array([(x - 5, y), (x, y + 5), (x + 5, y), (x, y - 5), (x - 5, y)]).tobytes()
    )
    pyogrio.write_arrow(
        pa.table({"shape": [circle]}), name, geometry_name="shape", geometry_type="Unknown", crs=CRS
    )
    assert roofcl.predict(town.imagery, name, model=model).statuses == {"ok": 1}
    assert pyogrio.read_arrow("roofs.gpkg", layer="a")[1].column(-1).to_pylist() == [circle]


def write_two_layers(frame):
    write_frame(frame, "a.gpkg", layer="parcels")
    return write_frame(frame, "a.gpkg", layer="houses")


def write_utm_without_crs(frame):
    Path("a.geojson").write_text(
        json.dumps({k: v for k, v in json.loads(frame.to_json()).items() if k != "crs"})
    )
    return "a.geojson"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (write_two_layers, "parcels, houses.*--layer"),
        (
            lambda frame: write_frame(frame.set_geometry(frame.centroid), "a.gpkg"),
            "no polygon layer",
        ),
        (
            lambda frame: write_frame(frame.iloc[:0], "a.gpkg", geometry_type="Polygon"),
            "contains no polygon",
        ),
        (
            lambda frame: remove_sidecar(write_frame(frame, "a.shp"), "a.prj"),
            "a.shp.*--footprints-crs",
        ),
        (
            lambda frame: remove_sidecar(write_frame(frame, "a.shp"), "a.shx"),
            "a.shp cannot be read",
        ),
        (write_utm_without_crs, "x 400.*EPSG:4326.*x 400.*EPSG:25832.*--footprints-crs"),
        (lambda frame: frame.drop(columns="geometry"), "GeoDataFrame"),
    ],
)
def test_invalid_footprints_raise_error_with_cause(make, cause, frame, town):
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.tile(town.imagery, make(frame))
    assert not Path("roofcl-work").exists()
