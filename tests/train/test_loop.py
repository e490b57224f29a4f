"""The training loop: resuming, reuse of results, and stopping on divergence."""

import re
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import roofcl
from roofcl.methods.byol import Byol
from roofcl.train import loop
from tests.factories import FAST_TRAINING_OPTIONS

PRETRAIN_OPTIONS = {
    "weights": "none",
    "backbone": "test_resnet",
    "batch_size": 16,
    "epochs": 4,
    "device": "cpu",
}


def interrupt_at(count, monkeypatch):
    """Checkpoint after every logging interval, and raise KeyboardInterrupt after `count` steps."""
    train_step, step_log = loop._Trainer._train_step, []

    def spy(trainer, batch, step):
        if len(step_log) == count:
            step_log.append("interrupted")
            raise KeyboardInterrupt
        step_log.append(step.step_index)
        return train_step(trainer, batch, step)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop._Trainer, "_train_step", spy)
    return step_log


def assert_same_weights(expected, actual):
    torch.testing.assert_close(load_file(expected), load_file(actual), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [{"method": "byol"}, {"method": "simclr", "sampler": "clusters", "pretext": "rotation"}],
)
def test_resumed_pretraining_matches_uninterrupted_run(options, tiled, monkeypatch):
    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="straight")
    uninterrupted = roofcl.pretrain(workdir="straight", **PRETRAIN_OPTIONS, **options)
    step_log = interrupt_at(9, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        roofcl.pretrain(**PRETRAIN_OPTIONS, **options)
    resumed = roofcl.pretrain(**PRETRAIN_OPTIONS, **options)
    assert step_log[9:] == ["interrupted", *range(8, 16)]
    assert_same_weights(uninterrupted.encoder, resumed.encoder)
    assert roofcl.pretrain(**PRETRAIN_OPTIONS, **options).reused


@pytest.mark.parametrize("step", [30, 63])
def test_finetuning_resumes_in_either_stage(step, tiled, monkeypatch):
    options = {
        "labels": "roof_type",
        "weights": "none",
        "backbone": "test_resnet",
        "epochs": 10,
        "batch_size": 8,
        "device": "cpu",
    }
    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="straight")
    uninterrupted = roofcl.finetune(workdir="straight", **options)
    step_log = interrupt_at(step, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        roofcl.finetune(**options)
    resumed = roofcl.finetune(**options)
    assert step_log[step + 1] == (25 if step == 30 else 0) and len(step_log) < 75 + 8
    assert_same_weights(uninterrupted.model, resumed.model)
    assert uninterrupted.evaluation == resumed.evaluation


@pytest.mark.parametrize(("failure", "message"), [("nan", "NaN"), ("collapse", "collapsed")])
def test_divergence_stops_and_saves_last_good_weights(failure, message, tiled, monkeypatch):
    forward, calls = Byol.forward, []

    def diverging_forward(method, views, features, chips):
        calls.append(None)
        loss, projections = forward(method, views, features, chips)
        if len(calls) <= 8:
            return loss, projections
        return (loss * torch.nan, projections) if failure == "nan" else (loss, projections * 0 + 1)

    monkeypatch.setattr(Byol, "forward", diverging_forward)
    with pytest.raises(roofcl.RoofclError, match=f"step 12.*{message}.*--lr") as error:
        roofcl.pretrain(method="byol", **PRETRAIN_OPTIONS)
    last_good_path = Path(re.search(r"weights are in (.*)\.$", str(error.value))[1])
    weights = load_file(last_good_path)
    assert all(tensor.isfinite().all() for tensor in weights.values())
    assert weights["encoder.backbone.bn1.num_batches_tracked"] == 8
    assert roofcl.status().pretrain is None
    assert roofcl.finetune(
        labels="roof_type", **FAST_TRAINING_OPTIONS | {"weights": last_good_path}
    ).model.exists()


@pytest.mark.parametrize("method", ["byol", "scatsimclr"])
def test_compiled_loss_matches_eager(method, tiled):
    options = PRETRAIN_OPTIONS | {"method": method, "epochs": 1, "batch_size": 32}
    if method == "scatsimclr":
        options |= {"backbone": None, "orientations": 2}
    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="plain")
    graphs = []

    def recording_backend(graph, inputs):  # a real compiler would take a minute
        graphs.append(graph)
        return graph.forward

    with torch.compiler.set_stance(force_backend=recording_backend):
        compiled = roofcl.pretrain(compile=True, **options)
    assert graphs
    assert compiled.loss == pytest.approx(roofcl.pretrain(workdir="plain", **options).loss, 1e-3)


def test_explicit_compile_failure_raises_clear_error(tiled):
    def failing_backend(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    torch.compiler.reset()
    with (
        torch.compiler.set_stance(force_backend=failing_backend),
        pytest.raises(roofcl.RoofclError, match=r"No working C.* Remove --compile"),
    ):
        roofcl.pretrain(compile=True, **PRETRAIN_OPTIONS)


def test_time_limit_spans_full_lr_schedule():
    schedule = loop.Schedule.from_limits(
        1000, minutes=2, lr=1.0, seed=0, plain_adam=False, device=torch.device("cpu")
    )
    learning_rates = [
        schedule.get_learning_rate(schedule.get_progress(5, seconds)) for seconds in (0, 9.6, 120)
    ]
    assert learning_rates == pytest.approx([0.02, 1, 0])


def test_time_limited_training_ends_and_preserves_rng_state(tiled):
    state = torch.get_rng_state()
    assert roofcl.pretrain(**PRETRAIN_OPTIONS | {"epochs": None}, minutes=0.01).steps >= 1
    assert roofcl.finetune(labels="roof_type", minutes=0.01).evaluation.scored > 0
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext", "mobilenetv3_small_050"])
def test_timm_backbones_work_end_to_end(backbone, tiled):
    roofcl.pretrain(**PRETRAIN_OPTIONS | {"backbone": backbone, "epochs": 1})
    roofcl.finetune(labels="roof_type", epochs=1, rendered_roofs=False)
    assert sum(roofcl.predict().classes.values()) == 64
