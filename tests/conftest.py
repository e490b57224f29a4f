import os
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import huggingface_hub
import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file

import roofcl
from roofcl.models import devices
from roofcl.options import TrainingOptions
from roofcl.rendering.town import render_town
from roofcl.scene.town_files import save_town
from roofcl.train import synthetic_pretraining
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, run_sql

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # the other cores run other tests
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    """Run each test in a separate working directory, isolated from the user's cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROOFCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ROOFCL_WORKDIR", raising=False)


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    """Return 64 rendered buildings. `truth` has every shape, and `roof_type` has 75% of them."""
    directory = tmp_path_factory.mktemp("town")
    files = SimpleNamespace(imagery=directory / "town.tif", footprints=directory / "town.gpkg")
    save_town(render_town(64), files.imagery, files.footprints, labelled=0.75)
    return files


@pytest.fixture(scope="session")
def model(town, tmp_path_factory):
    """Return the path of a model trained briefly on `town`."""
    workdir = tmp_path_factory.mktemp("trained")
    roofcl.tile(town.imagery, town.footprints, size=SIZE, workdir=workdir)
    return roofcl.finetune(
        labels="roof_type", workdir=workdir, **FAST_TRAINING_OPTIONS | {"epochs": 12}
    ).model


@pytest.fixture
def tiled(town):
    """Copy `town` to town.tif and town.gpkg, and tile it into the default workspace."""
    shutil.copy(town.imagery, "town.tif")
    shutil.copy(town.footprints, "town.gpkg")
    return roofcl.tile("town.tif", "town.gpkg", size=SIZE)


@pytest.fixture
def predicted(tiled, model):
    """Write roofs.gpkg with two checks and an edit, and return a function that predicts again."""
    roofcl.predict(model=model)
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'dome' WHERE building IN (3, 4)")
    run_sql("roofs.gpkg", "UPDATE buildings SET truth = 'mine' WHERE building = 5")
    return lambda *inputs, **options: roofcl.predict(*inputs, **{"model": model, **options})


@pytest.fixture
def tiny_pretrained_weights(monkeypatch, tmp_path):
    """Mock the public weights, and shorten synthetic pretraining to about a second."""
    save_file(timm.create_model("resnet18").state_dict(), tmp_path / "public.safetensors")
    cached = {"timm/resnet18.a1_in1k": str(tmp_path / "public.safetensors")}
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, _: cached.get(name))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=ConnectionError))
    monkeypatch.setattr(
        synthetic_pretraining,
        "RECIPE",
        synthetic_pretraining.Recipe(roofs=16, steps=2, batch_size=8),
    )


@pytest.fixture
def tutorial_inputs(town, tiny_pretrained_weights, monkeypatch):
    """Create the input files that the docs name, and set every training to one epoch."""
    shutil.copy(town.imagery, "ortho.tif")
    shutil.copy(town.footprints, "buildings.gpkg")
    parse = TrainingOptions.parse.__func__
    monkeypatch.setattr(
        TrainingOptions,
        "parse",
        classmethod(lambda cls, arguments: parse(cls, {**arguments, "epochs": 1})),
    )


@pytest.fixture
def cleared_device_cache(monkeypatch):
    """Give this test empty device detection caches, which no other test shares."""
    for name in ("_detect_device", "_get_cuda_error"):
        monkeypatch.setattr(devices, name, cache(getattr(devices, name).__wrapped__))


@pytest.fixture
def scenes():
    if "ROOFCL_SCENES" not in os.environ:
        pytest.skip("ROOFCL_SCENES does not name a folder of real scenes")
    return Path(os.environ["ROOFCL_SCENES"])
