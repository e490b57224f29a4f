"""GPU defaults and code paths of training, simulated on the CPU."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from torch.utils._python_dispatch import TorchDispatchMode

import roofcl
from roofcl.data.labels import read_labels
from roofcl.methods.byol import Byol
from roofcl.options import FinetuneOptions, PretrainOptions
from roofcl.train import device_cache, distributed, finetune, loop, pretrain
from roofcl.train.objectives.classification import ClassificationObjective
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, capture_messages
from tests.train.test_loop import PRETRAIN_OPTIONS, assert_same_weights, interrupt_at


def plan_runs(monkeypatch, device, **arguments):
    for module in (pretrain, finetune):
        monkeypatch.setattr(module, "select_device", lambda _: torch.device(device))
    chips, options = roofcl.open_chips(), FinetuneOptions(labels="truth", **arguments)
    labels = read_labels(chips, options)
    finetuning = finetune.Finetuning.plan(chips, options, labels)
    with monkeypatch.context() as patches:
        patches.setattr(type(chips), "__len__", lambda _: 60_000)
        return pretrain.Pretraining.plan(chips, PretrainOptions(**arguments), None), finetuning


def test_gpu_defaults_scale_batch_size_and_learning_rate(
    tiled, tiny_pretrained_weights, monkeypatch
):
    for gpu, cpu in zip(plan_runs(monkeypatch, "cuda"), plan_runs(monkeypatch, "cpu"), strict=True):
        assert gpu.batch_size == 256 and gpu.schedule.steps >= 100
        assert (gpu.schedule.lr / cpu.schedule.lr) ** 2 == pytest.approx(256 / cpu.batch_size)
    assert plan_runs(monkeypatch, "cuda", epochs=10)[1].batch_size == 32  # otherwise 10 steps
    assert {job.schedule.lr for job in plan_runs(monkeypatch, "cuda", recipe="paper")} == {3e-4}


def test_float32_cpu_estimates_fewer_steps_per_minute(tiled, tiny_pretrained_weights, monkeypatch):
    """Otherwise DINOv2 would receive more chips than it can embed within the time limit."""
    steps = {}
    for bfloat16 in (True, False):
        monkeypatch.setattr(loop, "has_bfloat16", lambda _, supported=bfloat16: supported)
        steps[bfloat16] = plan_runs(monkeypatch, "cpu", minutes=5)[0].schedule.estimated_steps
    assert steps[False] < steps[True] / 2


def test_compile_defaults_on_only_for_long_single_gpu_runs(
    tiled, tiny_pretrained_weights, monkeypatch
):
    long_run, _ = plan_runs(monkeypatch, "cuda")
    assert (
        long_run.should_compile and not plan_runs(monkeypatch, "cuda", epochs=5)[0].should_compile
    )
    assert not replace(long_run, device=torch.device("cpu")).should_compile
    for change in ({"compile": False}, {"devices": 2}):
        assert not replace(long_run, options=replace(long_run.options, **change)).should_compile


def test_automatic_compile_failure_falls_back_to_eager(tiled, monkeypatch):
    def failing_backend(graph, inputs):
        raise RuntimeError("No working C++ compiler found")

    roofcl.tile("town.tif", "town.gpkg", size=SIZE, workdir="plain")
    eager = roofcl.pretrain(workdir="plain", **PRETRAIN_OPTIONS | {"epochs": 1})
    monkeypatch.setattr(pretrain.Pretraining, "should_compile", True)
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=failing_backend), capture_messages() as messages:
        assert_same_weights(
            eager.encoder, roofcl.pretrain(**PRETRAIN_OPTIONS | {"epochs": 1}).encoder
        )
    assert "continues without compilation" in messages[-1]


def test_device_cache_gives_identical_weights(tiled, tiny_pretrained_weights, monkeypatch):
    def train_weights(workdir):
        monkeypatch.setenv("ROOFCL_CACHE", f"{workdir}/cache")
        roofcl.tile("town.tif", "town.gpkg", size=SIZE, workdir=workdir)
        options = {"workdir": workdir, "device": "cpu", "epochs": 3, "batch_size": 32}
        return roofcl.pretrain(**options).encoder, roofcl.finetune(labels="truth", **options).model

    streamed_paths, was_cached, original_get_batch = (
        train_weights("read"),
        {},
        device_cache.DeviceCache.take,
    )

    def spy(cache, source, rows):
        was_cached.setdefault(cache, cache.is_resident)
        return original_get_batch(cache, source, rows)

    monkeypatch.setattr(device_cache, "get_free_memory", lambda _: 2**30)
    monkeypatch.setattr(device_cache, "_CHUNK_SIZE", 7)
    monkeypatch.setattr(device_cache.DeviceCache, "take", spy)
    for expected, actual in zip(streamed_paths, train_weights("kept"), strict=True):
        assert_same_weights(expected, actual)
    assert list(was_cached.values()) == [True, True, True, False]  # the second stage is too short


def test_device_cache_skips_chips_above_memory_limit(tiled, monkeypatch):
    monkeypatch.setattr(device_cache, "get_free_memory", lambda _: 3 * 64 * SIZE * SIZE * 4)
    cache = device_cache.DeviceCache()
    cache.preload([roofcl.open_chips()], torch.device("cpu"), to_see=1000)
    assert not cache.is_resident


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_keeps_inputs_float32(dtype, tiled, monkeypatch):
    observed_dtypes, forward = set(), ClassificationObjective.forward

    def spy(objective, batch, step):
        observed_dtypes.add(
            (batch["sides"].dtype, batch["offsets"].dtype, torch.get_autocast_dtype("cpu"))
        )
        return forward(objective, batch, step)

    monkeypatch.setattr(distributed, "get_training_dtype", lambda _: dtype)
    monkeypatch.setattr(ClassificationObjective, "forward", spy)
    roofcl.finetune(labels="truth", backbone="test_resnet", batch_size=16, **FAST_TRAINING_OPTIONS)
    assert observed_dtypes == {(torch.float32, torch.float32, dtype)}


def test_float16_skips_overflow_steps_and_restores_loss_scale(tiled, monkeypatch):
    forward = Byol.forward

    def scaled_forward(*arguments):
        loss, projections = forward(*arguments)
        return 8 * loss, projections

    monkeypatch.setattr(distributed, "get_training_dtype", lambda _: torch.float16)
    monkeypatch.setattr(Byol, "forward", scaled_forward)
    options = PRETRAIN_OPTIONS | {"method": "byol", "epochs": 3}
    roofcl.tile("town.tif", "town.gpkg", size=SIZE, workdir="straight")
    uninterrupted = roofcl.pretrain(workdir="straight", **options)
    interrupt_at(9, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        roofcl.pretrain(**options)
    with safe_open(next(Path("roofcl-work").rglob("*.checkpoint")), "pt") as file:
        scale = json.loads(file.metadata()["history"])["scaler"]["scale"]
        assert 0 < file.get_tensor("optimiser.0.step") < 8 and scale < 2**16
    assert_same_weights(uninterrupted.encoder, roofcl.pretrain(**options).encoder)


class SyncRecorder(TorchDispatchMode):
    """Records operations whose output, or output shape, requires a host synchronisation."""

    def __init__(self):
        super().__init__()
        self.all_operations, self.sync_operations = set(), set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.all_operations.add(operation.__name__)
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        is_integer_index = (
            operation is torch.ops.aten.index.Tensor and arguments[1][0].dtype == torch.long
        )
        if tags & set(operation.tags) and not is_integer_index:
            self.sync_operations.add(operation.__name__)
        return operation(*arguments, **keywords or {})


@pytest.mark.parametrize("method", ["byol", "simclr", "scatsimclr"])
def test_train_step_has_no_host_sync(method, tiled, tiny_pretrained_weights, monkeypatch):
    """Covers the backward pass and the optimiser, which fake CUDA tensors cannot run."""
    recorder, train_step = SyncRecorder(), loop._Trainer._train_step

    def spy(*arguments):
        with recorder:
            return train_step(*arguments)

    monkeypatch.setattr(loop._Trainer, "_train_step", spy)
    pretext = {"simclr": "rotation"}.get(method, "none")
    roofcl.pretrain(method=method, pretext=pretext, epochs=1, device="cpu")
    if method == "byol":
        roofcl.finetune(labels="roof_type", epochs=1, device="cpu")
    assert {"convolution_backward.default", "_fused_adamw_.default"} <= recorder.all_operations
    assert not recorder.sync_operations
