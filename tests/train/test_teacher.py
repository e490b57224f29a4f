"""DINOv2 distillation in pretraining, and the teacher in fine-tuning."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from sklearn.metrics.pairwise import cosine_similarity

import roofcl
from roofcl.models import dinov2
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.train import pretrain, teacher
from roofcl.train.objectives import distillation
from roofcl.train.objectives.classification import compute_class_loss
from tests.factories import capture_messages, read_column, run_sql
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec


def mock_dinov2(monkeypatch, get_signal):
    """Replace DINOv2 with a mock whose tokens encode `get_signal(chips)`."""

    class MockDinov2(dinov2.Dinov2):
        def __init__(self, *_, **__):
            pass

        def extract_batch_features(self, chips):
            signal = get_signal(chips).astype(np.float32).reshape(len(chips), 1, -1)
            return np.tile(signal, (1, 6, 2))

    for module in (teacher, pretrain):
        monkeypatch.setattr(module, "Dinov2", MockDinov2)
    monkeypatch.setattr(dinov2, "fetch_public_weights", lambda _: Path(__file__))
    return MockDinov2()


def test_dinov2_features_match_timm_tokens_with_masked_mean(monkeypatch):
    torch.manual_seed(0)
    save_file(timm.create_model(dinov2.MODEL_NAME).state_dict(), "weights.safetensors")
    monkeypatch.setattr(dinov2, "has_bfloat16", lambda _: False)
    pixels = np.random.default_rng(0).integers(0, 256, (1, 140, 140, 4), np.uint8)
    pixels[..., 3] = 0
    pixels[:, 28:112, 28:112, 3] = 255
    encoder = dinov2.Dinov2(Path("weights.safetensors"), torch.device("cpu"))
    actual = encoder.extract_batch_features(ChipBatch.without_frames(pixels, np.ones((1, 2))))

    colours = (pixels[..., :3] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = torch.tensor(colours).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        tokens = encoder.model.forward_features(torch.cat([image, image.rot90(1, (2, 3))]))
    on_roof = tokens[:, 1:].unflatten(1, (10, 10))[:, 2:8, 2:8]
    expected = [tokens[:, 0].mean(0), on_roof.mean((0, 1, 2))]
    np.testing.assert_allclose(actual[0, -2:], torch.stack(expected), atol=1e-3)


@pytest.mark.parametrize("knows", ["start", "dinov2", "neither"])
def test_teacher_is_selected_only_if_dinov2_lowers_the_loss(knows, monkeypatch):
    rng = np.random.default_rng(0)
    truth, pixels = np.arange(90) % 3, np.zeros((90, 32, 32, 4), np.uint8)
    sides = np.exp(truth * (knows == "start") + rng.normal(2, 0.1, (2, 90))).T.astype("f4")
    frames = np.zeros((90, 2, 3)) + truth[:, None, None] * (knows == "dinov2")
    mock_dinov2(monkeypatch, lambda chips: chips.frames[:, 0, 0] + rng.normal(0, 0.1, len(chips)))
    if knows == "start":
        monkeypatch.setattr(teacher, "find_weights", None)
    torch.manual_seed(0)
    initial_network = Network(ModelInfo(Architecture(), ChipSpec(32), ""))
    targets, pool = np.where(np.arange(90) < 30, -1, truth), np.arange(30)
    actual = teacher.select_teacher(
        initial_network, ChipBatch(pixels, sides, frames), targets, pool, Path()
    )
    assert (actual is not None) == (knows == "dinov2")
    if actual:
        probabilities = actual.predict_probabilities(np.arange(30, 90), targets, pool)
        assert probabilities.argmax(axis=1).tolist() == truth[:30].tolist()


def test_soft_target_loss_equals_cross_entropy():
    logits, soft_targets = torch.randn(5, 3), torch.randn(5, 3).softmax(1)
    loss = compute_class_loss(
        logits, torch.eye(3, dtype=torch.bool)[soft_targets.argmax(1)], soft_targets
    )
    torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, soft_targets))


@pytest.fixture
def odd_and_even(tiled, tiny_pretrained_weights):
    """Create classes that the imagery does not determine. Two of three buildings are labelled."""
    run_sql("town.gpkg", "UPDATE buildings SET truth = iif(building % 2, 'odd', 'even')")
    run_sql("town.gpkg", "UPDATE buildings SET roof_type = iif(building % 3, truth, NULL)")
    chips = roofcl.open_chips()
    return dict(
        zip(
            map(bytes, chips.sides), chips.read_text_column("building").astype(int) % 2, strict=True
        )
    )


def test_finetune_distils_teacher_predictions(odd_and_even, monkeypatch):
    mock_dinov2(monkeypatch, lambda chips: np.array([odd_and_even[bytes(s)] for s in chips.sides]))
    roofcl.finetune(labels="roof_type", epochs=100, without="crop,colour,grey,affine,flip")
    roofcl.predict()
    is_correct = read_column("roof_class = truth")
    assert np.mean([is_correct[building] for building in is_correct if building % 3 == 0]) > 0.8


def test_pretrain_distils_dinov2_features(odd_and_even, monkeypatch):
    mock_dinov2(monkeypatch, lambda chips: np.array([odd_and_even[bytes(s)] for s in chips.sides]))
    options = {"epochs": 30, "batch_size": 16, "without": "crop,colour,grey,affine,flip"}
    metrics = roofcl.pretrain(labels="truth", **options).metrics.read_text().splitlines()
    first, *_, last = (line["probe"] for line in map(json.loads, metrics) if "probe" in line)
    assert first < 0.7 and last > 0.9


def test_teacher_embeddings_preserve_cosine_similarity(monkeypatch):
    monkeypatch.setattr(distillation, "_PCA_SAMPLE_SIZE", 70)
    angles = np.linspace(0, 2 * np.pi, 600)
    sides = np.column_stack([np.cos(angles), np.sin(angles)])
    chips = ChipBatch.without_frames(np.zeros((600, 1, 1, 4), np.uint8), sides)
    actual = distillation.TeacherEmbeddings.from_chips(
        mock_dinov2(monkeypatch, lambda c: c.sides), chips, 200
    )
    values = actual[np.arange(600)]
    has_embedding = values.any(axis=1)
    assert 100 < has_embedding.sum() <= 200
    np.testing.assert_allclose(
        cosine_similarity(values[has_embedding]), cosine_similarity(sides[has_embedding]), atol=0.05
    )


def test_distillation_loss_ignores_chips_without_embedding():
    predictions, embeddings = torch.randn(4, 5), torch.randn(2, 5) * torch.tensor([[1], [0]])
    expected = torch.nn.CosineEmbeddingLoss()(predictions[::2], embeddings[:1], torch.ones(1))
    torch.testing.assert_close(distillation.distillation_loss(predictions, embeddings), expected)


@pytest.mark.parametrize("step", [roofcl.pretrain, roofcl.finetune])
def test_training_continues_if_dinov2_is_unavailable(step, odd_and_even):
    with capture_messages() as messages:
        assert not step(labels="roof_type", epochs=1).reused
    assert any("DINOv2" in message and "without" in message for message in messages)


def test_dinov2_availability_invalidates_cached_encoder(odd_and_even, monkeypatch):
    without_dinov2 = roofcl.pretrain(epochs=1)
    mock_dinov2(monkeypatch, lambda chips: chips.sides)
    assert roofcl.pretrain(epochs=1).encoder != without_dinov2.encoder
    assert roofcl.pretrain(epochs=1).reused


def test_fetch_stores_dinov2_for_offline_use(tiled, tiny_pretrained_weights, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(dinov2, "fetch_public_weights", lambda _: Path("town.tif"))
        weights_directory = roofcl.fetch().parent
    assert dinov2.find_weights(weights_directory).read_bytes() == Path("town.tif").read_bytes()
