"""Fine-tuning on labels, checks and rendered roofs, and its initial weights."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file

import roofcl
from roofcl.data import synthetic
from roofcl.models import downloads
from roofcl.models.model_file import Architecture, read_info
from roofcl.models.network import Network
from roofcl.rendering.chips import render_chip
from roofcl.shapes import DEFAULT_SHAPES, SHAPES
from roofcl.train import synthetic_pretraining
from roofcl.train.finetuner import Finetuner
from roofcl.train.linear_probe import fit_head
from roofcl.train.objectives import classification, rendered
from tests.cli_runner import run_cli
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    capture_messages,
    make_footprint,
    read_column,
    run_sql,
    write_footprints,
    write_raster,
)
from tiles.framing import ChipSpec


@pytest.fixture
def offline(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    def go_offline():
        monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)

    return go_offline


def test_validation_blocks_are_evaluated_then_trained_on(tiled, monkeypatch):
    training_sets, original_init = [], classification.ClassificationObjective.__init__
    monkeypatch.setattr(
        classification.ClassificationObjective,
        "__init__",
        lambda *args: training_sets.append(args[2]) or original_init(*args),
    )
    monkeypatch.setattr("roofcl.inference.spatial_split.MIN_LABELS_FOR_VALIDATION", 10)
    run_sql("town.gpkg", "UPDATE buildings SET truth = iif(building % 4, NULL, building % 8)")
    result = roofcl.finetune(labels="truth", batch_size=4, **FAST_TRAINING_OPTIONS)
    first, second = training_sets
    assert len(set(second.labelled)) == sum(result.labels.values()) == 16
    validation_rows = set(second.labelled) - set(first.labelled)
    assert len(validation_rows) == result.evaluation.scored and not validation_rows & set(
        first.self_training.pool
    )
    assert not result.evaluation.biased


def test_finetune_fits_training_labels(tiled):
    roofcl.finetune(
        labels="truth", without="crop,colour,grey,affine", **FAST_TRAINING_OPTIONS | {"epochs": 50}
    )
    roofcl.predict()
    assert np.mean(list(read_column("roof_class = truth").values())) > 0.8


@pytest.mark.parametrize(
    ("initial_weights_mislead", "interpolation_weight"), [(False, 0.5), (True, 1)]
)
def test_interpolation_weight_is_half_unless_validation_favours_more(
    initial_weights_mislead, interpolation_weight, tiled, tiny_pretrained_weights, monkeypatch
):
    def fit(finetuner, network, factor):
        fit_head(network, finetuner.chips, finetuner.labels.rows, finetuner.labels.targets)
        network.head.weight.data *= factor
        network.head.bias.data *= factor
        network.head.bias.data[2:] = -100  # the auxiliary shapes

    def train(finetuner, network, *_):
        fit(finetuner, network, 1)
        network.decoder.output[-1].bias.data += 1  # no class depends on it

    initial_factor = -20 if initial_weights_mislead else 1
    monkeypatch.setattr(Finetuner, "_fit_initial_head", lambda s, n, _: fit(s, n, initial_factor))
    monkeypatch.setattr(Finetuner, "_train", train)
    run_sql("town.gpkg", "UPDATE buildings SET truth = iif(building % 2, 'odd', 'even')")
    model = load_file(roofcl.finetune(labels="truth", epochs=1, device="cpu").model)
    name = "decoder.output.3.bias"
    torch.testing.assert_close(
        model[name], load_file(roofcl.fetch())[name] + 2 * interpolation_weight
    )


def draw_simple_roof(shape, size, rng):
    """Return a simplified roof that, unlike a rendered one, random weights learn in seconds."""
    pixels = rng.normal([80, 120, 60], 15, (size, size, 3))
    roof = pixels[size // 8 : -size // 8, size // 8 : -size // 8]
    if shape != "no_roof":
        roof[:] = rng.uniform(120, 200)
    if shape == "gabled":
        roof[: len(roof) // 2] /= 2
    return pixels.astype(np.uint8)


def test_zero_shot_uses_synthetic_classes_and_scene_priors(tiny_pretrained_weights, monkeypatch):
    def render_simple_chip(shape, seed, spec):
        chip = render_chip("skillion", seed % 4, spec)
        chip.pixels[..., :3] = draw_simple_roof(shape, spec.size, np.random.default_rng(seed))
        return chip._replace(shape=shape)

    frequencies = {"flat": 1, "gabled": 1, "no_roof": 1}
    monkeypatch.setattr(synthetic, "render_chip", render_simple_chip)
    monkeypatch.setattr(
        synthetic, "_FREQUENCIES", dict.fromkeys(synthetic.RENDERED_SHAPES, 0) | frequencies
    )
    monkeypatch.setattr(
        synthetic_pretraining, "RECIPE", synthetic_pretraining.Recipe(120, 80, 16, 1e-3)
    )
    monkeypatch.setattr(
        synthetic_pretraining,
        "_get_compute_budget",
        lambda *_: synthetic_pretraining._ComputeBudget(1, 1),
    )
    truth, rng = ["flat"] * 6 + ["gabled"] * 21 + ["no_roof"] * 3, np.random.default_rng(0)
    imagery = write_raster(
        "a.tif", np.hstack([draw_simple_roof(shape, 48, rng) for shape in truth])
    )
    houses = [make_footprint(6 + 12 * index, 6, 9, 9) for index in range(30)]
    roofcl.tile(imagery, write_footprints("buildings.gpkg", houses, building=range(30)), size=32)
    model = roofcl.finetune(shapes="flat,gabled", device="cpu").model
    roofcl.predict()
    assert list(read_column("roof_class").values()) == truth
    assert read_info(model).shares == pytest.approx([0.2, 0.7, 0.1], abs=0.1)

    initial, final = load_file(roofcl.fetch()), load_file(model)
    assert any("decoder" in name for name in final)
    assert all(torch.equal(final[name], initial[name]) for name in initial if "head" not in name)


def test_freeze_trains_only_head(tiled):
    encoder = load_file(roofcl.pretrain(weights="none", epochs=1).encoder)
    model = load_file(roofcl.finetune(labels="roof_type", freeze=True).model)
    assert all(torch.equal(model[name], encoder[name]) for name in encoder if "head" not in name)
    assert model["head.weight"].abs().sum() > 0


def test_labels_sampler_balances_batches(tiled, monkeypatch):
    batches, get_batch = [], classification.ClassificationObjective.get_batch
    monkeypatch.setattr(
        classification.ClassificationObjective,
        "get_batch",
        lambda *args: batches.append(get_batch(*args)) or batches[-1],
    )
    roofcl.finetune(
        labels="truth", sampler="labels", recipe="paper", batch_size=16, **FAST_TRAINING_OPTIONS
    )
    assert {tuple(batch["right"].sum(0).tolist()) for batch in batches} == {(4, 4, 4, 4)}


def test_review_loop_without_labels(tiled, tiny_pretrained_weights):
    arguments = [
        "run",
        "town.tif",
        "town.gpkg",
        "--size",
        48,
        "--epochs",
        2,
        "--shapes",
        "flat,Gabled",
    ]
    exit_code, stdout, _ = run_cli(*arguments)
    assert exit_code == 0 and "No accuracy was measured" in stdout and "roofcl label" in stdout
    assert set(read_column("roof_class").values()) <= {"flat", "gabled", "no_roof"}
    assert "(reused)" in run_cli(*arguments)[1].split("Model:")[1]

    run_sql(
        "roofs.gpkg", "UPDATE buildings SET roof_checked = upper(truth) WHERE roof_review <= 40"
    )
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'unclear' WHERE roof_review = 41")
    before = read_column("roof_checked")
    assert "biased" in run_cli(*arguments)[1]
    model = roofcl.status().finetune
    assert "hipped" in model.classes and "unclear" not in model.classes
    assert model.checks + sum(model.too_rare.values()) == 40
    assert read_column("roof_checked") == before


def test_checks_override_labels_and_label_column_persists(tiled):
    before = roofcl.finetune(labels="truth", **FAST_TRAINING_OPTIONS).labels
    roofcl.predict()
    run_sql("roofs.gpkg", "UPDATE buildings SET roof_checked = 'dome' WHERE truth = 'flat'")
    after = roofcl.finetune(**FAST_TRAINING_OPTIONS).labels
    assert "flat" not in after and after["dome"] == before["flat"]
    assert roofcl.finetune(classes="dome=flat", **FAST_TRAINING_OPTIONS).labels == before


def test_sample_is_extended_with_labelled_buildings_and_predict_covers_all(town):
    roofcl.tile(town.imagery, town.footprints, size=48, sample=8)
    assert sum(roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS).labels.values()) == 48
    assert len(roofcl.open_chips()) < 64
    assert roofcl.predict().statuses == {"ok": 64}


def test_synthetic_weights_are_cached_per_recipe(tiled, tiny_pretrained_weights, monkeypatch):
    with capture_messages() as messages:
        origins = [read_info(roofcl.fetch()).origin for _ in range(2)]
        monkeypatch.setattr(synthetic_pretraining, "RECIPE", synthetic_pretraining.Recipe(16, 3, 8))
        origins.append(read_info(roofcl.fetch()).origin)
    assert origins[0] == origins[1] != origins[2]
    assert sum("Building" in message for message in messages) == 2


@pytest.mark.parametrize(("bfloat16", "sides"), [(False, [32, 32, 48, 48, 64]), (True, [64] * 8)])
def test_float32_cpu_uses_progressive_resizing(
    tiny_pretrained_weights, monkeypatch, bfloat16, sides
):
    view_sizes, original = [], rendered.compute_features_and_map_loss
    monkeypatch.setattr(synthetic_pretraining, "RECIPE", synthetic_pretraining.Recipe(4, 3, 4))
    monkeypatch.setattr(synthetic_pretraining, "has_bfloat16", lambda device: bfloat16)
    monkeypatch.setattr(
        rendered,
        "compute_features_and_map_loss",
        lambda *arguments: view_sizes.append(arguments[-1]) or original(*arguments),
    )
    synthetic_pretraining.get_or_build_weights(Architecture(), ChipSpec(), torch.device("cpu"))
    assert view_sizes == sides


def test_fetched_weights_work_offline_without_cache(tiled, tiny_pretrained_weights, offline):
    roofcl.fetch()
    shutil.rmtree("cache")
    offline()
    with pytest.raises(roofcl.RoofclError, match=r"could not be downloaded.*roofcl fetch"):
        roofcl.pretrain(weights="public")
    encoder = roofcl.pretrain(epochs=1).encoder
    assert read_info(encoder).classes == list(SHAPES)  # the shape head is retained
    assert roofcl.finetune(epochs=1).classes == sorted(DEFAULT_SHAPES)


def test_public_weights_load_into_backbone(tiled, tiny_pretrained_weights):
    public, actual = (
        load_file(downloads.fetch_public_weights("roofnet")),
        load_file(roofcl.fetch(weights="public")),
    )
    assert torch.equal(
        actual["encoder.backbone.layer3.1.conv2.weight"], public["layer3.1.conv2.weight"]
    )


def test_torchgeo_rgb_weights_load_by_name(tiled, monkeypatch):
    from torchgeo.models import ResNet18_Weights

    state = timm.create_model("resnet18", num_classes=0).state_dict()
    monkeypatch.setattr(ResNet18_Weights, "get_state_dict", lambda *_, **__: state)
    actual = load_file(roofcl.fetch(weights="ResNet18_Weights.SENTINEL2_RGB_MOCO"))
    assert torch.equal(
        actual["encoder.backbone.layer4.0.conv1.weight"], state["layer4.0.conv1.weight"]
    )
    with pytest.raises(roofcl.RoofclError, match="not RGB"):
        roofcl.fetch(weights="ResNet18_Weights.SENTINEL2_ALL_MOCO")
    state.update(timm.create_model("resnet34").state_dict())
    with pytest.raises(roofcl.RoofclError, match="unexpected key layer1"):
        roofcl.fetch(weights="ResNet18_Weights.SENTINEL2_RGB_SECO")


@pytest.mark.parametrize(
    ("name", "white"),
    [("SENTINEL2_RGB_MOCO", 3558), ("SENTINEL2_SI_RGB_SATLAS", 255), ("FMOW_RGB_GASSL", 255)],
)
def test_torchgeo_weights_use_their_normalisation(name, white, monkeypatch):
    from torchgeo.models import ResNet50_Weights

    reference = timm.create_model("resnet50", num_classes=0).eval()
    monkeypatch.setattr(ResNet50_Weights, "get_state_dict", lambda *_, **__: reference.state_dict())
    actual = Network.load(roofcl.fetch(weights=f"ResNet50_Weights.{name}")).encoder.eval()
    images = torch.rand(1, 4, 32, 32)
    normalised = white * images[:, :3]
    for step in ResNet50_Weights[name].transforms:
        normalised = step(normalised) if "Normalize" in type(step).__name__ else normalised
    torch.testing.assert_close(actual(images), reference(normalised), rtol=1e-3, atol=1e-4)


def test_retiling_preserves_model(tiled):
    model = roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS).model
    content = model.read_bytes()
    roofcl.tile("town.tif", "town.gpkg", size=64, framing="north-up")
    assert roofcl.predict().statuses == {"ok": 64}  # re-extracted with the model's chip spec
    assert model.read_bytes() == content and len(list(Path("roofcl-work/chips").iterdir())) == 1
