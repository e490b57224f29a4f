"""Labels from a separate file are equivalent to labels in a column of the footprints."""

import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from safetensors.numpy import load_file

import roofcl
from footprints import joining
from footprints.errors import FootprintsError
from roofcl.results import JoinResult
from tests.cli_runner import run_cli
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    capture_messages,
    make_footprint,
    read_column,
    replace_town_footprints,
)
from tests.footprints.city_models import write_citygml, write_osm

CSV_LABEL_OPTIONS = {"labels": "shape", "labels_from": "survey.csv", "id": "building"}


@pytest.fixture
def survey(frame):
    return frame[frame.roof_type.notna()].rename(columns={"roof_type": "shape"})


def write_table(survey, extra_rows=""):
    Path("survey.csv").write_text(survey[["building", "shape"]].to_csv(index=False) + extra_rows)
    return CSV_LABEL_OPTIONS


def write_points(survey):
    points = survey.set_geometry(survey.representative_point()).to_crs(4326)
    points.to_file("survey.gpkg", layer="roofs")
    points[["geometry"]].to_file("survey.gpkg", layer="trees")
    return {"labels": "shape", "labels_from": "survey.gpkg"}


def make_frame_options(survey):
    return {"labels": "shape", "labels_from": survey.set_geometry(survey.representative_point())}


def write_city_model(survey):
    return {"labels": "roofType", "labels_from": write_citygml(survey), "codes": "adv"}


@pytest.mark.parametrize("save", [write_table, write_points, make_frame_options, write_city_model])
def test_label_file_trains_same_model_as_column(save, survey, tiled):
    expected = roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS)
    result = roofcl.finetune(**save(survey), **FAST_TRAINING_OPTIONS)
    assert not result.reused and result.joined.matched == result.joined.labelled == len(survey)
    weights, expected_weights = load_file(result.model), load_file(expected.model)
    assert all(
        np.array_equal(weights[name], expected_weights[name])
        for name in expected_weights
        if "graph" not in name
    )


def write_survey_app_csv(survey):
    points = survey.representative_point().to_crs(4326)
    table = survey[["shape"]].assign(_roof_latitude=points.y, _roof_longitude=points.x)
    table.to_csv("survey.csv", sep=";")
    return {"labels": "shape", "labels_from": "survey.csv"}


def write_gzipped_csv(survey):
    survey[["building", "shape"]].to_csv("survey.csv.gz")
    return CSV_LABEL_OPTIONS | {"labels_from": "survey.csv.gz"}


def write_excel_csv(survey):
    rows = [f" {row.building};{row.shape};" for row in survey.itertuples()]
    lines = ["sep=;", "Roofs, by shape;;", ";;", "Building ;SHAPE;", *rows[:9], ";;", *rows[9:], ""]
    Path("survey.csv").write_text("\r\n".join(lines), "utf-8-sig")
    return CSV_LABEL_OPTIONS


def write_utf16_text(survey):
    survey[["shape", "building"]].to_csv("survey.txt", sep="\t", encoding="utf-16")
    return CSV_LABEL_OPTIONS | {"labels_from": "survey.txt", "encoding": "utf-16"}


def write_workbook(survey, name="survey.xlsx"):
    rows = [("shape", ""), ("", ""), ("building", "shape"), *survey[["building", "shape"]].values]
    table = geopandas.GeoDataFrame(rows, columns=["Roof survey", "2026"]).astype(str)
    pyogrio.write_dataframe(table[:1], name, layer="notes")
    pyogrio.write_dataframe(table, name, layer="roofs")
    return CSV_LABEL_OPTIONS | {"labels_from": name}


def write_numeric_workbook(survey):
    pyogrio.write_dataframe(survey[["street"]][:2], "survey.xlsx", layer="notes")
    pyogrio.write_dataframe(
        survey[["building", "shape"]], "survey.xlsx", layer="roofs", append=True
    )
    return CSV_LABEL_OPTIONS | {"labels_from": "survey.xlsx"}


def write_coordinate_csv(survey):
    points = survey.representative_point().to_crs(4326)
    table = survey[["shape"]].assign(Lat=points.y, Lon=points.x)
    table.to_csv("survey.csv", sep=";", decimal=",")
    return {"labels": "shape", "labels_from": "survey.csv"}


def write_wkt_csv(survey):
    survey.to_wkt().to_csv("survey.csv")
    return {"labels": "shape", "labels_from": "survey.csv"}


def write_fid_csv(survey):
    survey[["building", "shape"]].to_csv("survey.csv", header=["fid", "shape"], index=False)
    return CSV_LABEL_OPTIONS | {"id": "fid"}


def write_attribute_table(survey, name):
    pyogrio.write_dataframe(survey[["building", "shape"]], name)
    return CSV_LABEL_OPTIONS | {"labels_from": name}


def write_waypoints(survey):
    points = survey.representative_point().to_crs(4326)
    geopandas.GeoDataFrame({"name": survey["shape"]}, geometry=points).to_file("survey.gpx")
    return {"labels": "name", "labels_from": "survey.gpx"}


