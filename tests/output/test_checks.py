"""The user's most recent check takes precedence, and no operation destroys it."""

import os
import shutil
from pathlib import Path

import geopandas
import pytest
import shapely

import roofcl
from footprints import geopackage
from roofcl.data import matching
from roofcl.output import pipeline
from roofcl.scene import chip_writer
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    capture_messages,
    connect_geopackage,
    read_checks,
    read_column,
    read_training_checks,
    replace_town_footprints,
    run_sql,
    set_check,
)

DOME_CHECKS = {3: "dome", 4: "dome"}


def rename_layer(path, old, new):
    run_sql(path, f"ALTER TABLE {old} RENAME TO {new}")
    for table in ("gpkg_contents", "gpkg_geometry_columns", "gpkg_extensions"):
        run_sql(path, f"UPDATE {table} SET table_name = ? WHERE table_name = ?", new, old)


@pytest.mark.parametrize("move", ["nothing", "output", "workspace"])
def test_cleared_check_stays_cleared(move, predicted, monkeypatch):
    predicted(output="second.gpkg")
    output = "roofs.gpkg"
    if move == "output":
        output = shutil.move("roofs.gpkg", "moved.gpkg")
    if move == "workspace":
        monkeypatch.setenv("ROOFCL_WORKDIR", shutil.move("roofcl-work", "deep/er/work"))
    set_check(None, 3, path=output)
    for path in (output, "second.gpkg", "third.gpkg"):
        predicted(output=path)
        assert read_checks(path) == read_training_checks() == {4: "dome"}
        assert read_column("roof_final", path)[3] != "dome"


@pytest.mark.parametrize("seen", ["in a prediction", "in training"])
@pytest.mark.parametrize("used_as", ["output", "footprints", "export"])
def test_new_check_overrides_stale_copy_saved_later(seen, used_as, predicted):
    predicted() if seen == "in a prediction" else read_training_checks()
    shutil.copy("roofs.gpkg", "old.gpkg")
    set_check("cone", 3)
    predicted()
    set_check("flat", 9, path="old.gpkg")
    if used_as == "export":
        geopandas.read_file("old.gpkg", layer="buildings").to_file("buildings.geojson")
    if used_as == "output":
        predicted(output="old.gpkg")
    else:
        predicted(
            "town.tif", "buildings.geojson" if used_as == "export" else "old.gpkg", output="b.gpkg"
        )
    predicted()
    assert read_checks() == read_training_checks() == {3: "cone", 4: "dome", 9: "flat"}


