"""Backward compatibility with format 2: its files open, and its users' programs still run."""

import shutil

import onnx
import pytest
from safetensors.numpy import load_file

import roofcl
from tests.docs_runner import run_python_examples, run_tutorial
from tests.factories import read_checks, read_column, run_sql
from tests.releases.checkout import (
    assert_status_and_chips_are_unchanged,
    extract_release,
    run_released_job,
)

RELEASE = "73be936"
EXACT_COLUMNS = (
    "fid, geom, building, roof_type, made_of, roof_status, roof_class, roof_checked, roof_final, "
    "roof_source, material_class, material_checked, roof_colour"
)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return extract_release(RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def job(release, tmp_path_factory):
    return run_released_job(release, "format_2_job.py", tmp_path_factory.mktemp("job"))


@pytest.fixture
def released_files(job):
    shutil.copytree(job, ".", dirs_exist_ok=True)


def test_workspace_opens_unchanged(released_files):
    assert_status_and_chips_are_unchanged()
    status = roofcl.status()
    assert sorted(status.tasks) == ["material", "roof"] and status.audit.audited == 20
    page = roofcl.report().read_text()
    assert all(f'id="{part}"' in page for part in ("roofs", "planes", "pretraining"))


@pytest.mark.parametrize("inputs", [(), ("town.tif", "town.gpkg")])
def test_predictions_and_output_contents_are_unchanged(inputs, released_files):
    query = f"SELECT {EXACT_COLUMNS} FROM buildings"
    planes_query = "SELECT building_fid, round(sum(area)) FROM buildings_planes GROUP BY 1"
    rows, areas = run_sql("roofs.gpkg", query), dict(run_sql("roofs.gpkg", planes_query))
    confidences = read_column("roof_confidence")
    for task in ("material", "roof"):
        roofcl.predict(*inputs, task=task)
    assert run_sql("roofs.gpkg", query) == rows
    assert read_column("roof_confidence") == pytest.approx(confidences, abs=0.01)
    assert dict(run_sql("roofs.gpkg", planes_query)) == pytest.approx(areas, abs=1)
    assert run_sql("roofs.gpkg", "SELECT DISTINCT solar_area FROM buildings_planes") == [(None,)]
    assert set(read_column("roof_solar_share").values()) == {None}


def test_model_file_works_without_its_workspace(released_files):
    options = {"model": "shapes.safetensors", "workdir": "other"}
    roofcl.predict("town.tif", "town.gpkg", output="alone.gpkg", planes=True, **options)
    assert read_column("roof_class", "alone.gpkg") == read_column("roof_class")
    graph = onnx.load(roofcl.export(**options)).graph
    assert [output.name for output in graph.output] == ["probabilities", "planes"]


def test_training_reuses_encoder_checks_and_renamed_class(released_files):
    expected_checks = read_checks()
    trained = roofcl.finetune(freeze=True)
    assert "saddle" in trained.classes and "gabled" not in trained.classes
    assert trained.checks == 2 and trained.audit.audited == 20
    encoder, model = load_file(roofcl.status().pretrain.encoder), load_file(trained.model)
    assert all((model[name] == encoder[name]).all() for name in encoder if "encoder" in name)
    roofcl.predict(output="new.gpkg")
    assert read_checks("new.gpkg") == expected_checks


def test_model_with_decoder_can_be_finetuned(released_files):
    roofcl.finetune(weights="shapes.safetensors", epochs=1)
    assert roofcl.predict().planes == "buildings_planes"


def test_interrupted_pretraining_completes_on_rerun(released_files):
    assert roofcl.pretrain(weights="none", epochs=3, batch_size=16).steps == 9


def test_released_tutorial_runs(release, tutorial_inputs):
    run_tutorial(release)


def test_released_python_examples_run(release, tutorial_inputs):
    run_python_examples(release)