def write_shifted_polygons(survey):
    survey.set_geometry(survey.translate(1.5, -1)).to_crs(3857).to_file("survey.shp")
    return {"labels": "shape", "labels_from": "survey.shp"}


@pytest.mark.parametrize(
    "save",
    [
        write_excel_csv,
        write_utf16_text,
        write_workbook,
        lambda survey: write_workbook(survey, "survey.ods"),
        write_coordinate_csv,
        write_wkt_csv,
        write_numeric_workbook,
        write_survey_app_csv,
        write_gzipped_csv,
        write_fid_csv,
        lambda survey: write_attribute_table(survey, "survey.dbf"),
        lambda survey: write_attribute_table(survey, "survey.gpkg"),
        write_waypoints,
        write_shifted_polygons,
        lambda survey: {"labels": "roof:shape", "labels_from": write_osm(survey)},
    ],
)
def test_all_formats_yield_same_labels(save, survey, frame, town):
    frame.assign(building=frame.building.map("{:05}".format)).to_file("town.gpkg")
    roofcl.tile(town.imagery, "town.gpkg", size=SIZE)
    chips = roofcl.RoofChips(**save(survey))
    names = np.array([*chips.classes, ""])[chips.labels.targets]
    assert names.tolist() == frame.roof_type.fillna("").tolist()


def test_unmatched_rows_are_counted_and_conflicts_unlabelled(survey, tiled):
    first, second = survey.building[:2]
    write_table(
        survey, f"{first},dome\n{second},{survey['shape'].iloc[1].upper()}\n{second},-\n99,flat"
    )
    with capture_messages() as messages:
        result = roofcl.run(
            "town.tif", "town.gpkg", size=SIZE, **CSV_LABEL_OPTIONS, **FAST_TRAINING_OPTIONS
        )
    count = len(survey)
    assert result.finetune.joined == JoinResult("survey.csv", count + 2, 1, count - 1, 1)
    (join_message,) = [message for message in messages if "survey.csv" in message]
    assert "1 matched no building (99)" in join_message and f"unlabelled ({first})" in join_message
    labelled = {
        building
        for building, label_source in read_column("roof_source").items()
        if label_source == "label"
    }
    assert labelled == set(survey.building) - {first}


def test_label_file_edits_are_reloaded_automatically(survey, tiled):
    roofcl.run("town.tif", "town.gpkg", size=SIZE, **write_table(survey), **FAST_TRAINING_OPTIONS)
    assert not roofcl.status().out_of_date and roofcl.finetune(**FAST_TRAINING_OPTIONS).reused
    write_table(survey.assign(shape=survey["shape"].replace("pyramidal", "hipped")))
    assert "survey.csv was modified" in roofcl.status().out_of_date[0]
    assert "pyramidal" not in roofcl.finetune(**FAST_TRAINING_OPTIONS).classes
    assert (
        roofcl.finetune(labels="shape", **FAST_TRAINING_OPTIONS).reused
        and not roofcl.status().out_of_date[1:]
    )

    write_table(survey.assign(shape="flat"))
    roofcl.predict()
    assert {read_column("roof_final")[building] for building in survey.building} == {"flat"}

    roofcl.finetune(**write_table(survey), **FAST_TRAINING_OPTIONS)
    with pytest.raises(roofcl.RoofclError, match="does not exist"):
        roofcl.finetune(
            **CSV_LABEL_OPTIONS | {"labels_from": "typo/survey.csv"}, **FAST_TRAINING_OPTIONS
        )
    os.remove("survey.csv")
    with capture_messages() as messages:
        assert (
            roofcl.finetune(**FAST_TRAINING_OPTIONS).reused
            and "survey.csv is missing" in messages[1]
        )


def test_label_file_is_distinct_from_same_named_footprint_column(survey, frame, tiled):
    replace_town_footprints(frame.assign(shape=np.resize(["flat", "dome"], len(frame))))
    assert "dome" not in roofcl.finetune(**write_table(survey), **FAST_TRAINING_OPTIONS).classes
    assert roofcl.finetune(**FAST_TRAINING_OPTIONS).reused
    roofcl.predict()
    assert "dome" not in read_column("roof_final").values()
    assert "dome" in roofcl.finetune(labels="shape", **FAST_TRAINING_OPTIONS).classes
    assert roofcl.finetune(**FAST_TRAINING_OPTIONS).joined is None


def test_finetune_uses_cached_labels_without_source_files(survey, town, monkeypatch):
    shutil.copy(town.footprints, "town.gpkg")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in write_table(survey).items()]
    assert run_cli("tile", town.imagery, "town.gpkg", "--size", SIZE, "--sample", 8, *flags)[0] == 0
    os.remove("survey.csv")
    os.remove("town.gpkg")
    monkeypatch.setattr("roofcl.steps.sync.can_read_sources", lambda: False)
    assert sum(roofcl.finetune(labels="shape", **FAST_TRAINING_OPTIONS).labels.values()) == len(
        survey
    )


