"""The audit's estimators, compared with the paper and with populations of known ground truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from roofcl.audit.calibration import apply_temperature, fit_temperature
from roofcl.audit.class_fractions import estimate_class_fractions
from roofcl.audit.estimators import Sample
from roofcl.data.audits import compute_sampling_order
from roofcl.results import ClassScore, Evaluation

# Olofsson et al. (2014), section 5. Rows are the map's classes.
CLASSES = ["deforestation", "gain", "forest", "non-forest"]
COUNTS = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
PIXELS = np.array([200_000, 150_000, 3_200_000, 6_450_000])
HECTARES = 900_000


def test_estimates_match_olofsson_example():
    predicted, reference = np.divmod(np.repeat(np.arange(16), COUNTS.ravel()), 4)
    names = np.array(CLASSES, object)
    sample = Sample(PIXELS, predicted, names[predicted], names[reference], np.ones(640))
    rows = sample.estimate_per_class(CLASSES, {})

    def tabulate_estimates(estimates, scale=1):
        return (
            np.array([(estimate.value, 1.96 * estimate.standard_error) for estimate in estimates])
            * scale
        )

    assert tabulate_estimates([sample.accuracy()]) == pytest.approx(
        np.array([[0.95, 0.02]]), abs=0.005
    )
    users_accuracy = [(0.88, 0.07), (0.73, 0.10), (0.93, 0.04), (0.96, 0.02)]
    assert tabulate_estimates(row.precision for row in rows) == pytest.approx(
        np.array(users_accuracy), abs=0.005
    )
    producers_accuracy = tabulate_estimates(row.recall for row in rows)
    assert producers_accuracy[:, 0] == pytest.approx([0.75, 0.85, 0.93, 0.96], abs=0.005)
    assert producers_accuracy[0, 1] == pytest.approx(0.21, abs=0.005)
    areas = np.array([(21_158, 6158), (11_686, 3756), (285_770, 15_510), (581_386, 16_282)])
    for field in "share", "area_share":
        actual_areas = tabulate_estimates((getattr(row, field) for row in rows), HECTARES)
        assert actual_areas == pytest.approx(areas, rel=5e-4)


def test_corrected_fractions_match_olofsson_example():
    scores = [ClassScore(name, 0, 0, 0, 0) for name in CLASSES]
    evaluation = Evaluation(640, 0, 0, [], 0, scores, COUNTS.T.tolist(), [], False)
    fractions = estimate_class_fractions(
        evaluation, dict(zip(CLASSES, PIXELS.tolist(), strict=True))
    )
    assert fractions["deforestation"].value * HECTARES == pytest.approx(21_158, abs=1)


@pytest.mark.parametrize("right", [0, 170, 200])
def test_single_stratum_gives_wilson_interval(right):
    reference = np.where(np.arange(200) < right, "a", "b")
    sample = Sample(np.array([1e9]), np.zeros(200, int), np.full(200, "a"), reference, np.ones(200))
    expected, estimate = binomtest(right, 200).proportion_ci(method="wilson"), sample.accuracy()
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=5e-4)


def make_population(rng, count=3000):
    truth = rng.choice(3, count, p=[0.7, 0.22, 0.08])
    maps = [np.where(rng.random(count) < q, truth, rng.choice(3, count)) for q in (0.6, 0.8)]
    return truth.astype(str), maps, rng.lognormal(4.5, 0.6, count) * (1 + truth)


def test_interval_coverage_when_strata_differ_from_predictions():
    rng = np.random.default_rng(0)
    truth, (strata, retrained), areas = make_population(rng)
    retrained, rare, is_covered = retrained.astype(str), truth == "2", []
    truths = (
        (retrained == truth).mean(),
        (retrained[rare] == "2").mean(),
        areas @ rare / areas.sum(),
    )
    for _ in range(600):
        rows = compute_sampling_order(strata, rng)[:250]
        sample = Sample(
            np.bincount(strata), strata[rows], retrained[rows], truth[rows], areas[rows]
        )
        (row,) = sample.estimate_per_class(["2"], {})
        estimates = sample.accuracy(), row.recall, row.area_share
        is_covered.append(
            [
                estimate.low <= true <= estimate.high
                for estimate, true in zip(estimates, truths, strict=True)
            ]
        )
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=0.03)


def test_recommended_sample_size_halves_standard_error():
    rng = np.random.default_rng(0)
    truth, (strata, _), areas = make_population(rng)

    def sample_roofs(count):
        rows = compute_sampling_order(strata, rng)[:count]
        predicted = strata[rows]
        return Sample(
            np.bincount(strata), predicted, predicted.astype(str), truth[rows], areas[rows]
        )

    errors = [
        np.mean([sample_roofs(count).accuracy().standard_error for _ in range(30)])
        for count in (200, 200 + sample_roofs(200).more_to_halve())
    ]
    assert errors[1] / errors[0] == pytest.approx(0.5, abs=0.02)


def test_census_is_exact_includes_annotated_and_excludes_unclear():
    predicted, reference = np.array(list("aaabb")), np.array(["a", "b", "", "b", "b"])
    sample = Sample(
        np.array([3, 2]), np.array([0, 0, 0, 1, 1]), predicted, reference, np.arange(1.0, 6)
    )
    a, b = sample.estimate_per_class(["a", "b"], {"a": [4, 8]})
    for estimate, true in (sample.accuracy(), 3 / 4), (a.share, 5 / 8), (b.area_share, 11 / 20):
        assert (estimate.low, estimate.value, estimate.high) == pytest.approx([true] * 3)
    assert sample.more_to_halve() == 0


@given(st.lists(st.integers(1, 60), min_size=1, max_size=6))
def test_sampling_order_is_permutation_starting_with_two_per_stratum(sizes):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    order, initial_counts = (
        compute_sampling_order(strata, np.random.default_rng(0)),
        np.minimum(sizes, 2),
    )
    assert sorted(order) == list(range(len(strata)))
    assert np.bincount(strata[order[: initial_counts.sum()]]).tolist() == initial_counts.tolist()


def test_fit_temperature_recovers_true_value():
    rng = np.random.default_rng(0)
    true_probabilities = rng.dirichlet(np.ones(3), 4000)
    classes, predicted = (
        (true_probabilities.cumsum(axis=1) < rng.random((4000, 1))).sum(axis=1),
        true_probabilities.argmax(1),
    )
    overconfident = true_probabilities**3 / (true_probabilities**3).sum(axis=1, keepdims=True)
    temperature = fit_temperature(overconfident, predicted, classes == predicted, np.ones(4000))
    assert temperature == pytest.approx(3, rel=0.1)
    assert apply_temperature(overconfident, temperature) == pytest.approx(
        true_probabilities, abs=0.05
    )
