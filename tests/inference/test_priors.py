"""Class priors, and the effect of auxiliary classes on confidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roofcl.inference.classifier import compute_probabilities, predict_classes
from roofcl.inference.priors import MIN_PRIOR, estimate_priors
from roofcl.inference.review import compute_review_order
from roofcl.models.model_file import Architecture, ModelInfo
from tiles.framing import ChipSpec

CLASSES = ["tin", "tile", "concrete"]


def make_model_info(classes, shares, **left_out):
    return ModelInfo(Architecture(), ChipSpec(), "", classes, shares, left_out=left_out)


def make_scene_logits(priors, count=6000):
    """Return exact log-likelihoods for `count` roofs from strongly overlapping classes."""
    rng, centres = np.random.default_rng(0), 1.5 * np.eye(len(priors))
    roofs = rng.normal(centres[rng.choice(len(priors), count, p=priors)])
    return roofs @ centres


@pytest.mark.parametrize("shares", [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]])
def test_priors_are_recovered_where_argmax_counts_are_biased(shares):
    logits = make_scene_logits(shares)
    assert estimate_priors(logits, CLASSES) == pytest.approx(shares, abs=0.02)
    assert np.bincount(logits.argmax(axis=1)) / len(logits) != pytest.approx(shares, abs=0.05)


def test_priors_have_a_lower_bound():
    assert estimate_priors(make_scene_logits([1, 0, 0]), CLASSES).min() >= 0.9 * MIN_PRIOR
    assert estimate_priors(make_scene_logits([1, 0, 0], count=3), CLASSES).min() > 0.1


def test_rare_shape_prior_rises_only_with_confident_predictions():
    outputs, logits = ["gabled", "hipped", "mansard"], np.zeros((1000, 3))
    logits[:500, 0] = logits[500:, 1] = 6
    logits[500:800, 2] = 7  # hipped roofs with a slightly higher mansard logit
    assert estimate_priors(logits, outputs)[2] < 0.02
    assert estimate_priors(logits, CLASSES)[2] > 0.15
    logits[500:800, 2] = 16
    assert estimate_priors(logits, outputs)[2] == pytest.approx(0.3, abs=0.02)


def test_fixed_proportions_are_preserved():
    priors = estimate_priors(make_scene_logits([0.3, 0.1, 0.6]), CLASSES, known=[0.75, 0.25])
    assert priors[0] == pytest.approx(3 * priors[1]) and priors[2] == pytest.approx(0.6, abs=0.03)


def test_priors_convert_likelihoods_to_posteriors():
    class_probabilities = compute_probabilities(
        make_model_info(["a", "b"], [0.9, 0.1]), np.log([[1, 1], [1, 9]])
    )
    np.testing.assert_allclose(class_probabilities, [[0.9, 0.1], [0.5, 0.5]])


@given(st.floats(-4, 4), st.floats(0.05, 0.95), st.floats(-5, 12))
def test_auxiliary_class_does_not_change_predictions(lead, share, gabled):
    base_info = make_model_info(["flat", "hipped"], [share, 1 - share])
    auxiliary_info = make_model_info(base_info.classes, base_info.shares, gabled=0.3)
    logits = np.array([[lead + 1e-3, 0, gabled]])
    class_probabilities = compute_probabilities(auxiliary_info, logits)
    assert class_probabilities.sum() == pytest.approx(1)
    assert predict_classes(auxiliary_info, class_probabilities) == predict_classes(
        base_info, compute_probabilities(base_info, logits[:, :2])
    )


def test_auxiliary_class_without_broader_class_is_uncertain_and_reviewed_first():
    info = make_model_info(["flat", "hipped"], [0.7, 0.3], gabled=0.3, skillion=0.3)
    flat, hipped, skillion, gabled = [6, 0, 0, 0], [0, 3, 0, 0], [0, 1, 0, 8], [0, 4, 10, 0]
    class_probabilities = compute_probabilities(info, np.array([flat, hipped, skillion, gabled]))
    assert predict_classes(info, class_probabilities).tolist() == [0, 1, 0, 1]
    assert class_probabilities[2, 0] > 0.95 and class_probabilities[3].max() < 0.6
    assert (
        compute_review_order(class_probabilities, np.eye(4), np.full(4, -1), np.zeros(4, bool))[0]
        == 3
    )