def test_label_outside_area_matches_building_on_boundary(survey, town, model):
    corner_box = shapely.Point(survey.geometry.iloc[5].exterior.coords[0]).buffer(0.1).bounds
    roofcl.predict(
        town.imagery, town.footprints, model=model, area=corner_box, **write_points(survey)
    )
    assert read_column("roof_source") == {survey.building.iloc[5]: "label"}


@pytest.mark.parametrize("source", [write_table, lambda survey: {"labels": "roof_type"}])
def test_new_area_uses_task_labels_if_present(source, survey, frame, tiled, monkeypatch):
    monkeypatch.setattr("roofcl.data.provenance._MAX_SAMPLE_SIZE", 1)
    roofcl.finetune(**source(survey), **FAST_TRAINING_OPTIONS)
    for row, label_source in (
        (survey.index[9], "label"),
        (frame.index.difference(survey.index)[0], "model"),
    ):
        box = frame.geometry[row].representative_point().buffer(0.1).bounds
        roofcl.predict(area=box, output=f"{label_source}.gpkg")
        assert read_column("roof_source", f"{label_source}.gpkg") == {
            frame.building[row]: label_source
        }


def test_pretrain_and_compare_accept_label_file(survey, tiled):
    options = write_table(survey) | {"weights": "none", "epochs": 1}
    assert roofcl.pretrain(sampler="labels", **options).probe is not None
    with capture_messages() as messages:
        roofcl.compare(variant="none", dry_run=True, **options)
    assert f"{len(survey)} label(s) matched" in messages[0]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("building,shape\n1,flat", {"id": None}, "--id. Common columns: building"),
        ("number,shape\n1,flat", {}, 'no column "building" to join by.*number, shape'),
        ("Title\nbuilding;form\n1;flat", {}, 'no column "shape". Its columns: building, form'),
        ("building,shape,Shape\n1,flat,dome", {}, 'several columns "shape"'),
        ("building,shape\n1,Krüppelwalm", {}, "not valid UTF-8.*Kr.ppelwalm.*--encoding"),
        ("building,shape\nA1,flat", {}, "None of the 1 label.*A1"),
        ("building,shape\n1,\n2,-", {}, "contains no label"),
        ('building,shape\n1,"flat\n2,dome\n', {}, "quotation mark"),
        ("lon,lat,shape\n54,7,flat", {"id": None}, "not swapped"),
        ("building,shape\n1,flat", {"labels": None}, "with --labels"),
        ("", {"labels_from": "other.csv"}, "other.csv does not exist"),
    ],
)
def test_invalid_label_file_is_rejected_before_processing(content, options, cause, town):
    Path("survey.csv").write_text(content, "cp1252")
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.run(
            town.imagery, town.footprints, **CSV_LABEL_OPTIONS | options, **FAST_TRAINING_OPTIONS
        )
    assert not Path("roofcl-work").exists()


@pytest.mark.parametrize(
    ("cells", "ids", "outcome"),
    [
        (["7", "8.0", '="009"', "ab"], ["AB", "009", "008", "007"], [3, 2, 1, 0]),
        (["7", "007"], ["007", "7"], [1, 0]),
        (["7"], ["007", "7"], "007 and 7"),
        (["5,031E+14"], ["0503100000000018"], "rewritten"),
        (["1.000"], ["1", "1000"], "rewritten"),
        ([f"12345678901234{n}0" for n in range(3)], ["1234567890123400", "1234567890123411"], "15"),
    ],
)
def test_join_by_id_matches_or_rejects_reformatted_ids(cells, ids, outcome):
    arguments = np.array(cells, object), np.array(ids, object), "a.csv"
    if isinstance(outcome, str):
        with pytest.raises(FootprintsError, match=outcome):
            joining.join_by_id(*arguments)
    else:
        assert joining.join_by_id(*arguments)[1].tolist() == outcome


@pytest.mark.parametrize(
    ("shape", "meant"),
    [
        (make_footprint(0, 4.5).centroid, [0]),  # next to its wall
        (make_footprint(0, 6).centroid, []),  # in the street
        (make_footprint(6, 4.5).centroid, []),  # next to two buildings
        (make_footprint(40, 0).centroid, [3]),  # on a shed that is drawn inside another
        (make_footprint(2, 0), [0]),  # slightly overlaps the neighbour
        (make_footprint(-3, 0, length=4), [0]),  # part of a building
        (make_footprint(6, 0, length=30), [0, 1]),  # a terrace
        (make_footprint(38, 0), [2]),  # not the shed inside
        (None, []),
    ],
)
def test_join_by_location_matches_expected_buildings(shape, meant):
    buildings = np.array(
        [
            make_footprint(0, 0),
            make_footprint(12, 0),
            make_footprint(38, 0),
            make_footprint(40, 0, 3, 3),
            None,
        ]
    )
    assert sorted(joining.join_by_location(np.array([shape]), buildings, 1.0)[1]) == meant
