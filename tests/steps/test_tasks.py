"""Labels, checks and scores are isolated between tasks and between scenes."""

import json
import shutil
from pathlib import Path

import geopandas
import pytest

import roofcl
from roofcl.rendering.town import render_town
from roofcl.scene.town_files import save_town
from tests.cli_runner import run_cli
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    capture_messages,
    read_checks,
    read_column,
    replace_town_footprints,
    run_sql,
    set_check,
)

RUN_ARGUMENTS = {
    "imagery": "town.tif",
    "footprints": "town.gpkg",
    "size": SIZE,
    **FAST_TRAINING_OPTIONS,
}


@pytest.fixture
def shapes_done(tiled):
    run_sql("town.gpkg", "ALTER TABLE buildings ADD COLUMN made_of TEXT")
    run_sql(
        "town.gpkg", "UPDATE buildings SET made_of = iif(fid % 2, 'tin', 'concrete') WHERE fid < 30"
    )
    roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS)
    roofcl.predict()


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize("workdir", [None, "fresh"])
def test_unrelated_classes_are_rejected_before_training(checked, workdir, shapes_done):
    set_check("flat" if checked else None, 3, 4)
    before = Path("roofs.gpkg").read_bytes()
    with pytest.raises(roofcl.RoofclError, match=r"gabled.*concrete, tin.*--task"):
        roofcl.run(labels="made_of", workdir=workdir, overwrite=True, **RUN_ARGUMENTS)
    assert Path("roofs.gpkg").read_bytes() == before
    assert len(list(Path().glob("*/models/*"))) == 1


def test_other_task_model_is_rejected_but_renamed_classes_are_accepted(shapes_done):
    material = roofcl.finetune(labels="made_of", task="material", **FAST_TRAINING_OPTIONS).model
    with pytest.raises(roofcl.RoofclError, match="--task"):
        roofcl.predict(model=material, task="roof")
    for classes in ("flat=a,gabled=b,hipped=b,pyramidal=b", "flat=x,gabled=y,hipped=,pyramidal="):
        trained = roofcl.finetune(labels="roof_type", classes=classes, **FAST_TRAINING_OPTIONS)
        assert list(roofcl.predict().classes) == trained.classes


def test_two_tasks_are_independent_in_one_output(shapes_done):
    set_check("flat", 3, 4)
    shapes = roofcl.predict() and read_column("roof_final")
    result = roofcl.run(labels="made_of", task="Material", **RUN_ARGUMENTS)
    assert result.finetune.labels == {"concrete": 14, "tin": 15} and result.tile.reused
    assert result.report.name == "report-material.html"
    assert read_column("roof_final") == shapes and read_column("material_final")[3] == "tin"
    set_check("thatch", 3, 5, task="material")
    assert roofcl.finetune(task="material", **FAST_TRAINING_OPTIONS).labels["thatch"] == 2
    assert "thatch" not in roofcl.finetune(**FAST_TRAINING_OPTIONS).classes

    frame = geopandas.read_file("town.gpkg")
    for rows, task in ((slice(3, None), "roof"), (slice(None), "roof"), (slice(None), "material")):
        replace_town_footprints(frame.iloc[rows])
        roofcl.predict(task=task)
    assert read_checks() == {3: "flat", 4: "flat"} and read_column("material_source")[3] == "check"
    styles = dict(run_sql("roofs.gpkg", "SELECT styleName, useAsDefault FROM layer_styles"))
    assert len(styles) == 4 and styles["roofcl classes"] and "roofcl material review" in styles
    status = json.loads(run_cli("status", "--task", "material", "--json")[1])
    assert status["tasks"] == ["material", "roof"] and "thatch" in status["finetune"]["classes"]


@pytest.mark.parametrize("shapes", ["flat,gabled", None])
def test_checks_add_new_classes_to_the_shapes(shapes, predicted):
    set_check("sawtooth", 7, 8)
    trained = roofcl.finetune(shapes=shapes, **FAST_TRAINING_OPTIONS | {"rendered_roofs": True})
    assert {"dome", "sawtooth", "flat", "gabled"} <= set(trained.classes)


@pytest.mark.parametrize("other", ["town", "meaning"])
def test_unrelated_column_with_the_label_name_is_ignored(other, tiled, model):
    if other == "town":
        save_town(render_town(64, seed=5), Path("town.tif"), Path("town.gpkg"), labelled=1)
    else:
        run_sql("town.gpkg", "UPDATE buildings SET roof_type = iif(fid % 2, 'owned', 'let')")
    with capture_messages() as messages:
        roofcl.predict("town.tif", "town.gpkg", model=model)
    assert (
        read_column("roof_final") == read_column("roof_class")
        and '--labels "roof_type"' in messages[0]
    )
    roofcl.predict("town.tif", "town.gpkg", model=model, labels="roof_type")
    assert read_column("roof_final") == read_column("roof_type")


def test_evaluation_from_another_scene_is_not_reported(shapes_done):
    assert roofcl.status().finetune.evaluation and "macro-F1" in roofcl.report().read_text()
    save_town(render_town(36, seed=5), Path("next.tif"), Path("next.gpkg"), labelled=1)
    roofcl.tile("next.tif", "next.gpkg", size=SIZE)
    status, page = roofcl.status(), roofcl.report().read_text()
    assert (
        status.finetune.evaluation is None and "another scene (town.tif)" in status.out_of_date[0]
    )
    assert "macro-F1" not in page + run_cli("status")[1] and "roofs.gpkg" not in page
    roofcl.tile(shutil.copy("town.tif", "renamed.tif"), "town.gpkg", size=SIZE)
    assert roofcl.status().finetune.evaluation
