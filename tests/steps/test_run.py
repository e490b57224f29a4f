"""Tests of when `run` pretrains automatically."""

import json

import pytest
import torch

import roofcl
from roofcl.models import devices
from roofcl.train import finetune, pretrain
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, capture_messages


@pytest.fixture
def mock_gpu(monkeypatch):
    """Make `run` detect a GPU. Training has already imported `select_device`, so uses the CPU."""
    assert finetune.select_device is pretrain.select_device is devices.select_device
    monkeypatch.setattr(devices, "select_device", lambda name: torch.device("cuda"))


def run_and_capture_messages(**options):
    with capture_messages() as messages:
        result = roofcl.run("town.tif", "town.gpkg", size=SIZE, **options)
    return result, " ".join(messages)


def read_model_settings(model):
    return json.loads(model.with_name("summary.json").read_text())["settings"]


def test_cpu_pretrains_only_with_explicit_method(tiled):
    result, log_text = run_and_capture_messages(labels="roof_type", **FAST_TRAINING_OPTIONS)
    assert result.pretrain is None and "No pretraining" in log_text
    result, log_text = run_and_capture_messages(
        labels="roof_type", method="simclr", **FAST_TRAINING_OPTIONS
    )
    assert result.pretrain.method == "simclr" and "retraining" not in log_text


def test_gpu_pretrains_with_labels_unless_disabled(tiled, mock_gpu):
    options = FAST_TRAINING_OPTIONS | {"labels": "roof_type", "epochs": None, "minutes": 0.02}
    result, log_text = run_and_capture_messages(**options)
    assert f"Pretraining with {result.pretrain.method}" in log_text
    model_settings = read_model_settings(result.finetune.model)
    assert model_settings["start"]["origin"] == result.pretrain.encoder.parent.name
    assert model_settings["schedule"]["seconds"] == pytest.approx(0.72)

    skipped, _ = run_and_capture_messages(**options, method="none")
    assert skipped.pretrain is None
    assert read_model_settings(skipped.finetune.model)["schedule"]["seconds"] == pytest.approx(1.2)
    assert (
        run_and_capture_messages(**options | {"weights": result.pretrain.encoder})[0].pretrain
        is None
    )


def test_unlabelled_task_uses_encoder_only_after_explicit_pretraining(
    tiled, tiny_pretrained_weights, mock_gpu
):
    def get_initial_weights(task, **labelling):
        model = roofcl.finetune(task=task, epochs=1, device="cpu", **labelling).model
        return read_model_settings(model)["start"]["weights"]

    assert run_and_capture_messages(device="cpu")[0].pretrain is None
    assert run_and_capture_messages(task="kind", labels="roof_type", epochs=1, device="cpu")[
        0
    ].pretrain
    assert [get_initial_weights("kind"), get_initial_weights("roof")] == ["file", "rendered"]
    roofcl.pretrain(epochs=1, device="cpu")
    assert get_initial_weights("roof") == "file"
