"""Behaviour specific to city models, OpenStreetMap extracts and other downloaded datasets."""

import datetime
import decimal
import gzip
import json
import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import roofcl
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, read_column, run_sql
from tests.footprints.city_models import build_gml_geometry, write_citygml, write_gml, write_osm


def test_building_part_has_own_roof_and_inherits_attributes(frame, town, model):
    house, annex = frame.geometry[:2]
    part = (
        '<b:consistsOfBuildingPart><b:BuildingPart gml:id="P{0}"><b:roofType>{0}</b:roofType>{1}'
        "</b:BuildingPart></b:consistsOfBuildingPart>"
    )
    parts = part.format(3100, build_gml_geometry(house, "h")) + part.format(
        1000, build_gml_geometry(annex, "a")
    )
    write_gml("a.gml", [f"<b:function>barn</b:function>{parts}"])
    roofcl.predict(town.imagery, "a.gml", model=model)
    actual = geopandas.read_file("roofs.gpkg", layer="a")
    assert actual[["gml_id", "building_id", "function", "roofType"]].to_numpy().tolist() == [
        ["P3100", "B0", "barn", "3100"],
        ["P1000", "B0", "barn", "1000"],
    ]
    assert actual.crs == frame.crs and shapely.equals(actual.geometry.values, [house, annex]).all()


def test_roof_type_codes_map_to_classes(frame, town):
    roofcl.run(
        town.imagery,
        write_citygml(frame),
        size=SIZE,
        labels="roofType",
        codes="adv",
        **FAST_TRAINING_OPTIONS,
    )
    assert list(read_column("roof_final", layer="city", key="fid").values()) == frame.truth.tolist()


@pytest.mark.parametrize("first_id", [1, -9000])  # an editor's unsaved objects have negative ids
def test_osm_extract_yields_only_buildings_with_tag_labels(first_id, frame, town, model):
    extract = write_osm(frame, first_id=first_id)
    result = roofcl.predict(town.imagery, extract, model=model, labels="roof:shape")
    assert result.statuses == {"ok": 64}
    final_classes = read_column("roof_final", layer="town", key="CAST(ref AS INTEGER)")
    assert final_classes == dict(zip(frame.building, frame.truth, strict=True))
    assert run_sql("roofs.gpkg", "SELECT min(osm_id + 0) FROM town") == [(first_id,)]


def test_osm_extract_is_detected_without_extension(frame, town):
    assert roofcl.tile(town.imagery, write_osm(frame, "interpreter"), size=SIZE).statuses == {
        "ok": 64
    }


def test_bare_epsg_code_implies_longitude_first(frame, town):
    city = write_citygml(frame.to_crs(4326), crs="EPSG:4326")
    assert roofcl.tile(town.imagery, city, size=SIZE).statuses == {"ok": 64}


def test_csv_tiles_load_from_directory_or_zip_with_columns(frame, town, model):
    shapes = frame.to_crs(4326).geometry.to_wkt(rounding_precision=-1)
    # Google's small tiles have no header.
    rows = [f'51,9,{index},0.8,"{shape}",9F3F\n'.encode() for index, shape in enumerate(shapes)]
    Path("tiles").mkdir()
    Path("tiles/47a1.csv.gz").write_bytes(gzip.compress(b"".join(rows[:30])))
    Path("tiles/47a3.csv").write_bytes(b"".join(rows[30:]).strip())
    for index, area in enumerate([None, frame.centroid[28:32].buffer(1)]):
        roofcl.predict(town.imagery, "tiles", model=model, area=area, output=f"{index}.gpkg")
    query = "SELECT area_in_meters + 0, full_plus_code, roof_status FROM tiles"
    assert run_sql("0.gpkg", query) == [(index, "9F3F", "ok") for index in range(64)]
    assert run_sql("1.gpkg", query) == run_sql("0.gpkg", query)[28:32]
    archive = shutil.make_archive("a", "zip", "tiles", "47a3.csv")
    assert roofcl.tile(town.imagery, archive, size=SIZE).statuses == {"ok": 34}


