"""Non-UTF-8 text is decoded with `--encoding` or rejected, never written to the output as is."""

from pathlib import Path

import pytest

import roofcl
from tests.factories import CRS, capture_messages, read_column, run_sql
from tests.footprints.city_models import write_citygml

COLUMN_NAME, STREET = "улица", "Ёлочная"


@pytest.fixture
def russian(frame):
    return frame[:3].assign(**{COLUMN_NAME: STREET}).drop(columns="street")


def write_csv(frame):
    frame.to_wkt().to_csv("a.csv", sep=";", index=False, encoding="cp1251")
    return "a.csv"


def write_geojson(frame):
    Path("a.geojson").write_text(frame.to_json(ensure_ascii=False), "cp1251")
    return "a.geojson"


def write_shapefile(frame):
    frame.to_file("a.shp", encoding="cp1251")
    Path("a.cpg").write_text("UTF-8")
    return "a.shp"


def write_geopackage(frame):
    frame.to_file("a.gpkg")
    run_sql("a.gpkg", f"UPDATE a SET {COLUMN_NAME} = CAST(? AS TEXT)", STREET.encode("cp1251"))
    return "a.gpkg"


def write_cp1251_gml(frame):
    frame.to_file("a.gml", XSISCHEMA="OFF")
    Path("a.gml").write_text(Path("a.gml").read_text("utf-8"), "cp1251")
    return "a.gml"


def write_cp1251_citygml(frame):
    path = Path(write_citygml(frame.assign(street=STREET), "a.gml"))
    path.write_text(path.read_text("utf-8").replace("street", COLUMN_NAME), "cp1251")
    return path


@pytest.mark.parametrize(
    "save",
    [
        write_csv,
        write_geojson,
        write_shapefile,
        write_geopackage,
        write_cp1251_gml,
        write_cp1251_citygml,
    ],
)
def test_non_utf8_text_requires_encoding_option(save, russian, town, model):
    inputs, options = (town.imagery, save(russian)), {"model": model, "footprints_crs": CRS}
    with pytest.raises(roofcl.RoofclError, match=r"a\.\w+ .* not (valid )?UTF-8.*--encoding"):
        roofcl.predict(*inputs, **options)
    assert not Path("roofs.gpkg").exists()
    roofcl.tile(*inputs, size=48, footprints_crs=CRS, encoding="windows-1251")
    roofcl.predict(model=model)
    assert set(read_column(COLUMN_NAME, layer="a").values()) == {STREET}


@pytest.mark.parametrize(("stored", "named"), [("utf-8", None), ("cp1251", "cp1251")])
def test_shapefile_without_cpg_is_decoded(stored, named, russian, town, model):
    russian.to_file("a.shp", encoding=stored)
    Path("a.cpg").unlink()
    with capture_messages() as messages:
        roofcl.predict(town.imagery, "a.shp", model=model, encoding=named)
    assert set(read_column(COLUMN_NAME, layer="a").values()) == {STREET}
    assert sum("--encoding" in message for message in messages) == (named is None)


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_label_file_encoding_does_not_affect_utf8_footprints(name, russian, town, model):
    russian.to_file(name)
    Path("labels.csv").write_text("building;Dach\n1;Krüppelwalm", "cp1252")
    options = {"labels": "Dach", "labels_from": "labels.csv", "id": "building"}
    roofcl.predict(town.imagery, name, model=model, encoding="cp1252", **options)
    assert run_sql("roofs.gpkg", f"SELECT {COLUMN_NAME}, roof_final FROM a")[0] == (
        STREET,
        "Krüppelwalm",
    )


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_unknown_encoding_is_rejected(name, town):
    with pytest.raises(roofcl.RoofclError, match=r"Invalid value .* for --encoding"):
        roofcl.tile(town.imagery, town.footprints, encoding=name)
