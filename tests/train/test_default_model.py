"""The build of the shipped model, at a tiny size and from random public weights."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from roofcl.data.step import Step
from roofcl.data.synthetic import RENDERED_SHAPES, render_roofs
from roofcl.models import dinov2
from roofcl.models.model_file import ROOFNET, Architecture, ModelInfo, read_graph
from roofcl.models.network import Network
from roofcl.train.default_model import build
from roofcl.train.default_model.recipe import Recipe, TrainingStage
from roofcl.train.objectives.rendered import RenderedObjective, TeacherTargets
from tests.train.test_loop import interrupt_at
from tiles.framing import ChipSpec

RECIPE = Recipe(12, 4, TrainingStage(4, 2, 1e-3), 8, TrainingStage(112, 4, 1e-3))
CPU = torch.device("cpu")


def test_interrupted_build_resumes_to_identical_weights(monkeypatch):
    save_file(timm.create_model(dinov2.MODEL_NAME, img_size=112).state_dict(), "dinov2.safetensors")
    paths = {dinov2.MODEL_NAME: Path("dinov2.safetensors"), ROOFNET: None}
    monkeypatch.setattr(build, "fetch_public_weights", paths.get)
    expected = build.train_default_network(RECIPE, Path("uninterrupted"), CPU)

    steps = interrupt_at(28, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        build.train_default_network(RECIPE, Path("resumed"), CPU)
    with next(Path("resumed").glob("*/roofs.bin")).open("r+b") as file:
        file.truncate(300_000)  # in the middle of the second shard
    actual = build.train_default_network(RECIPE, Path("resumed"), CPU)
    assert steps[28:] == ["interrupted", 25, 26, 27]
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)

    build.save_default_network(actual, path := Path("roofnet.safetensors"))
    assert read_graph(path)
    torch.testing.assert_close(
        Network.load(path).state_dict(), expected.state_dict(), rtol=1e-3, atol=1e-5
    )


def test_distillation_loss_uses_only_teacher_labelled_roofs():
    info = ModelInfo(Architecture(), ChipSpec(32), "", RENDERED_SHAPES, sees_footprint=True)
    rng, step = np.random.default_rng(0), Step(0, 0, 0)
    teacher = TeacherTargets(rng.normal(size=(3, 9)).astype("f4"), rng.normal(size=(3, 5)))
    objective = RenderedObjective(Network(info), render_roofs(8, info.spec, 0), 8, teacher=teacher)
    batch = objective.get_batch(step)
    assert batch["has_teacher"].sum() == 3

    def compute_loss(negated_rows):
        signs = 1 - 2 * negated_rows[:, None].float()
        return objective(batch | {"teacher_features": signs * batch["teacher_features"]}, step)[
            "loss"
        ]

    loss = compute_loss(torch.zeros(8, dtype=torch.bool))
    assert compute_loss(~batch["has_teacher"]) == loss != compute_loss(batch["has_teacher"])
