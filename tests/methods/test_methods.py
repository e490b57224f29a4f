"""Each method's behaviour, and its loss against lightly and the paper's formula."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightly.loss import NegativeCosineSimilarity, NTXentLoss
from torch import nn

import roofcl
from roofcl.data import samplers
from roofcl.data.labels import read_labels
from roofcl.data.step import Step
from roofcl.methods.byol import Byol, byol_loss, get_initial_momentum
from roofcl.methods.pretext import Pretext, select_jigsaw_permutations
from roofcl.methods.scatsimclr import ScatSimClr
from roofcl.methods.simclr import nt_xent
from roofcl.models.adapters import build_adapter
from roofcl.models.network import Encoder
from roofcl.options import PretrainOptions
from roofcl.train.pretrain import Pretraining
from tests.factories import make_footprint, tile_and_read_chips, write_footprints, write_raster


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_byol_loss_matches_lightly():
    (p1, p2), (z1, z2), loss = (
        torch.randn(2, 6, 8),
        torch.randn(2, 6, 8),
        NegativeCosineSimilarity(),
    )
    torch.testing.assert_close(
        byol_loss(torch.cat([p1, p2]), torch.cat([z1, z2])), 2 + loss(p1, z2) + loss(p2, z1)
    )


def test_byol_target_uses_momentum_and_has_no_gradient():
    encoder = Encoder(nn.Sequential(nn.Flatten(), nn.Linear(48, 8)), 4)
    method, views = Byol(encoder, Byol.recipes["roofcl"], steps=12_000), torch.rand(8, 4, 4, 4)
    online, target = encoder.backbone[1].weight, method.target[0].backbone[1].weight
    method(views, encoder(views), torch.arange(4))[0].backward()
    assert online.grad.abs().sum() > 0 and target.grad is None
    before = target.clone()
    online.data += 1
    for progress, expected_change in ((1.0, 0.0), (0.0, 0.03)):
        method.after_step(encoder, progress)
        torch.testing.assert_close(target, before + expected_change)
    assert [get_initial_momentum(steps) for steps in (31_000, 313_000)] == pytest.approx(
        [0.99, 0.996]
    )


def compute_reference_nt_xent(projections, chips, temperature):
    count, chips, total = len(projections), chips * 2, 0
    for i in range(count):
        j = (i + count // 2) % count
        exponentials = [
            math.exp(F.cosine_similarity(projections[i], other, dim=0) / temperature)
            for other in projections
        ]
        total -= math.log(
            exponentials[j]
            / (exponentials[j] + sum(exponentials[k] for k in range(count) if chips[k] != chips[i]))
        )
    return total / count


def test_nt_xent_matches_lightly_and_formula():
    projections = torch.randn(10, 7)
    actual = nt_xent(projections, torch.arange(5), 0.3)
    torch.testing.assert_close(actual, NTXentLoss(temperature=0.3)(*projections.chunk(2)))
    assert actual.item() == pytest.approx(
        compute_reference_nt_xent(projections, [0, 1, 2, 3, 4], 0.3), rel=1e-5
    )


def test_nt_xent_excludes_duplicate_chips_from_negatives():
    projections, chips = torch.randn(10, 7), [4, 9, 4, 4, 2]
    actual = nt_xent(projections, torch.tensor(chips), 0.5).item()
    assert actual == pytest.approx(compute_reference_nt_xent(projections, chips, 0.5), rel=1e-5)


@pytest.mark.parametrize(
    ("blocks", "millions"),
    [("8", (6.10, 5.92)), ("12", (9.28, 7.84)), ("16", (10.46, 9.02)), ("30", (15.50, 14.06))],
)
def test_adapter_parameter_counts_match_paper(blocks, millions):
    for channels, expected in zip((867, 243), millions, strict=True):
        with torch.device("meta"):
            network = nn.Sequential(
                build_adapter(channels, 24, blocks), ScatSimClr.build_head(2048, 2048)
            )
        assert sum(p.numel() for p in network.parameters()) / 1e6 == pytest.approx(
            expected, abs=0.006
        )


@pytest.mark.parametrize("kind", ["light", "8"])
def test_adapter_eval_output_matches_training_after_few_steps(kind):
    coefficients, network = 0.005 * torch.randn(8, 12, 8, 8), build_adapter(12, 8, kind)
    with torch.no_grad():
        *_, train_output = (network(coefficients) for _ in range(60))
        eval_output = network.eval()(coefficients)
    assert (eval_output - train_output).norm() < 0.25 * train_output.norm()


def test_pretext_transforms_match_targets_and_loss_is_delayed():
    views, generator = torch.rand(40, 4, 9, 9), torch.Generator().manual_seed(0)
    rotation, orders = Pretext("rotation", 8, 9), select_jigsaw_permutations()
    for before, after, quarter_turns in zip(
        views, *rotation.transform_views(views, generator), strict=True
    ):
        assert torch.equal(after, before.rot90(int(quarter_turns), (1, 2)))
    for before, after, target in zip(
        views, *Pretext("jigsaw", 8, 9).transform_views(views, generator), strict=True
    ):
        y, x = divmod(int(orders[target][5]), 3)
        assert torch.equal(after[:, 3:6, 6:9], before[:, 3 * y : 3 * y + 3, 3 * x : 3 * x + 3])
    distances = (orders[:, None] != orders).sum(axis=2) + 9 * np.eye(35)
    assert orders.shape == (35, 9) and distances.min() >= 7
    features, targets = torch.randn(5, 8), torch.zeros(5, dtype=torch.long)
    assert rotation(features, targets, 0.19)[0] == 0
    torch.testing.assert_close(
        rotation(features, targets, 0.2)[0],
        0.3 * F.cross_entropy(rotation.classifier(features), targets),
    )


def test_shuffled_epochs_are_distinct_permutations():
    rows = np.concatenate(
        [samplers.sample_shuffled_rows(np.arange(10), 4, Step(0, step, 0)) for step in range(5)]
    )
    assert sorted(rows[:10]) == sorted(rows[10:]) == list(range(10))
    assert rows[:10].tolist() != rows[10:].tolist()


def tile_patterned_chips(pattern_names):
    """Tile chips whose class is a faint pattern, under a strong random per-chip colour."""
    rng, (y, x) = np.random.default_rng(0), np.indices((64, 64))
    patterns = {
        "stripes": np.sin(x * 0.7),
        "dots": np.sin(x * 0.7) * np.sin(y * 0.7),
        "plain": 0 * x,
    }
    patches = [
        (
            rng.uniform(0.75, 1.25, 3) * (110 + 12 * patterns[name])[..., None]
            + rng.normal(0, 2, (64, 64, 1))
        )
        * (1 + y / 300)[..., None]
        for name in pattern_names
    ]
    imagery = write_raster("a.tif", np.hstack(patches).clip(0, 255).astype(np.uint8))
    houses = [make_footprint(8 + 16 * index, 8, 12, 11) for index in range(len(pattern_names))]
    tile_and_read_chips(imagery, write_footprints("a.gpkg", houses, kind=pattern_names), size=32)


SMALL_MODEL_OPTIONS = {
    "byol": {"backbone": "test_resnet"},
    "simclr": {"backbone": "test_resnet"},
    "scatsimclr": {"orientations": 2},
}


def run_pretraining(method, **options):
    result = roofcl.pretrain(
        method=method,
        weights="none",
        device="cpu",
        batch_size=24,
        **SMALL_MODEL_OPTIONS[method] | options,
    )
    return [json.loads(line) for line in result.metrics.read_text().splitlines()]


@pytest.mark.parametrize("method", SMALL_MODEL_OPTIONS)
def test_probe_improves_and_encoder_works_end_to_end(method):
    tile_patterned_chips(["stripes", "dots", "plain"] * 16)
    probes = [
        entry["probe"]
        for entry in run_pretraining(method, labels="kind", epochs=40)
        if "probe" in entry
    ]
    assert len(probes) == 5 and probes[-1] > probes[0] + 0.08
    assert roofcl.finetune(labels="kind", freeze=True).evaluation.accuracy > 0.6
    assert roofcl.predict().statuses == {"ok": 48}


@pytest.mark.parametrize(
    ("method", "task", "random_accuracy"),
    [("simclr", "rotation", 1 / 4), ("scatsimclr", "jigsaw", 1 / 35)],
)
def test_pretext_accuracy_exceeds_random_baseline(method, task, random_accuracy):
    tile_patterned_chips(["stripes", "dots", "plain"] * 16)
    history = run_pretraining(method, pretext=task, epochs=50, lr=2e-3)
    assert np.mean([entry["pretext_accuracy"] for entry in history[-5:]]) > random_accuracy + 0.15


def test_pretraining_reduces_slope_loss(tiled, tiny_pretrained_weights):
    metrics = roofcl.pretrain(epochs=10, batch_size=16, device="cpu").metrics
    first, *_, last = map(json.loads, metrics.read_text().splitlines())
    assert last["slope_loss"] < 0.85 * first["slope_loss"]


@pytest.mark.parametrize("method", SMALL_MODEL_OPTIONS)
@pytest.mark.parametrize("sampler", ["uniform", "labels", "clusters"])
def test_samplers_balance_batches_for_every_method(method, sampler):
    tile_patterned_chips(["stripes"] * 4 + ["plain"] * 44)
    arguments = {
        "method": method,
        "sampler": sampler,
        "labels": "kind",
        "batch_size": 24,
        "weights": "none",
        "without": "colour",
    }
    options, chips = (
        PretrainOptions.parse(arguments | SMALL_MODEL_OPTIONS[method]),
        roofcl.open_chips(),
    )
    objective = Pretraining.plan(chips, options, read_labels(chips, options)).build_objective()
    objective.prepare(Step(0, 0, 0))
    batches = [objective.get_batch(Step(0, step, 0)) for step in range(8)]
    assert objective(batches[0], Step(0, 0, 0))["loss"].isfinite()
    rows = torch.stack([batch["rows"] for batch in batches])
    if sampler == "clusters":
        before = objective.clusters.clone()
        assert {tuple(before[1][batch].bincount().tolist()) for batch in rows} == {(4,) * 6}
        objective.clusters.zero_()
        objective.prepare(Step(0, 9, 0.3))
        assert objective.clusters[1].max() == 5  # they were refreshed
    else:
        assert (rows < 4).float().mean() == pytest.approx(0.5 if sampler == "labels" else 4 / 48)


def test_paper_recipe_defaults(tiled):
    chips = roofcl.open_chips()
    byol, scat = (
        Pretraining.plan(chips, PretrainOptions(method=method, recipe="paper"), None)
        for method in ("byol", "scatsimclr")
    )
    assert (
        byol.initial_weights.architecture.backbone,
        byol.initial_weights.weights,
        byol.schedule.steps,
    ) == (
        "resnet34",
        "none",
        200,
    )
    assert (
        scat.initial_weights.architecture.orientations,
        scat.settings.temperature,
        scat.schedule.get_learning_rate(0.9),
    ) == (16, 0.5, 3e-4)
