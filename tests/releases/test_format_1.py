"""Backward compatibility with format 1: its files open, and its users' programs still run."""

import os
import shutil

import pytest
from safetensors.numpy import load_file

import roofcl
from tests.docs_runner import run_python_examples, run_tutorial
from tests.factories import read_checks, read_column, read_training_checks, run_sql, set_check
from tests.releases.checkout import (
    assert_status_and_chips_are_unchanged,
    extract_release,
    run_released_job,
)

RELEASE = "5736262"  # format 1
CHECKS = {3: "dome", 4: "dome", 5: "unclear", 6: "dome", 9: "flat"}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return extract_release(RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def job(release, tmp_path_factory):
    return run_released_job(release, "format_1_job.py", tmp_path_factory.mktemp("job"))


@pytest.fixture
def released_files(job):
    shutil.copytree(job, ".", dirs_exist_ok=True)


def test_workspace_opens_unchanged(released_files):
    assert_status_and_chips_are_unchanged()
    page = roofcl.report().read_text()
    assert all(f'id="{part}"' in page for part in ("accuracy", "roofs", "pretraining"))


@pytest.mark.parametrize("inputs", [(), ("town.tif", "town.gpkg")])
def test_predictions_and_output_contents_are_unchanged(inputs, released_files):
    query = "SELECT fid, geom, building, roof_type, truth, roof_class, roof_status FROM buildings"
    rows, confidence = run_sql("roofs.gpkg", query), read_column("roof_confidence")
    assert len({row[5] for row in rows}) > 1
    assert roofcl.predict(*inputs).checks == len(CHECKS)
    assert run_sql("roofs.gpkg", query) == rows and read_checks() == CHECKS
    assert read_column("roof_confidence") == pytest.approx(confidence, abs=0.01)
    assert (
        "pyramidal" not in read_column("roof_final").values()
    )  # the model's --classes still apply


def test_shape_model_works_without_its_workspace(released_files):
    for exact in (False, True):
        paths = {"workdir": "other", "output": f"{exact}.gpkg"}
        roofcl.predict("town.tif", "town.gpkg", model="shapes.safetensors", exact=exact, **paths)
        assert read_column("roof_p_many", f"{exact}.gpkg") == pytest.approx(
            read_column("roof_p_many", "shapes.gpkg"), abs=0.02
        )
    assert read_column("roof_class", "False.gpkg") == read_column("roof_class", "shapes.gpkg")
    assert roofcl.export(model="shapes.safetensors").stat().st_size > 10**6


def test_stored_shapes_drop_only_the_unsupported_shape(released_files):
    trained = roofcl.finetune(workdir="shapes-work", weights="none", epochs=1)
    assert trained.classes == ["flat", "gabled", "hipped", "no_roof"]


def test_training_reuses_encoder_labels_and_checks(released_files):
    os.rename("roofs.gpkg", "sent.gpkg")  # only the workspace's copy of the checks is left
    assert roofcl.finetune(freeze=True).checks == 3
    os.rename("sent.gpkg", "roofs.gpkg")
    trained = roofcl.finetune(freeze=True)
    assert trained.checks == 4 and trained.labels["dome"] == 3
    assert "pyramidal" not in trained.classes and trained.evaluation
    encoder, model = load_file(roofcl.status().pretrain.encoder), load_file(trained.model)
    assert all((model[name] == encoder[name]).all() for name in encoder if "encoder" in name)
    roofcl.predict(output="new.gpkg")
    assert read_checks("new.gpkg") == CHECKS


def test_existing_check_can_be_cleared_and_a_task_added(released_files):
    set_check(None, 3)
    assert set(read_training_checks(labels="roof_type")) == set(CHECKS) - {3}
    run_sql("town.gpkg", "UPDATE buildings SET truth = iif(building % 2, 'tin', 'tile')")
    with pytest.raises(roofcl.RoofclError, match="--task"):
        roofcl.finetune(labels="truth", freeze=True)
    roofcl.finetune(labels="truth", freeze=True, task="material")
    roofcl.predict(task="material")
    assert set(read_column("material_final").values()) == {"tin", "tile"}
    assert set(read_checks()) == set(CHECKS) - {3}


def test_released_tutorial_runs(release, tutorial_inputs):
    run_tutorial(release)


def test_released_python_examples_run(release, tutorial_inputs):
    run_python_examples(release)
