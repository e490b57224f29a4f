"""Metrics, calibration, the validation split, the review order and int8 inference."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from sklearn import metrics

import roofcl
from roofcl.inference.classifier import Classifier, compute_probabilities, predict_classes
from roofcl.inference.metrics import calibrate_temperature, evaluate_logits
from roofcl.inference.review import compute_review_order
from roofcl.inference.spatial_split import compute_validation_mask
from roofcl.models.model_file import Architecture, ModelInfo, read_graph
from roofcl.models.network import Network
from tests.factories import FAST_TRAINING_OPTIONS, read_column
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec

INFO = ModelInfo(Architecture(), ChipSpec(), "", ["a", "b", "c"], [0.7, 0.2, 0.1])


def make_overconfident_logits(count, temperature):
    rng = np.random.default_rng(0)
    calibrated_logits = rng.normal(0, 1.5, (count, 3)) + np.log(INFO.shares)
    targets = (calibrated_logits + rng.gumbel(size=calibrated_logits.shape)).argmax(axis=1)
    return calibrated_logits * temperature - np.log(INFO.shares), targets


def test_metrics_match_scikit_learn():
    logits, targets = make_overconfident_logits(400, 1)
    evaluation, predicted = (
        evaluate_logits(INFO, logits, targets, False),
        predict_classes(INFO, compute_probabilities(INFO, logits)),
    )
    assert evaluation.accuracy == pytest.approx(metrics.accuracy_score(targets, predicted))
    assert evaluation.macro_f1 == pytest.approx(
        metrics.f1_score(targets, predicted, average="macro")
    )
    by_class = np.transpose(metrics.precision_recall_fscore_support(targets, predicted))
    np.testing.assert_allclose(
        [(c.precision, c.recall, c.f1, c.scored) for c in evaluation.classes], by_class
    )
    bootstrap_rows = np.random.default_rng(0).integers(400, size=(200, 400))
    resampled = [
        metrics.f1_score(targets[rows], predicted[rows], average="macro") for rows in bootstrap_rows
    ]
    np.testing.assert_allclose(
        evaluation.macro_f1_interval, np.percentile(resampled, [2.5, 97.5]), atol=0.02
    )


def test_calibration_recovers_the_temperature():
    logits, targets = make_overconfident_logits(5000, 2)
    calibrated = calibrate_temperature(INFO, logits, targets)
    assert calibrated.temperature == pytest.approx(2, rel=0.08)
    before, after = (
        evaluate_logits(info, logits, targets, False).calibration_error
        for info in (INFO, calibrated)
    )
    assert after < 0.025 < 0.1 < before


def test_validation_split_is_spatial_and_retains_rare_classes_for_training():
    rng = np.random.default_rng(0)
    positions, targets = rng.uniform(0, 1000, (2000, 3)) * [1, 1, 0], rng.choice([-1, 0, 1], 2000)
    targets[:2] = 2
    validation_mask = compute_validation_mask(positions, targets)
    assert (
        validation_mask[targets == 0].mean() == pytest.approx(0.2, abs=0.04)
        and validation_mask[:2].sum() <= 1
    )
    nearest = np.argsort(np.linalg.norm(positions[:, None] - positions, axis=2), axis=1)[:, 1]
    assert validation_mask[nearest][validation_mask].mean() > 0.85  # random rows would give 0.2
    assert not compute_validation_mask(positions[:20], targets[:20]).any()


def test_review_prioritises_uncertain_diverse_rare_and_contradicted_roofs():
    rows = {
        "unsure": ([0.5, 0.5, 0], [1, 0, 0], -1),
        "its twin": ([0.5, 0.5, 0], [1, 0, 0], -1),
        "less unsure, but unlike": ([0.6, 0.4, 0], [0, 1, 0], -1),
        "unsure and rare": ([0.5, 0, 0.5], [0, 0, 1], -1),
        "contradicted": ([0.9, 0.1, 0], [0, 0, -1], 1),
        "unsure, but labelled": ([0.51, 0.49, 0], [0, -1, 0], 0),
        "checked": ([0.5, 0, 0.5], [-1, 0, 0], -1),
    } | {
        f"sure {n}": ([0.99, 0.01, 0] if n % 3 else [0.01, 0.99, 0], [0, 0, 0], -1)
        for n in range(30)
    }
    class_probabilities, embeddings, labels = map(np.array, zip(*rows.values(), strict=True))
    order = [
        list(rows)[row]
        for row in compute_review_order(
            class_probabilities, embeddings, labels, np.array(list(rows)) == "checked"
        )
    ]
    assert order[:4] == ["unsure and rare", "contradicted", "unsure", "less unsure, but unlike"]
    assert order[-1] == "checked" and sorted(order) == sorted(rows)


@pytest.mark.parametrize(("every_view", "expected"), [(False, [1, 2, 3, 4]), (True, [4, 4, 4, 4])])
def test_smaller_margin_uses_more_views(every_view, expected):
    info = ModelInfo(Architecture(), ChipSpec(), "", ["a", "b"], [0.5, 0.5])
    logits = np.log([[20, 1], [1, 5], [2, 1], [1, 1.1]])
    forwarded_rows = []

    def forward(chips):
        rows = chips.pixels[:, 0, 0, 0]
        forwarded_rows.extend(rows)
        return logits[rows], chips.sides

    chips = np.arange(4, dtype=np.uint8).repeat(16).reshape(4, 2, 2, 4)
    averaged, _ = Classifier(info, forward, every_view).compute_outputs(
        ChipBatch.without_frames(chips, np.ones((4, 2)))
    )
    assert np.bincount(forwarded_rows).tolist() == expected
    np.testing.assert_allclose(averaged, logits)


def test_int8_predictions_approximate_exact_predictions(tiled, model):
    assert read_graph(model)
    roofcl.predict(model=model, device="cpu")
    roofcl.predict(model=model, exact=True, output="exact.gpkg")
    quantised, exact = (
        list(read_column("roof_p_gabled", path).values()) for path in ("roofs.gpkg", "exact.gpkg")
    )
    assert 0 < np.abs(np.subtract(quantised, exact)).mean() < 0.08  # the exact path has more views


def test_model_is_usable_after_quantisation_failure(tiled, monkeypatch):
    monkeypatch.setattr("onnxruntime.quantization.quantize_static", lambda *_, **__: 1 / 0)
    assert read_graph(roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS).model) is None
    assert sum(roofcl.predict().classes.values()) == 64


@pytest.mark.parametrize("scattering", [False, True])
def test_onnx_export_matches_torch(scattering, tiled, model):
    if scattering:
        roofcl.pretrain(method="scatsimclr", orientations=2, epochs=1)
        model = roofcl.finetune(labels="roof_type", freeze=True).model
    path, network, chips = (
        roofcl.export(model=model),
        Network.load(model).eval(),
        roofcl.open_chips(),
    )
    inputs = {"chips": chips.take(np.arange(5)).pixels, "sides": chips.sides[:5]}
    [exported] = onnxruntime.InferenceSession(path).run(None, inputs)
    logits = network(*map(torch.tensor, inputs.values()))[0].detach().numpy()
    info = network.info
    np.testing.assert_allclose(exported, compute_probabilities(info, logits), atol=1e-4)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}
    assert metadata["classes"] == info.classes and metadata["chip"]["size"] == 48
    roofcl.export(model=model)  # a file that roofcl wrote may be overwritten
    with pytest.raises(roofcl.RoofclError, match="did not write it"):
        roofcl.export(model=model, output=shutil.copy("town.tif", "theirs.onnx"))


def test_roof_chips_is_a_torchgeo_dataset(tiled):
    from torchgeo.datasets import NonGeoDataset

    dataset = roofcl.RoofChips(labels="truth")
    batch = next(iter(torch.utils.data.DataLoader(dataset, batch_size=4)))
    assert isinstance(dataset, NonGeoDataset) and batch["image"].shape == (4, 3, 48, 48)
    np.testing.assert_array_equal(batch["image"][2, 0], roofcl.open_chips()[2][..., 0])
    expected_labels = read_column("truth", "town.gpkg", key="fid")
    assert dataset.plot(dataset[3]).axes[0].get_title() == f"label: {expected_labels[4]}"
