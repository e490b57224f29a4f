"""The output preserves all input data and all of the user's edits."""

import os
import shutil
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio

import roofcl
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    assert_same_classes,
    capture_messages,
    connect_geopackage,
    read_checks,
    read_column,
    replace_town_footprints,
    run_sql,
)


def test_output_columns_are_consistent(predicted):
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'unclear' WHERE building = 6")
    classes = list(predicted().classes)
    frame = geopandas.read_file("roofs.gpkg", layer="buildings").set_index("building")
    probabilities = frame[[f"roof_p_{name}" for name in classes]].to_numpy()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
    assert (
        probabilities[np.arange(64), frame.roof_class.map(classes.index)] == frame.roof_confidence
    ).all()
    assert sorted(frame.roof_review) == list(range(1, 65))
    assert set(frame.roof_review[[3, 4, 6]]) == {62, 63, 64}
    final = frame.roof_checked.fillna(frame.roof_type).fillna(frame.roof_class)
    assert (
        frame.roof_final.fillna("unclear") == final
    ).all() and frame.roof_final.isna().sum() == 1
    source_masks = [frame.roof_checked.notna(), frame.roof_type.notna()]
    assert (frame.roof_source == np.select(source_masks, ["check", "label"], "model")).all()


def test_input_geopackage_is_copied_exactly_and_not_modified(tiled, model):
    with connect_geopackage("town.gpkg") as db:
        db.executescript(
            """ALTER TABLE buildings ADD COLUMN big INTEGER;
            ALTER TABLE buildings ADD COLUMN scan BLOB;
            UPDATE buildings SET big = 9007199254740993, scan = x'00ff' WHERE fid % 2;
            UPDATE buildings SET geom = NULL WHERE fid = 9;
            DELETE FROM buildings WHERE fid IN (1, 7);
            CREATE TABLE owners (name TEXT); INSERT INTO owners VALUES ('the town');
            CREATE TRIGGER stamp AFTER UPDATE ON buildings
            BEGIN INSERT INTO owners VALUES ('edit'); END;"""
        )
    before, column_count = (
        Path("town.gpkg").read_bytes(),
        len(run_sql("town.gpkg", "SELECT * FROM buildings")[0]),
    )
    assert roofcl.predict(model=model).statuses == {"ok": 61, "no_geometry": 1}
    assert [
        row[:column_count] for row in run_sql("roofs.gpkg", "SELECT * FROM buildings")
    ] == run_sql("town.gpkg", "SELECT * FROM buildings")
    for query in (
        "SELECT * FROM owners",
        "SELECT sql FROM sqlite_master WHERE type = 'trigger' ORDER BY 1",
    ):
        assert run_sql("roofs.gpkg", query) == run_sql("town.gpkg", query)
    assert run_sql("roofs.gpkg", "SELECT roof_class, roof_review FROM buildings WHERE fid = 9") == [
        (None, None)
    ]
    assert Path("town.gpkg").read_bytes() == before
    assert sorted(os.listdir()) == ["roofcl-work", "roofs.gpkg", "town.gpkg", "town.tif"]


def test_streaming_without_workspace_matches_tiled_result(tiled, model):
    roofcl.predict(model=model)
    shutil.rmtree("roofcl-work")
    roofcl.predict(
        "town.tif", "town.gpkg", model=shutil.copy(model, "m.safetensors"), output="b.gpkg"
    )
    assert read_column("roof_confidence", "b.gpkg") == pytest.approx(
        read_column("roof_confidence"), abs=0.01
    )
    assert not Path("roofcl-work").exists()


def test_repeated_prediction_reuses_file_and_keeps_edits(predicted):
    inode = os.stat("roofs.gpkg").st_ino
    assert predicted().checks == 2
    assert read_checks() == {3: "dome", 4: "dome"} and read_column("truth")[5] == "mine"
    assert os.stat("roofs.gpkg").st_ino == inode


@pytest.mark.parametrize("editing", [False, True])
def test_changed_classes_leave_no_stale_probabilities(predicted, editing):
    editor = connect_geopackage("roofs.gpkg")
    editor.execute(f"PRAGMA journal_mode = {'WAL' if editing else 'DELETE'}")
    editor.execute("UPDATE buildings SET roof_checked = 'flat' WHERE building = 9")
    model = roofcl.finetune(
        labels="roof_type", classes="hipped=gabled", **FAST_TRAINING_OPTIONS
    ).model
    predicted(model=model)
    names = [name for (name,) in editor.execute("SELECT name FROM pragma_table_info('buildings')")]
    editor.close()
    assert "roof_p_dome" in names and ("roof_p_hipped" in names) == editing
    assert not editing or set(read_column("roof_p_hipped").values()) == {None}
    assert read_checks() == {3: "dome", 4: "dome", 9: "flat"}


