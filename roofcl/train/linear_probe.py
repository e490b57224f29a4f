"""Fit only a network's head, as a logistic regression on its frozen features."""

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.linear_model import LogisticRegression, Ridge

from roofcl.inference.classifier import forward_rows
from roofcl.inference.priors import MIN_PRIOR, estimate_priors
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.network import Network
from tiles.batch import ChipSource

FEATURE_NORM = 2.45  # RMS norm of the scaled features; sets the regularisation strength
_MIN_UNLABELLED_WEIGHT = 0.3  # total weight, relative to a new class's checks
_FIT_ITERATIONS = 2


def fit_head(
    network: Network,
    chips: ChipSource,
    rows: np.ndarray,
    targets: np.ndarray,
    balanced: bool = False,
) -> None:
    """Fit the head of `network` on `rows`. Every class must occur in `targets[rows]`."""
    _, features = forward_rows(build_torch_forward(network), chips, rows)
    weights = _fit_logistic_regression(features, targets[rows], "balanced" if balanced else None)
    if len(weights) == 1:  # for two classes, scikit-learn returns only the difference
        weights = np.vstack([-weights, weights]) / 2
    weights[:, -1] -= np.log(np.bincount(targets[rows]) / len(rows))
    network.set_outputs(range(len(weights)), weights)


def fit_priors_and_new_classes(
    network: Network,
    chips: ChipSource,
    rows: np.ndarray,
    targets: np.ndarray,
    new_classes: list[int],
) -> None:
    """Estimate the class priors, and fit the outputs of the `new_classes` that checks introduce.

    The other outputs must already be trained. `rows` are the checked roofs and a sample of
    unlabelled ones, which serve as negatives for a new class unless they resemble its positives.
    """
    logits, features = forward_rows(build_torch_forward(network), chips, rows)
    existing, priors = (
        np.setdiff1d(np.arange(logits.shape[1]), new_classes),
        np.zeros(logits.shape[1]),
    )
    priors[existing] = estimate_priors(
        logits[:, existing], [network.info.outputs[n] for n in existing]
    )
    # A new logit competes with the highest existing one, so it is offset by a linear fit of that.
    max_logit_model = Ridge().fit(
        features, logsumexp(logits[:, existing] + np.log(priors[existing]), axis=1)
    )
    for class_index in new_classes:
        log_odds_weights = _fit_one_vs_rest(
            features, targets[rows] == class_index, targets[rows] < 0
        )
        positive_rate = (features @ log_odds_weights[:-1] + log_odds_weights[-1] > 0).mean()
        priors[class_index] = np.clip(
            positive_rate / max(1 - positive_rate, MIN_PRIOR), MIN_PRIOR, None
        )
        weights = log_odds_weights + np.append(
            max_logit_model.coef_, max_logit_model.intercept_ - np.log(priors[class_index])
        )
        network.set_outputs([class_index], weights[None])
    network.info = network.info.with_priors(priors.tolist())


def _fit_one_vs_rest(
    features: np.ndarray, is_positive: np.ndarray, is_unlabelled: np.ndarray
) -> np.ndarray:
    """Return one-vs-rest log-odds weights. Unlabelled rows substitute for missing negatives."""
    if is_positive.all():
        return np.append(np.zeros(features.shape[1]), -np.log(MIN_PRIOR))
    negative_count = (~is_positive & ~is_unlabelled).sum()
    unlabelled_weight = max(
        is_positive.sum() - negative_count, _MIN_UNLABELLED_WEIGHT * is_positive.sum()
    ) / max(1, is_unlabelled.sum())
    positive_scores = np.zeros(len(features))
    for _ in range(_FIT_ITERATIONS):
        sample_weights = np.where(is_unlabelled, unlabelled_weight * (1 - positive_scores), 1)
        [weights] = _fit_logistic_regression(features, is_positive, None, sample_weights)
        positive_scores = np.minimum(1, 2 * expit(features @ weights[:-1] + weights[-1])) ** 2
    return weights


def _fit_logistic_regression(
    features: np.ndarray,
    targets: np.ndarray,
    class_weight: str | None,
    sample_weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return one row of logistic regression weights per class, with the bias last."""
    centre = features.mean(axis=0)
    scale = np.sqrt(features.var(axis=0).sum()) / FEATURE_NORM + 1e-9
    model = LogisticRegression(max_iter=1000, class_weight=class_weight)
    model.fit((features - centre) / scale, targets, sample_weights)
    weights = model.coef_ / scale
    return np.column_stack([weights, model.intercept_ - weights @ centre])
