"""The linear head and the sample selection, on synthetic embeddings."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from benchmarks.review import fit_suggestions, simulate_labelling
from roofcl.labeller.learning.features import standardise_features
from roofcl.labeller.learning.head import BIAS, fit_predict_probabilities
from roofcl.labeller.learning.ordering import select_most_informative


def make_clusters(sizes, spread):
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    centres = rng.normal(size=(len(sizes), 20))
    return standardise_features(centres[truth] + spread * rng.normal(size=(len(truth), 20))), truth


def test_head_without_prior_matches_sklearn_logistic_regression():
    features, truth = make_clusters([60, 30, 10], spread=2)
    actual = fit_predict_probabilities(features, np.zeros((100, 3)), np.arange(100), truth)
    inputs = np.column_stack([features, np.full(100, BIAS)])
    reference = LogisticRegression(fit_intercept=False).fit(inputs, truth).predict_proba(inputs)
    assert actual == pytest.approx(reference, abs=0.01)


def test_head_without_targets_returns_prior():
    features, no_rows = make_clusters([50], spread=1)[0], np.empty(0, int)
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 50)
    assert fit_predict_probabilities(
        features, np.log(probabilities), no_rows, no_rows
    ) == pytest.approx(probabilities)


def test_first_page_covers_all_clusters():
    features, truth = make_clusters([800, 60, 40, 40, 30, 30], spread=0.2)
    no_suggestions = fit_suggestions(features, truth, np.zeros(1000, bool))
    assert set(
        truth[select_most_informative(features, no_suggestions, np.arange(1000), 12)]
    ) == set(range(6))


def test_active_selection_needs_fewer_labels_than_random():
    features, truth = make_clusters([1700, 200, 100], spread=1.8)

    def compute_score(order, page_count):
        runs = (
            zip(range(page_count), simulate_labelling(features, truth, order, seed), strict=False)
            for seed in range(4)
        )
        return np.mean([list(run)[-1][1] for run in runs])

    assert compute_score("the page", 4) > compute_score("random", 8)
