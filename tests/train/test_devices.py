"""GPU-specific behaviour that can be tested without a GPU."""

import pytest
import timm
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import roofcl
from roofcl.data.pipelines import import_albumentations
from roofcl.data.step import Step
from roofcl.models.devices import select_device
from roofcl.models.model_file import SCATTERING, Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.train import loop
from tests.factories import FAST_TRAINING_OPTIONS, SIZE, capture_messages
from tests.train.test_teacher import mock_dinov2
from tiles.framing import ChipSpec

needs_cuda_build = pytest.mark.skipif(
    not torch.backends.cuda.is_built(), reason="this torch cannot even fake CUDA tensors"
)


def to_fake_cuda(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")


def move_to_fake_cuda(module):
    for submodule in module.modules():
        for tensors in (submodule._parameters, submodule._buffers):
            tensors.update(
                {
                    name: to_fake_cuda(tensor)
                    for name, tensor in tensors.items()
                    if tensor is not None
                }
            )


class ObjectiveCaptured(Exception):
    pass


def capture_objective(step, monkeypatch, **options):
    """Return the first objective that `step` would train."""

    def capture(objective, schedule):
        raise ObjectiveCaptured(objective)

    monkeypatch.setattr(loop, "_create_optimiser", capture)
    with pytest.raises(ObjectiveCaptured) as captured:
        step(device="cpu", **options)
    return captured.value.args[0]


def assert_runs_on_fake_cuda(objective, monkeypatch):
    """Run one step on fake CUDA tensors. A CPU tensor or a host synchronisation raises."""
    step = Step(0, 0, 0.5)
    objective.prepare(step)
    batch = objective.get_batch(step)
    monkeypatch.setattr(Step, "create_generator", lambda *_: None)
    with FakeTensorMode(), torch.no_grad():
        move_to_fake_cuda(objective)
        metrics = objective.train()(
            {name: to_fake_cuda(value) for name, value in batch.items()}, step
        )
        objective.after_step(step)
    assert {value.device.type for value in metrics.values()} == {"cuda"}


@needs_cuda_build
@pytest.mark.parametrize("recipe", ["roofcl", "paper"])
@pytest.mark.parametrize("method", ["byol", "simclr", "scatsimclr"])
def test_pretraining_stays_on_device(method, recipe, tiled, monkeypatch):
    options = {"method": method, "recipe": recipe, "weights": "none", "batch_size": 8}
    assert_runs_on_fake_cuda(
        capture_objective(roofcl.pretrain, monkeypatch, **options), monkeypatch
    )


@needs_cuda_build
@pytest.mark.parametrize("pretext", ["rotation", "jigsaw"])
def test_pretext_tasks_stay_on_device(pretext, tiled, monkeypatch):
    options = {"method": "simclr", "pretext": pretext, "weights": "none", "batch_size": 8}
    assert_runs_on_fake_cuda(
        capture_objective(roofcl.pretrain, monkeypatch, **options), monkeypatch
    )


@needs_cuda_build
def test_synthetic_pretraining_stays_on_device(
    tiled, tiny_pretrained_weights, monkeypatch, tmp_path
):
    monkeypatch.setenv("ROOFCL_CACHE", str(tmp_path / "empty"))
    assert_runs_on_fake_cuda(capture_objective(roofcl.fetch, monkeypatch), monkeypatch)


@needs_cuda_build
@pytest.mark.parametrize("step", [roofcl.pretrain, roofcl.finetune])
def test_training_from_synthetic_weights_stays_on_device(
    step, tiled, tiny_pretrained_weights, monkeypatch
):
    roofcl.fetch(device="cpu")
    mock_dinov2(monkeypatch, lambda chips: chips.sides)
    for augment in (None, import_albumentations().D4()):
        with monkeypatch.context() as patches:
            objective = capture_objective(
                step, patches, labels="roof_type", epochs=1, augment=augment
            )
            assert_runs_on_fake_cuda(objective, patches)


@needs_cuda_build
@pytest.mark.parametrize(
    ("architecture", "traits"),
    [
        (Architecture(), {"sees_footprint": True, "has_decoder": True}),
        (Architecture("test_resnet"), {"normalisation": [[0.5] * 3, [0.2] * 3]}),
        (Architecture(SCATTERING, 2, 2, "light"), {}),
    ],
)
def test_inference_stays_on_device(architecture, traits):
    network = Network(ModelInfo(architecture, ChipSpec(SIZE), "", ["a", "b"], **traits)).eval()
    chips, sides = torch.zeros(2, SIZE, SIZE, 4, dtype=torch.uint8), torch.ones(2, 2)
    with FakeTensorMode(), torch.no_grad():
        move_to_fake_cuda(network)
        outputs = network(to_fake_cuda(chips), to_fake_cuda(sides))
    assert {output.device.type for output in outputs} == {"cuda"}


def test_sync_batchnorm_conversion_preserves_activations():
    network, images = timm.create_model("test_efficientnet").eval(), torch.randn(2, 3, 32, 32)
    expected = network(images)
    torch.testing.assert_close(
        loop.convert_sync_batchnorm(network)(images), expected, rtol=1e-4, atol=0
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose CUDA fails")
def test_unusable_gpu_is_skipped_or_rejected(cleared_device_cache, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with capture_messages() as messages:
        assert "cuda" not in [select_device("auto").type for _ in range(2)]
    assert len(messages) == 1 and "cannot use the NVIDIA GPU" in messages[0]
    with pytest.raises(roofcl.RoofclError, match="cannot use the NVIDIA GPU"):
        select_device("cuda")


def test_cudnn_benchmark_is_enabled_only_during_training(tiled, monkeypatch):
    benchmark_flags, train_step = set(), loop._Trainer._train_step

    def spy(*arguments):
        benchmark_flags.add(torch.backends.cudnn.benchmark)
        return train_step(*arguments)

    monkeypatch.setattr(loop._Trainer, "_train_step", spy)
    roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS)
    assert benchmark_flags == {True} and not torch.backends.cudnn.benchmark
