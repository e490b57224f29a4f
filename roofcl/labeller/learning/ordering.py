"""Rank roofs for a page. Each function returns up to `count` of `available_rows`, best first."""

import numpy as np

from roofcl.data.samplers import subsample_rows
from roofcl.labeller.learning.head import BIAS
from roofcl.labeller.learning.suggestions import Suggestions

_MAX_CANDIDATES = 1500
_COMPONENT_COUNT = 48
_SCENE_SAMPLE_SIZE = 8000  # size of the sample that represents the scene


def select_most_informative(
    features: np.ndarray, suggestions: Suggestions, available_rows: np.ndarray, count: int
) -> np.ndarray:
    """Return the rows whose annotation would most reduce the uncertainty about other roofs.

    Each row is selected greedily to minimise the head's variance at roofs near a decision boundary
    (A-optimal design; Schein and Ungar 2007). This skips uncertain outliers and near-duplicates.
    With no suggestions yet, it only maximises diversity.
    """
    uncertainty, information = np.ones(len(features)), np.full(len(features), 0.25)
    if suggestions.scores.any():
        second_best_score, best_score = np.sort(suggestions.scores, axis=1)[:, -2:].T
        uncertainty = 1 - best_score + second_best_score
        information = (1 - (suggestions.probabilities**2).sum(axis=1)) / 2
    else:  # use only the direction, or the page would hold only outliers
        norms = np.linalg.norm(features, axis=1, keepdims=True) + 1e-9
        features = features * (norms.mean() / norms)
    # Break ties randomly, or tied roofs would all be neighbours.
    available_rows = np.random.default_rng(0).permutation(available_rows)
    candidates = _select_top_k(uncertainty, available_rows, _MAX_CANDIDATES)

    def build_inputs(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([features[rows, :_COMPONENT_COUNT], np.full(len(rows), BIAS)])

    def compute_moments(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return build_inputs(rows).T * weights[rows] @ build_inputs(rows)

    target_moments = compute_moments(
        subsample_rows(np.arange(len(features)), _SCENE_SAMPLE_SIZE), uncertainty**4
    )
    precision = compute_moments(np.flatnonzero(suggestions.train_mask), information) + np.eye(
        len(target_moments)
    )
    points, candidate_information = build_inputs(candidates), information[candidates]
    leverage, selected = points @ np.linalg.inv(precision), list[int]()
    weighted_leverage = leverage @ target_moments
    for _ in range(min(count, len(candidates))):
        update_scales = candidate_information / (
            1 + candidate_information * np.einsum("nf,nf->n", leverage, points)
        )
        gains = update_scales * np.einsum("nf,nf->n", weighted_leverage, leverage)
        gains[selected] = -np.inf
        selected.append(best_index := int(gains.argmax()))
        update = update_scales[best_index] * points @ leverage[best_index]  # Sherman-Morrison
        leverage -= np.outer(update, leverage[best_index])
        weighted_leverage -= np.outer(update, weighted_leverage[best_index])
    return candidates[selected]


def select_most_confident(
    suggestions: Suggestions, class_index: int, available_rows: np.ndarray, count: int
) -> np.ndarray:
    members = available_rows[suggestions.classes[available_rows] == class_index]
    return _select_top_k(suggestions.scores[:, class_index], members, count)


def select_most_similar(
    features: np.ndarray, row: int, available_rows: np.ndarray, count: int
) -> np.ndarray:
    norms = np.sqrt(np.einsum("nf,nf->n", features, features))
    return _select_top_k(features @ features[row] / (norms + 1e-9), available_rows, count)


def select_likely_mislabelled(
    suggestions: Suggestions, targets: np.ndarray, available_rows: np.ndarray, count: int
) -> np.ndarray:
    """Return rows whose suggestion contradicts `targets`, by increasing score of the target."""
    contradicted = available_rows[
        (suggestions.classes[available_rows] != targets[available_rows])
        & (suggestions.classes[available_rows] >= 0)
    ]
    if not len(contradicted):
        return contradicted
    return _select_top_k(-suggestions.scores[np.arange(len(targets)), targets], contradicted, count)


def _select_top_k(scores: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    return rows[np.argsort(-scores[rows], kind="stable")[:count]]
