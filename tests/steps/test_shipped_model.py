"""Tests of the shipped weights, as used by a run with no labels."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import geopandas
import numpy as np
import onnxruntime
import pytest
import rasterio.features

import roofcl
from roofcl.models.model_file import read_info
from roofcl.models.shipped import SHIPPED_WEIGHTS
from roofcl.rendering import town as town_renderer
from roofcl.scene.town_files import save_town
from tests.factories import capture_messages, read_column, read_raster, run_sql, write_raster

DEFAULT_CLASSES = ["flat", "gabled", "half-hipped", "hipped", "no_roof", "pyramidal"]


@pytest.fixture
def inputs(town):
    return shutil.copy(town.imagery, "town.tif"), shutil.copy(town.footprints, "town.gpkg")


def read_results(path="roofs.gpkg"):
    return geopandas.read_file(path, layer="buildings")


def rasterize_footprints(footprints, pixels, transform):
    return rasterio.features.rasterize(footprints, pixels.shape[:2], transform=transform) > 0


def test_shipped_weights_are_under_15_mb():
    paths = list(Path(roofcl.__file__).parent.rglob("*.safetensors"))
    assert paths == [SHIPPED_WEIGHTS] and paths[0].stat().st_size < 15e6


def test_unlabelled_run_needs_no_torch_or_network(inputs):
    script = """
import sys

def refuse_network(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), arguments

sys.addaudithook(refuse_network)
import roofcl

roofcl.run("town.tif", "town.gpkg", planes=True)
roofcl.predict("town.tif", "town.gpkg", workdir="empty", output="direct.gpkg")
assert "torch" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    results = read_results()
    assert (results.roof_class == results.truth).mean() > 0.85
    assert read_column("roof_confidence", "direct.gpkg") == pytest.approx(
        read_column("roof_confidence"), abs=0.01
    )
    assert not Path("cache").exists() and not Path("empty").exists()
    assert roofcl.run(*inputs).finetune.reused


@pytest.mark.parametrize("shapes", [None, "pyramidal,mansard,flat,gabled,hipped"])
def test_8_bit_float_and_exported_models_agree(shapes, inputs):
    classes = roofcl.run(*inputs, shapes=shapes).finetune.classes
    assert classes == (sorted([*shapes.split(","), "no_roof"]) if shapes else DEFAULT_CLASSES)
    roofcl.predict(exact=True, output="exact.gpkg")
    assert (read_results().roof_class == read_results("exact.gpkg").roof_class).mean() > 0.93
    chips = roofcl.open_chips().take(np.arange(64))
    session = onnxruntime.InferenceSession(roofcl.export())
    probabilities, planes, cover = session.run(None, {"chips": chips.pixels, "sides": chips.sides})
    assert (np.array(classes)[probabilities.argmax(1)] == read_results().roof_class).mean() > 0.9
    assert planes.shape == (64, 10, 16, 16) and cover.shape == (64, 2, 16, 16)


def test_model_adapts_priors_to_the_predicted_scene(inputs, monkeypatch):
    monkeypatch.setattr(town_renderer, "SHAPE_FRACTIONS", {"flat": 1.0})
    save_town(town_renderer.render_town(60, 1), Path("flat.tif"), Path("flat.gpkg"), labelled=0)
    other_scene_result = roofcl.run(
        "flat.tif", "flat.gpkg", workdir="flat", output="flat-roofs.gpkg"
    ).finetune
    same_scene_result = roofcl.run(*inputs).finetune
    assert (
        read_info(other_scene_result.model).shares[0]
        > 2 * read_info(same_scene_result.model).shares[0]
    )
    expected = pytest.approx(read_column("roof_p_flat"), abs=0.01)
    roofcl.predict(model=other_scene_result.model, output="stored.gpkg")
    roofcl.predict(*inputs, model=other_scene_result.model, output="streamed.gpkg")
    assert read_column("roof_p_flat", "stored.gpkg") == expected
    assert read_column("roof_p_flat", "streamed.gpkg") == expected


def test_street_map_gives_low_confidence_and_a_warning(inputs):
    pixels, transform = read_raster("town.tif")
    mask = rasterize_footprints(read_results("town.gpkg").geometry, pixels, transform)
    street_map = np.where(mask[..., None], (214, 205, 197), (243, 240, 234)).astype(np.uint8)
    outlines = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2)))
    street_map[outlines > 0] = 190, 178, 166
    with capture_messages() as messages:
        result = roofcl.predict(write_raster("map.tif", street_map, transform), "town.gpkg")
    assert result.unrecognised > 60 and "aerial photo, not a map" in messages[-1]
    assert read_results().roof_confidence.max() < 0.5


def test_occluded_roofs_have_low_confidence_and_visible_fraction(inputs):
    pixels, transform = read_raster("town.tif")
    footprints = read_results("town.gpkg").geometry
    for rows, level in ((slice(0, 4), 245), (slice(4, 8), 3)):  # cloud, and black shadow
        pixels[rasterize_footprints(footprints[rows].buffer(5), pixels, transform)] = level
    pixels = cv2.add(pixels, np.random.default_rng(0).integers(0, 3, pixels.shape, np.uint8))
    with capture_messages() as messages:
        roofcl.predict(write_raster("hidden.tif", pixels, transform), "town.gpkg", align=False)
    hidden, visible = read_results()[:8], read_results()[16:]
    assert hidden.roof_confidence.max() < 0.6 < 0.9 < visible.roof_confidence.median()
    assert hidden.roof_visible_share.max() < 0.3 < 0.85 < visible.roof_visible_share.median()
    assert not any("recognisable" in message for message in messages)


def test_planes_agree_with_class_and_solar_fraction(inputs):
    roofcl.predict(*inputs, planes=True)
    query = (
        "SELECT roof_class, count(azimuth), roof_solar_share, sum(solar_area) / sum(area) "
        "FROM buildings JOIN buildings_planes ON buildings.fid = building_fid GROUP BY building_fid"
    )
    classes, sloping_counts, solar_fractions, plane_solar_fractions = map(
        np.array, zip(*run_sql("roofs.gpkg", query), strict=True)
    )
    assert (classes == "flat").any() and ((sloping_counts == 0) == (classes == "flat")).all()
    assert (
        0.5 < (solar_fractions == 0).mean() < 0.95
        and not plane_solar_fractions[solar_fractions == 0].any()
    )
    np.testing.assert_allclose(plane_solar_fractions, solar_fractions, atol=0.08)


def test_training_uses_shipped_weights_without_modifying_them(inputs, tiny_pretrained_weights):
    content = SHIPPED_WEIGHTS.read_bytes()
    assert roofcl.fetch() == SHIPPED_WEIGHTS
    roofcl.run(*inputs, labels="roof_type", epochs=1)
    results = read_results()
    assert (results.roof_class == results.truth).mean() > 0.8
    assert SHIPPED_WEIGHTS.read_bytes() == content and not Path("cache").exists()