def test_checks_are_matched_after_footprints_are_reexported(predicted):
    shutil.copy("roofs.gpkg", "before.gpkg")
    replace_town_footprints(geopandas.read_file("town.gpkg").iloc[::-1].to_crs(4326))
    predicted()
    predicted(output="new.gpkg")
    for path in ("roofs.gpkg", "new.gpkg"):
        assert read_checks(path) == {3: "dome", 4: "dome"}
        assert_same_classes(read_column("roof_class", path), "before.gpkg")


def test_added_removed_and_edited_buildings_are_merged(tiled, model):
    all_buildings = geopandas.read_file("town.gpkg")
    replace_town_footprints(all_buildings[all_buildings.building != 1])
    roofcl.predict(model=model)
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'flat' WHERE building = 3")
    run_sql("roofs.gpkg", "UPDATE buildings SET truth = 'mine' WHERE building = 2")
    run_sql("roofs.gpkg", "DELETE FROM buildings WHERE building = 4")
    replace_town_footprints(all_buildings[~all_buildings.building.isin([2, 3])])
    for _ in range(2):
        with capture_messages() as messages:
            roofcl.predict(model=model)
        statuses = read_column("roof_status")
        assert set(statuses) == set(range(1, 65)) - {2, 4} and set(statuses.values()) == {"ok"}
        assert read_checks() == {3: "flat"} and "so they were kept" in messages[-1]
        assert read_column("truth", layer="buildings_removed") == {2: "mine"}
    near_first = geopandas.read_file(
        "roofs.gpkg", layer="buildings", bbox=all_buildings.geometry[0].bounds
    )
    assert near_first.building.tolist() == [1]  # the spatial index includes the new row


def test_id_column_matches_check_to_redrawn_building(predicted):
    frame = geopandas.read_file("town.gpkg")
    frame.loc[2, "geometry"] = frame.translate(2, 0)[2]
    replace_town_footprints(frame)
    predicted(id="building")
    assert read_checks() == {3: "dome", 4: "dome"}
    assert run_sql("roofs.gpkg", "SELECT count(*) FROM buildings") == [(64,)]


def test_later_check_takes_precedence_and_persists_after_output_deletion(predicted):
    predicted(output="second.gpkg")
    run_sql("second.gpkg", "UPDATE buildings SET roof_checked = 'cone' WHERE building = 3")
    predicted()  # this writes the first file last, but changes no check in it
    os.remove("roofs.gpkg")
    predicted()
    assert read_checks() == {3: "cone", 4: "dome"}


def test_output_can_be_footprints_for_new_imagery(predicted):
    with rasterio.open(shutil.copy("town.tif", "next.tif"), "r+") as file:
        file.write(file.read() // 2)
    predicted("next.tif", "roofs.gpkg", output="next.gpkg", workdir="other")
    with pytest.raises(roofcl.RoofclError, match=r"other imagery \(town.tif\).*--overwrite"):
        predicted("next.tif", "roofs.gpkg")
    predicted("next.tif", "roofs.gpkg", overwrite=True)
    assert read_checks() == read_checks("next.gpkg") == {3: "dome", 4: "dome"}
    assert read_column("roof_confidence") == read_column("roof_confidence", "next.gpkg")


def test_user_files_and_columns_are_not_overwritten_by_default(tiled, model):
    shutil.copy("town.gpkg", "theirs.gpkg")
    before = Path("town.gpkg").read_bytes()
    with pytest.raises(roofcl.RoofclError, match="not a roofcl output"):
        roofcl.predict(model=model, output="theirs.gpkg")
    with pytest.raises(roofcl.RoofclError, match="is an input"):
        roofcl.predict(model=model, output="town.gpkg", overwrite=True)
    assert Path("town.gpkg").read_bytes() == Path("theirs.gpkg").read_bytes() == before

    run_sql("town.gpkg", "ALTER TABLE buildings RENAME COLUMN truth TO Roof_Class")
    with pytest.raises(roofcl.RoofclError, match="that roofcl writes: Roof_Class"):
        roofcl.predict(model=model)
    roofcl.predict(model=model, overwrite=True)
    assert read_column("original_Roof_Class") == read_column("Roof_Class", "town.gpkg")


def test_user_added_column_is_not_treated_as_managed(predicted):
    run_sql("roofs.gpkg", "ALTER TABLE buildings ADD COLUMN roof_p_dome REAL DEFAULT 7")
    model = roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS).model
    with pytest.raises(roofcl.RoofclError, match="roof_p_dome"):
        predicted(model=model)
    assert set(read_column("roof_p_dome").values()) == {7}


def test_user_modified_styles_are_preserved(predicted):
    run_sql(
        "roofs.gpkg",
        "UPDATE layer_styles SET styleQML = '<qgis/>', useAsDefault = 1 - useAsDefault",
    )
    styles = run_sql("roofs.gpkg", "SELECT * FROM layer_styles")
    predicted()
    predicted()
    assert run_sql("roofs.gpkg", "SELECT * FROM layer_styles") == styles
