"""Stale results are detected, and read failures are not stored as results."""

import os
from pathlib import Path

import geopandas
import numpy as np
import pytest
from rasterio.transform import Affine
from safetensors.numpy import load_file

import roofcl
from footprints.reading.gdal import GdalLayer
from roofcl.scene import buildings, scene
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    SIZE,
    read_column,
    read_raster,
    replace_town_footprints,
    run_sql,
    set_check,
    write_raster,
)


def replace_imagery():
    pixels, transform = read_raster("town.tif")
    write_raster(
        "town.tif", pixels // 2 + 60 * (np.indices(pixels.shape)[2] == 0).astype("u1"), transform
    )


def test_predict_without_inputs_detects_replaced_imagery(predicted):
    replace_imagery()
    with pytest.raises(roofcl.RoofclError, match="other imagery"):
        predicted()
    predicted(output="plain.gpkg")
    predicted("town.tif", "town.gpkg", output="named.gpkg")
    implicit_inputs, explicit_inputs, previous = (
        read_column("roof_confidence", f"{n}.gpkg") for n in ("plain", "named", "roofs")
    )
    assert implicit_inputs == explicit_inputs != previous


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (replace_imagery, "The chips: town.tif has changed"),
        (
            lambda: replace_town_footprints(geopandas.read_file("town.gpkg").iloc[1:]),
            "The chips: the buildings",
        ),
        (
            lambda: run_sql("town.gpkg", "UPDATE buildings SET truth = 'flat' WHERE fid = 1"),
            "town.gpkg was modified",
        ),
        (lambda: set_check("flat", 3), "roofs.gpkg was modified"),
        (lambda: set_check("flat", 3) or roofcl.predict(), "checks that it was not trained on"),
        (lambda: roofcl.finetune(seed=1, **FAST_TRAINING_OPTIONS), "not from the latest model"),
    ],
)
def test_status_reports_stale_results(change, expected_message, tiled):
    def run_steps():
        roofcl.tile("town.tif", "town.gpkg", size=SIZE)
        roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS)
        roofcl.predict(overwrite=True)
        assert roofcl.status().out_of_date == []

    run_steps()
    change()
    assert expected_message in roofcl.status().out_of_date[0]
    run_steps()


@pytest.mark.parametrize("overwrite", [False, True])
def test_temporarily_unreadable_raster_preserves_classes(overwrite, town, model):
    pixels, transform = read_raster(town.imagery)
    os.mkdir("sheets")
    write_raster("sheets/a.tif", pixels[:, :600], transform)
    write_raster("sheets/b.tif", pixels[:, 600:], transform * Affine.translation(600, 0))
    roofcl.predict("sheets", town.footprints, model=model)
    before, original_bytes = read_column("roof_class"), Path("sheets/b.tif").read_bytes()

    Path("sheets/b.tif").write_bytes(original_bytes[:5])
    roofcl.tile("sheets", town.footprints, size=SIZE)
    result = roofcl.predict(model=model, overwrite=overwrite)
    failed = [key for key, status in read_column("roof_status").items() if status == "unreadable"]
    assert result.unreadable == ["b.tif"] and len(failed) > 20
    assert all(read_column("roof_class")[key] == before[key] for key in failed)
    assert None not in read_column("roof_final").values()

    Path("sheets/b.tif").write_bytes(original_bytes)
    assert roofcl.predict(model=model).statuses == {"ok": 64}


def test_fetched_random_weights_exist_and_do_not_override_the_seed(tiled):
    assert load_file(roofcl.fetch(weights="none"))
    first, second = (
        load_file(
            roofcl.finetune(labels="truth", freeze=True, seed=seed, **FAST_TRAINING_OPTIONS).model
        )
        for seed in (0, 1)
    )
    assert (first["encoder.backbone.conv1.weight"] != second["encoder.backbone.conv1.weight"]).any()


def test_run_opens_the_imagery_and_the_footprints_once(town, monkeypatch):
    monkeypatch.setattr(
        "roofcl.reports.page.plot_class_map", lambda *_: None
    )  # it opens the output
    calls = []
    for module, name in (
        (scene, "open_imagery"),
        (buildings, "open_footprints"),
        (GdalLayer, "read_shapes"),
    ):
        original = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, original=original: calls.append(original) or original(*args)
        )
    roofcl.run(town.imagery, town.footprints, size=SIZE, labels="truth", **FAST_TRAINING_OPTIONS)
    assert len(calls) == len(set(calls)) == 3