def test_check_saved_during_prediction_is_preserved(predicted, monkeypatch):
    predicted(output="second.gpkg")
    set_check("cone", 3, path="second.gpkg")
    tabulate = pipeline.build_results
    with monkeypatch.context() as patch:
        patch.setattr(
            pipeline, "build_results", lambda *args: set_check("late", 3) or tabulate(*args)
        )
        predicted()
    predicted(output="second.gpkg")
    assert read_checks() == read_checks("second.gpkg") == {3: "late", 4: "dome"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_renamed_layer_is_recognised_as_output(overwrite, predicted):
    rename_layer("roofs.gpkg", "buildings", "mine")
    assert read_training_checks() == DOME_CHECKS
    assert predicted(overwrite=overwrite).layer == "mine"
    assert read_column("roof_final", layer="mine")[3] == "dome"


def test_checks_in_layer_copy_are_imported(predicted):
    geopandas.read_file("roofs.gpkg", layer="buildings").to_file("roofs.gpkg", layer="copy")
    set_check("cone", 9, layer="copy")
    predicted()
    assert read_checks() == DOME_CHECKS | {9: "cone"}


@pytest.mark.parametrize("harm", ["lock", "no record", "damage"])
def test_overwrite_never_destroys_checks(harm, predicted, monkeypatch):
    monkeypatch.setattr(geopackage, "_BUSY_TIMEOUT_SECONDS", 0.05)
    editor = connect_geopackage("roofs.gpkg")
    if harm == "lock":
        editor.executescript("BEGIN EXCLUSIVE; UPDATE buildings SET truth = 'x'")
    elif harm == "no record":
        editor.execute("DROP TABLE roofcl_output")
    else:
        os.truncate("roofs.gpkg", 8192)
    before = Path("roofs.gpkg").read_bytes()
    for overwrite in (False, True):
        with pytest.raises(roofcl.RoofclError, match=r"locked|checks") as error:
            predicted(overwrite=overwrite)
        assert "--overwrite" not in str(error.value)
    assert Path("roofs.gpkg").read_bytes() == before
    with capture_messages() as messages:
        training_checks = read_training_checks()
    editor.close()
    assert (
        training_checks == DOME_CHECKS
        if harm == "no record"
        else "roofs.gpkg cannot be read" in messages[0]
    )


def test_deleted_check_column_is_reported_and_restored(predicted):
    predicted()
    run_sql("roofs.gpkg", "ALTER TABLE buildings DROP COLUMN roof_checked")
    with capture_messages() as messages:
        predicted(workdir="new", imagery="town.tif", footprints="town.gpkg")
    assert read_checks() == DOME_CHECKS and "missing the column roof_checked" in messages[0]


def test_check_on_reshaped_building_is_trained_on_and_can_be_cleared(
    predicted,
):
    frame = geopandas.read_file("town.gpkg")
    frame.assign(geometry=frame.buffer(1, join_style="mitre")).to_file("grown.gpkg", layer="grown")
    with connect_geopackage("roofs.gpkg") as db:
        db.execute("ATTACH 'grown.gpkg' AS other")
        db.execute(
            "UPDATE buildings SET geom = (SELECT geom FROM grown WHERE fid = 9) WHERE fid = 9"
        )
    for text, expected in (("cone", DOME_CHECKS | {9: "cone"}), (None, DOME_CHECKS)):
        set_check(text, 9)
        with capture_messages() as messages:
            assert read_training_checks() == expected and not messages
        predicted()
        assert read_checks() == expected and read_column("roof_source")[9] == (
            "check" if text else "model"
        )


@pytest.mark.parametrize("name", ["roof_type", "roof_final"])
def test_edits_outside_check_column_log_warning(name, predicted):
    run_sql("roofs.gpkg", f"UPDATE buildings SET {name} = 'cone' WHERE roof_source = 'model'")
    for step in (lambda: read_training_checks(labels="roof_type"), predicted):
        with capture_messages() as messages:
            step()
        assert any(name in message and "roof_checked" in message for message in messages)


def test_moved_output_is_reported_once(predicted):
    os.rename("roofs.gpkg", "sent.gpkg")
    with capture_messages() as messages:
        read_training_checks(), read_training_checks()
    assert len(messages) == 1 and "roofs.gpkg is missing" in messages[0]
    predicted(output="sent.gpkg")
    assert predicted().output.name == "sent.gpkg" and read_training_checks() == DOME_CHECKS


@pytest.mark.parametrize("demolished", [[], [3]])
def test_renumbered_ids_do_not_reassign_checks(demolished, predicted):
    roofcl.tile("town.tif", "town.gpkg", size=SIZE, id="building")
    frame = geopandas.read_file("town.gpkg")
    remaining = frame[~frame.building.isin(demolished)]
    replace_town_footprints(
        remaining.assign(was=remaining.building, building=range(len(remaining), 0, -1))
    )
    predicted(output="new.gpkg")
    actual = {
        key for key, text in read_column("roof_checked", "new.gpkg", key="was").items() if text
    }
    assert actual == {3, 4} - set(demolished)


def test_check_outside_sample_extracts_one_chip_and_reuses_pretraining(town, monkeypatch):
    options = {"size": SIZE, "sample": 12, "method": "simclr", "labels": "few", "batch_size": 4}
    frame = geopandas.read_file(town.footprints)
    frame.assign(few=frame.truth.where(frame.building < 12)).to_file("town.gpkg", layer="buildings")
    first = roofcl.run(town.imagery, "town.gpkg", **options, **FAST_TRAINING_OPTIONS)
    chips = roofcl.open_chips()
    before = {fid: chips[row] for row, fid in enumerate(chips.fids)}
    set_check("flat", outside := max(set(range(1, 65)) - set(before)))
    cut, counts = chip_writer.extract_chips, []
    monkeypatch.setattr(
        chip_writer, "extract_chips", lambda cell: counts.append(len(cell.outlines)) or cut(cell)
    )
    second = roofcl.run(town.imagery, "town.gpkg", **options, **FAST_TRAINING_OPTIONS)
    assert counts == [1] and second.pretrain.reused and second.finetune.checks == 1
    chips = roofcl.open_chips()
    assert set(chips.fids) == {*before, outside} and second.tile.chips == first.tile.chips + 1
    assert all(
        (chips[row] == before[fid]).all() for row, fid in enumerate(chips.fids) if fid != outside
    )


def test_output_defaults_to_latest_for_same_footprints(tiled, model):
    roofcl.predict(model=model, output="mine.gpkg")
    shutil.copy("town.gpkg", "other.gpkg")
    roofcl.predict("town.tif", "other.gpkg", model=model, output="elsewhere.gpkg")
    assert roofcl.predict(model=model).output.name == "mine.gpkg"
    assert not Path("roofs.gpkg").exists()


def test_thousands_of_duplicate_footprints_match_in_few_iterations(town, model, monkeypatch):
    frame = geopandas.read_file(town.footprints)
    nearest, iterations = matching._find_nearest, []
    monkeypatch.setattr(
        matching, "_find_nearest", lambda *args: iterations.append(1) or nearest(*args)
    )
    outside_imagery = shapely.affinity.translate(frame.geometry[0], 5000)  # needs no chip
    for count in (4000, 4001):
        shapes = [frame.geometry[0]] + [outside_imagery] * count
        duplicates = geopandas.GeoDataFrame(
            {"building": range(count + 1)}, geometry=shapes, crs=frame.crs
        )
        duplicates.to_file("twins.gpkg", layer="buildings")
        roofcl.predict(town.imagery, "twins.gpkg", model=model)
        if count == 4000:
            set_check("dome", 77)
    assert (
        read_checks() == {77: "dome"}
        and len(read_column("roof_status")) == 4002
        and len(iterations) < 40
    )
