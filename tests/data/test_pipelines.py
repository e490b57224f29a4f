"""albumentations pipelines: user-defined ones and those of the papers."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import roofcl
from roofcl.data.augmentations import chips_to_images
from roofcl.data.pipelines import Pipeline, import_albumentations
from roofcl.data.step import Step
from roofcl.data.synthetic import render_roofs
from roofcl.methods.paper_views import PaperView
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.options import AUGMENTATIONS
from roofcl.shapes import SHAPES, UNKNOWN
from roofcl.train.objectives.classification import ClassificationObjective, TrainingSet
from tests.cli_runner import run_cli, run_python
from tests.factories import FAST_TRAINING_OPTIONS
from tests.train.test_loop import PRETRAIN_OPTIONS, assert_same_weights, interrupt_at
from tiles.framing import ChipSpec

A = import_albumentations()
STEP = Step(0, 0, 0)
NOISE = np.random.default_rng(0).integers(0, 256, (32, 32, 4), np.uint8)


def make_compose(probability=0.5):
    return A.Compose(
        [
            A.RandomResizedCrop((40, 40), (0.5, 1)),
            A.D4(),
            A.GaussNoise(p=probability),
            A.ColorJitter(),
        ]
    )


def save_compose(compose, name="views.json"):
    A.save(compose, name, "yaml" if name.endswith("yaml") else "json")
    return Path(name)


def make_views(augment, chip=NOISE, step=STEP, count=64):
    return Pipeline.from_argument(augment, chip).augment_batch(np.stack([chip] * count), step)


def test_mask_gets_geometric_but_not_colour_transforms():
    chip = np.zeros((32, 32, 4), np.uint8)
    chip[4:14, 6:28] = 255
    transforms = [
        A.D4(),
        A.Affine(rotate=(-40, 40), p=1),
        A.RandomScale(0.3, p=1),
        A.InvertImg(p=1),
    ]
    augmented = make_views(A.Compose(transforms), chip) > 127
    assert (augmented[..., 0] != augmented[..., 3]).mean() > 0.97
    assert (augmented[..., 3] == (chip[..., 3] > 0)).mean() < 0.8


def test_views_are_reproducible_and_differ_by_chip_index_rank_and_step():
    pipeline, chips = Pipeline.from_argument(make_compose(1), NOISE), np.stack([NOISE] * 8)
    steps = [STEP, Step(0, 1, 0), Step(0, 0, 0, rank=1, world_size=2), Step(1, 0, 0)]
    augmented = np.concatenate(
        [pipeline.augment_batch(chips, step, n) for step in steps for n in (0, 1)]
    )
    assert len(np.unique(augmented, axis=0)) == 64
    assert np.array_equal(augmented[:8], make_views(make_compose(1), count=8))


def test_transforms_are_sampled_independently():
    assert (
        len(np.unique(make_views(A.Compose([A.HorizontalFlip(), A.VerticalFlip()])), axis=0)) == 4
    )


def test_compose_and_its_files_have_equal_cache_keys_and_views():
    crlf_json = json.dumps(json.loads(save_compose(make_compose()).read_text()), indent=2).replace(
        "\n", "\r\n"
    )
    Path("notepad.txt").write_text(crlf_json, "utf-8-sig")
    sources = [
        make_compose(),
        Path("views.json"),
        save_compose(make_compose(), "views.yaml"),
        Path("notepad.txt"),
    ]
    assert len({Pipeline.from_argument(source, NOISE).get_cache_key() for source in sources}) == 1
    assert all(
        np.array_equal(make_views(source, count=4), make_views(make_compose(), count=4))
        for source in sources
    )


@pytest.mark.parametrize("kind", [A.Affine, A.RGBShift, A.SafeRotate])
def test_transforms_with_extra_serialised_arguments_round_trip(kind):
    compose = A.Compose([A.OneOf([kind()], p=1)])
    original, loaded = (
        Pipeline.from_argument(source, NOISE) for source in (compose, save_compose(compose))
    )
    assert original.get_cache_key() == loaded.get_cache_key()
    assert np.array_equal(original.augment_chip(NOISE, 0), loaded.augment_chip(NOISE, 0))


def make_transform_json(name, **settings):
    return json.dumps({"transform": {"__class_fullname__": name, "p": 1, **settings}})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "does not exist"),
        ("", 'missing key "transform"'),
        ('{"transform": {"__class', "is not a pipeline"),
        ("\x89PNG\x00", "is not a pipeline"),
        (" " * 2**21, "exceeds the 1 MB limit"),
        ("transform: !!python/object/apply:os.mkdir [ran]", "is not a pipeline"),
        (make_transform_json("os.mkdir", path="ran"), "unknown or missing: 'os.mkdir'"),
        (make_transform_json("Lambda", __name__="mine"), "non-serializable"),
        (make_transform_json("Rotate", limmit=5), 'no parameter "limmit"'),
        (make_transform_json("Blur", p=7), "less than or equal to 1"),
        (make_transform_json("RandomCrop", height=224, width=224), "fails on a chip of 32 pixels"),
        (make_transform_json("Normalize"), "Remove Normalize"),
        (make_transform_json("ToTensorV2"), "Remove Normalize"),
    ],
    ids=lambda text: str(text)[:40].strip(),
)
def test_invalid_file_raises_one_line_error_and_executes_no_code(content, message):
    if content is not None:
        Path("views.json").write_text(content)
    with pytest.raises(roofcl.RoofclError, match=f"^views.json .*{message}.*$"):
        Pipeline.from_argument(Path("views.json"), NOISE)
    assert not Path("ran").exists()


def test_unserialisable_pipeline_and_conflicting_options_are_rejected(tiled):
    def identity_transform(image, **_):
        return image

    unserialisable = A.Compose([A.Lambda(image=identity_transform, name="mine")])
    with pytest.raises(roofcl.RoofclError, match="cannot be serialised"):
        roofcl.pretrain(augment=unserialisable, **PRETRAIN_OPTIONS)
    with pytest.raises(roofcl.RoofclError, match=r"or an albumentations\.Compose"):
        roofcl.pretrain(augment=print, **PRETRAIN_OPTIONS)
    code, _, errors = run_cli(
        "finetune", "--augment", save_compose(make_compose()), "--without", "crop"
    )
    assert code == 1 and "--augment replaces" in errors


@pytest.mark.parametrize(
    ("step", "options", "stop"),
    [(roofcl.pretrain, {"epochs": 2}, 5), (roofcl.finetune, {"epochs": 8, "batch_size": 12}, 27)],
)
def test_resume_is_exact_and_cache_key_depends_on_pipeline_content(
    step, options, stop, tiled, monkeypatch
):
    def get_weights_path(result):
        return getattr(result, "model", None) or result.encoder

    options = PRETRAIN_OPTIONS | options | {"labels": "roof_type"}
    options |= {"rendered_roofs": False} if step is roofcl.finetune else {}
    roofcl.tile("town.tif", "town.gpkg", size=48, workdir="straight")
    uninterrupted = get_weights_path(step(workdir="straight", augment=make_compose(), **options))
    interrupt_at(stop, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        step(augment=save_compose(make_compose()), **options)
    assert_same_weights(uninterrupted, get_weights_path(step(augment="views.json", **options)))
    assert step(augment=save_compose(make_compose(), "moved.yaml"), **options).reused
    other, tensor_name = (
        get_weights_path(step(augment=save_compose(make_compose(0.9)), **options)),
        "encoder.backbone.bn1.bias",
    )
    assert not torch.equal(load_file(other)[tensor_name], load_file(uninterrupted)[tensor_name])


def test_pipeline_applies_to_real_chips_only(monkeypatch):
    spec, network_inputs = ChipSpec(48), []
    roofs, real = render_roofs(4, spec, 0), render_roofs(4, spec, 1).take(np.arange(4))
    info = ModelInfo(
        Architecture(), spec, "", list(SHAPES), left_out={UNKNOWN: 0}, has_decoder=True
    )
    network, forward = Network(info), Network.forward_features_and_maps
    monkeypatch.setattr(
        Network,
        "forward_features_and_maps",
        lambda *arguments: network_inputs.append(arguments[1]) or forward(*arguments),
    )
    batches = []
    for options in ({}, {"augmentation": Pipeline.from_argument(A.VerticalFlip(p=1), NOISE)}):
        data = TrainingSet(real, np.arange(4), np.arange(4), None, roofs, 8, **options)
        objective = ClassificationObjective(network, data)
        objective.prepare(STEP)
        batches.append(objective.get_batch(STEP))
        objective(batches[-1], STEP)
    assert torch.equal(network_inputs[1][:4], chips_to_images(batches[0]["chips"][:4].flip(1), 32))
    assert torch.equal(network_inputs[1][4:], network_inputs[0][4:])
    assert torch.equal(batches[1]["label_maps"], batches[0]["label_maps"])


def test_run_and_compare_forward_augment_option(tiled):
    options = FAST_TRAINING_OPTIONS | {
        "labels": "truth",
        "backbone": "test_resnet",
        "augment": save_compose(make_compose()),
    }
    result = roofcl.run("town.tif", "town.gpkg", size=48, method="simclr", **options)
    for weights_path in (result.pretrain.encoder, result.finetune.model):
        assert "GaussNoise" in weights_path.with_name("summary.json").read_text()
    del options["rendered_roofs"]
    with pytest.raises(roofcl.RoofclError, match=r"absent\.json does not exist"):
        roofcl.compare(dry_run=True, **options | {"augment": "absent.json"})


def test_dataset_views_are_reproducible_and_differ_by_worker_and_epoch(tiled):
    dataset = roofcl.RoofChips(augment=save_compose(make_compose(1)))
    loader = torch.utils.data.DataLoader(dataset, 2, sampler=[0] * 4, num_workers=2)

    def load_two_epochs():
        torch.manual_seed(0)
        return torch.cat([batch["image"] for _ in range(2) for batch in loader])

    images = load_two_epochs()
    assert images.shape == (8, 3, 40, 40) and len(images.unique(dim=0)) == 8
    assert torch.equal(images, load_two_epochs())
    transposed, original = roofcl.RoofChips(augment=A.Transpose(p=1))[3], roofcl.RoofChips()[3]
    assert all(torch.equal(transposed[name], original[name].mT) for name in ("image", "mask"))


@pytest.mark.parametrize("name", [*AUGMENTATIONS, "nothing"])
def test_each_paper_augmentation_works_in_isolation(name):
    pipeline = PaperView().build_pipeline(32, set(AUGMENTATIONS) - {name}, name == "affine")
    changed = pipeline.augment_batch(np.stack([NOISE] * 200), STEP) != NOISE
    probabilities = {"flip": 0.5, "colour": 0.8, "grey": 0.2, "blur": 0.5, "nothing": 0}
    assert changed.any((1, 2, 3)).mean() == pytest.approx(probabilities.get(name, 1), abs=0.1)
    assert changed[..., 3].any() == (name in ("crop", "flip", "affine"))


def test_albumentations_import_is_lazy_and_makes_no_request(monkeypatch):
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE")
    result = run_python(
        "import sys, roofcl.train.pretrain, roofcl.train.finetune\n"
        "assert 'albumentations' not in sys.modules\n"
        "import urllib.request as web; web.OpenerDirector.open = lambda *_, **__: sys.exit(9)\n"
        "roofcl.data.pipelines.import_albumentations()"
    )
    assert result.returncode == 0, result.stderr