def test_gml_ignores_stale_gfs_file(frame, town, model):
    frame.drop(columns="street").to_file("a.gml", XSISCHEMA="OFF")
    geopandas.read_file("a.gml")  # writes a.gfs, as any GIS does
    frame.to_file("a.gml", XSISCHEMA="OFF")
    os.utime("a.gml", (0, 0))
    roofcl.predict(town.imagery, "a.gml", model=model)
    assert set(read_column("street", layer="a").values()) == {"Große Straße €"}


def test_all_arrow_types_are_written_to_output(frame, town, model):
    frame[:1].to_parquet("a.parquet")
    table = pq.read_table("a.parquet")
    values = {
        "sources": (pa.array([[{"id": "w1", "score": None}]]), '[{"id": "w1", "score": null}]'),
        "common": (pa.array([[(1, "Mühle")]], pa.map_(pa.int8(), pa.string())), '{"1": "Mühle"}'),
        "huge": (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
        "half": (pa.array(np.float16([0.5])), 0.5),
        "exact": (pa.array([decimal.Decimal("1.5")], pa.decimal256(50, 1)), "1.5"),
        "took": (pa.array([datetime.timedelta(hours=1)]), "1:00:00"),
        "blank": (pa.nulls(1), None),
    }
    for name, (array, _) in values.items():
        table = table.append_column(name, array)
    table = table.append_column("names", pa.array([{"primary": "Mill", "rules": None}]))
    pq.write_table(table.append_column("", pa.array([7])), "a.parquet")
    roofcl.predict(town.imagery, "a.parquet", model=model)
    assert run_sql(
        "roofs.gpkg", f'SELECT {", ".join(values)}, "names.primary", unnamed FROM a'
    ) == [(*(expected for _, expected in values.values()), "Mill", 7)]


def write_too_many_columns(frame):
    properties = {f"c{index}": 1 for index in range(1990)}
    feature = next(frame.to_crs(4326).iterfeatures()) | {"properties": properties}
    Path("a.geojson").write_text(json.dumps(feature))
    return {"footprints": "a.geojson"}


def truncate_file(path):
    os.truncate(path, os.path.getsize(path) * 9 // 10)
    return {"footprints": path}


def write_truncated_polygon(lines, path):
    text = "\n".join(lines)
    Path(path).write_text(text[: text.lower().rindex("polygon") + 40])
    return {"footprints": path}


def write_csv_without_geometry(frame):
    frame.drop(columns="geometry").to_csv("a.csv")
    return {"footprints": "a.csv"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (write_too_many_columns, "1,991 columns"),
        (lambda frame: truncate_file(write_citygml(frame)), "city.gml cannot be read.*complete"),
        (lambda frame: truncate_file(write_osm(frame)), "town.osm cannot be read.*complete"),
        (
            lambda frame: truncate_file(frame.to_file("a.gml") or "a.gml"),
            "a.gml cannot be read.*complete",
        ),
        (
            lambda frame: truncate_file(frame.to_wkt().to_csv("a.csv.gz") or "a.csv.gz"),
            "a.csv.gz cannot be read.*complete",
        ),
        (
            lambda frame: write_truncated_polygon([frame.to_wkt().to_csv()], "a.csv"),
            "a.csv appears truncated.*complete",
        ),
        (
            lambda frame: write_truncated_polygon(
                map(json.dumps, frame.iterfeatures()), "a.geojsonl"
            ),
            "a.geojsonl appears truncated.*complete",
        ),
        (write_csv_without_geometry, "a.csv has no geometry column.*--labels-from"),
        (lambda frame: {"footprints": write_citygml(frame, crs="local")}, "--footprints-crs"),
        (lambda frame: {"footprints": write_osm(frame[:1]), "area": "0,0,1,1"}, "Check --area"),
        (lambda frame: {"footprints": "missing.gpkg"}, "docs/sources.md"),
        (lambda frame: {"output": f"{write_citygml(frame)}/a.gpkg"}, "cannot be written into"),
        (lambda frame: {"output": "a" * 240 + ".gpkg"}, r"longer than \d+ bytes"),
    ],
)
def test_invalid_input_is_rejected_before_processing(make, cause, frame, town):
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.run(
            town.imagery, **{"footprints": town.footprints} | make(frame), **FAST_TRAINING_OPTIONS
        )
    assert not Path("roofcl-work").exists()
