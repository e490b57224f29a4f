"""Training and prediction on a GPU. These need no GDAL, no network, and no conftest.py."""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import roofcl
from benchmarks.gpu.rendered_workspace import LABELS, render_workspace
from roofcl.inference.classifier import compute_probabilities
from roofcl.inference.loading import load_classifier
from roofcl.methods import METHODS
from roofcl.models.scattering import Scattering
from roofcl.train import device_cache, distributed, loop, synthetic_pretraining

DEVICE = os.environ.get("ROOFCL_TEST_DEVICE", "cuda")  # set to "cpu" to run without a GPU
SHORT_RUN_OPTIONS = {"device": DEVICE, "epochs": 1, "batch_size": 16}
pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no CUDA device"
)


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return render_workspace(tmp_path_factory.mktemp("rendered"), 96, 32)


@pytest.fixture(autouse=True)
def workspace(rendered, tmp_path, monkeypatch):
    """Copy the workspace, and limit synthetic pretraining to a few steps from random weights."""
    monkeypatch.setenv("ROOFCL_WORKDIR", str(shutil.copytree(rendered, tmp_path / "work")))
    monkeypatch.setenv("ROOFCL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(synthetic_pretraining, "fetch_public_weights", lambda _: None)
    monkeypatch.setattr(
        synthetic_pretraining, "RECIPE", synthetic_pretraining.Recipe(roofs=8, steps=4)
    )


@pytest.fixture
def forbid_synchronisation(monkeypatch):
    """Raise on any host synchronisation after the first step of each logging interval.

    This includes batch loading and the optimiser, and ends when the metrics are reduced.
    """
    train_step, reduce_metrics = loop._Trainer._train_step, loop._Trainer._reduce_metrics
    set_sync_mode = torch.cuda.set_sync_debug_mode if DEVICE == "cuda" else lambda _: None
    monkeypatch.setattr(
        loop._Trainer,
        "_train_step",
        lambda *arguments: (train_step(*arguments), set_sync_mode("error"))[0],
    )
    monkeypatch.setattr(
        loop._Trainer,
        "_reduce_metrics",
        lambda *arguments: set_sync_mode("default") or reduce_metrics(*arguments),
    )
    yield
    set_sync_mode("default")


def run_pretraining(**options):
    """Return the loss of each logging interval of an uncached run."""
    result = roofcl.pretrain(weights="none", **SHORT_RUN_OPTIONS | {"epochs": 2} | options)
    lines = result.metrics.read_text().splitlines()
    shutil.rmtree(result.encoder.parent)
    return [json.loads(line)["loss"] for line in lines]


def test_scattering_matches_cpu():
    images, scattering = torch.rand(4, 3, 96, 96), Scattering(96, 2, 16)
    expected = scattering(images)
    torch.testing.assert_close(
        scattering.to(DEVICE)(images.to(DEVICE)).cpu(), expected, atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_training_has_no_host_sync_and_predictions_match_cpu(method, forbid_synchronisation):
    pretext = {"simclr": "rotation", "scatsimclr": "jigsaw"}.get(method, "none")
    roofcl.pretrain(method=method, sampler="clusters", pretext=pretext, **SHORT_RUN_OPTIONS)
    model = roofcl.finetune(labels=LABELS, **SHORT_RUN_OPTIONS | {"epochs": 6}).model
    chips, results = roofcl.open_chips().take(np.arange(32)), []
    for device in (DEVICE, "cpu"):
        classifier = load_classifier(model, method, device, True)
        results.append(compute_probabilities(classifier.info, classifier.compute_outputs(chips)[0]))
    np.testing.assert_allclose(*results, atol=0.02)


def test_paper_views_train_on_device(forbid_synchronisation):
    assert np.isfinite(run_pretraining(recipe="paper", backbone="test_resnet")).all()


def test_device_cache_matches_streamed_losses(monkeypatch):
    cached_losses = run_pretraining()
    monkeypatch.setattr(device_cache, "get_free_memory", lambda _: 0)
    assert cached_losses == pytest.approx(run_pretraining(), rel=0.03)


def test_float16_matches_float32_losses(monkeypatch, forbid_synchronisation):
    results = []
    for dtype in (torch.float16, torch.float32):
        monkeypatch.setattr(distributed, "get_training_dtype", lambda _, dtype=dtype: dtype)
        results.append(run_pretraining(method="simclr", backbone="test_resnet"))
    assert results[0] == pytest.approx(results[1], rel=0.1)


def test_cuda_graphs_match_eager_losses():
    """BYOL is the hardest case: a second encoder runs between the forward and backward passes."""
    options = {"method": "byol", "backbone": "test_resnet"}
    assert run_pretraining(compile=True, **options) == pytest.approx(
        run_pretraining(**options), rel=0.05
    )
