"""The fine-tuning objective: logit adjustment, pseudo-labels and auxiliary shapes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from roofcl.data.step import Step
from roofcl.data.synthetic import RENDERED_SHAPES, render_roofs
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.train.auxiliary_classes import build_target_mask, find_auxiliary_shapes
from roofcl.train.linear_probe import fit_priors_and_new_classes
from roofcl.train.objectives.classification import (
    ClassificationObjective,
    TrainingSet,
    assign_pseudo_labels,
    compute_class_loss,
)
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec

SPEC = ChipSpec(32)


def make_model_info(classes, shares=(), **left_out):
    return ModelInfo(Architecture(), SPEC, "", classes, list(shares), left_out=left_out)


def make_noisy_chips(colours):
    pixels = np.random.default_rng(0).normal(
        np.array(colours)[:, None, None], 8, (len(colours), 32, 32, 4)
    )
    return ChipBatch.without_frames(
        pixels.clip(0, 255).astype(np.uint8), np.full((len(colours), 2), 9, np.float32)
    )


def get_first_batch(info, data):
    objective = ClassificationObjective(Network(info), data)
    objective.prepare(Step(0, 0, 0.0))
    return objective.get_batch(Step(0, 0, 0.0))


def test_class_loss_is_cross_entropy_over_target_mask():
    logits, no_soft_targets = torch.tensor([[2.0, -1.0, 0.5]]), torch.zeros(1, 3)
    single_target_loss = compute_class_loss(
        logits, torch.tensor([[True, False, False]]), no_soft_targets + 0.1 / 3
    )
    assert single_target_loss == pytest.approx(
        F.cross_entropy(logits, torch.tensor([0]), label_smoothing=0.1)
    )
    multi_target_loss = compute_class_loss(
        logits, torch.tensor([[True, False, True]]), no_soft_targets
    )
    assert multi_target_loss == pytest.approx(-(1 - logits.softmax(1)[0, 1]).log())


def test_logit_adjustment_cancels_label_priors():
    """Equal logits are optimal for indistinguishable roofs, although 90% are of one class."""
    targets = np.repeat([0, 1], [18, 2])
    data = TrainingSet(make_noisy_chips([[99] * 4] * 20), np.arange(20), targets, batch_size=20)
    batch, logits = (
        get_first_batch(make_model_info(["a", "b"]), data),
        torch.zeros(2, requires_grad=True),
    )
    compute_class_loss(logits + batch["offsets"], batch["right"], torch.zeros(20, 2)).backward()
    assert batch["right"].sum(0).tolist() == [18, 2] and logits.grad.abs().max() < 1e-3


def test_pseudo_labels_keep_most_confident_per_output():
    margins = np.array([[1], [2], [3], [4]])
    logits = np.concatenate([margins * [5, 0, 0], margins * [0, 1, 0], margins * [0, 2, 4]])
    predictions = assign_pseudo_labels(
        make_model_info(["flat", "hipped"], [0.5, 0.5], gabled=0.5), logits
    )
    assert predictions.reshape(3, 4).tolist() == [[-1, 0, 0, 0], [-1, 1, 1, 1], [-1, 2, 2, 2]]


def test_custom_classes_cover_shapes_of_their_labelled_roofs():
    initial_network, chips = (
        Network(make_model_info(RENDERED_SHAPES)),
        make_noisy_chips([[99] * 4] * 3),
    )
    initial_network.shift_logits(np.equal(RENDERED_SHAPES, "gabled"))
    classes = ["Flat", "pitched"]
    auxiliary_shapes = find_auxiliary_shapes(classes, initial_network, chips, np.arange(3))
    assert set(RENDERED_SHAPES) - set(auxiliary_shapes) == {"flat", "gabled"}
    outputs = np.array(classes + auxiliary_shapes)
    target_masks = dict(
        zip(RENDERED_SHAPES, build_target_mask(classes, auxiliary_shapes), strict=True)
    )
    target_names = [outputs[target_masks[shape]].tolist() for shape in ("flat", "gabled", "hipped")]
    assert target_names == [["Flat"], ["pitched"], ["hipped"]]


def test_rendered_roofs_are_not_negatives_for_checked_class():
    classes = [*RENDERED_SHAPES[:-1], "tin"]
    roofs = render_roofs(8, SPEC, 0)
    data = TrainingSet(roofs, np.arange(0), roofs.shapes, rendered=roofs, batch_size=8)
    batch = get_first_batch(make_model_info(classes, **{RENDERED_SHAPES[-1]: 0.01}), data)
    assert batch["offsets"].softmax(1)[:, classes.index("tin")].max() < 1e-3
    assert len(batch["label_maps"]) == 8


@pytest.mark.parametrize(("members", "checks"), [(12, 6), (60, 6), (120, 120)])
def test_new_class_generalises_from_few_checks(members, checks):
    chips = make_noisy_chips(
        [[40, 90, 200, 255]] * members + [[180, 100, 80, 255]] * (120 - members)
    )
    torch.manual_seed(0)
    network = Network(make_model_info(["flat", "gabled", "tin"]))
    network.shift_logits(np.array([8, 0, 0]))
    targets = np.where(np.arange(120) < checks, 2, -1)
    fit_priors_and_new_classes(network, chips, np.arange(120), targets, [2])
    logits = network.eval()(torch.tensor(chips.pixels), torch.tensor(chips.sides))[0].detach()
    predictions = (logits.numpy() + np.log(network.info.shares)).argmax(axis=1)
    assert predictions.tolist() == [2] * members + [0] * (120 - members)
    assert network.info.shares[2] == pytest.approx(members / 120, abs=0.02)
