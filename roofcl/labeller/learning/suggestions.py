"""Suggest a class for each roof: the model's prediction, corrected by the annotations so far."""

from dataclasses import dataclass

import numpy as np

from roofcl.data.samplers import subsample_rows
from roofcl.inference.classifier import PRIOR_EXPONENT
from roofcl.labeller.learning.embeddings import EmbeddingSnapshot
from roofcl.labeller.learning.head import fit_predict_probabilities

_MIN_PROBABILITY = 1e-3  # so that annotations can override an overconfident model
_NEW_CLASS_PROBABILITY = 0.05  # prior probability of a class that the model does not have
_MAX_TRAINING_LABELS = 2000  # applies to labels and to checks separately


@dataclass(frozen=True)
class Suggestions:
    """Each array has one row per embedded chip."""

    train_mask: np.ndarray  # whether the head was fitted on the chip
    probabilities: np.ndarray  # (n, classes); all zero with fewer than two active classes
    scores: np.ndarray  # the probabilities, adjusted in favour of rare classes as in the output

    @property
    def classes(self) -> np.ndarray:
        """The suggested class index of each chip, or -1 for none."""
        if not self.scores.any():
            return np.full(len(self.scores), -1)
        return self.scores.argmax(axis=1)


def compute_suggestions(
    snapshot: EmbeddingSnapshot,
    model_class_indices: np.ndarray,
    targets: np.ndarray,
    checked: np.ndarray,
    class_count: int,
) -> Suggestions:
    """Fit the head and return suggestions over `class_count` classes.

    `model_class_indices` has the class index of each of the model's classes, and `targets` that of
    each embedded chip; -1 means none.
    """
    groups = (np.flatnonzero((targets >= 0) & mask) for mask in (checked, ~checked))
    rows = np.concatenate([subsample_rows(group, _MAX_TRAINING_LABELS) for group in groups])
    train_mask = np.zeros(len(targets), bool)
    train_mask[rows] = True
    probabilities, scores = np.zeros((2, len(targets), class_count), np.float32)
    active_classes = np.setdiff1d(np.union1d(model_class_indices, targets[rows]), [-1]).astype(int)
    if len(active_classes) < 2:
        return Suggestions(train_mask, probabilities, scores)

    memberships = (model_class_indices[:, None] == active_classes).astype(np.float32)
    is_model_class, prior = (
        memberships.any(axis=0),
        np.ones((len(targets), len(active_classes)), np.float32),
    )
    if snapshot.probabilities is not None:
        prior = np.where(
            is_model_class, snapshot.probabilities @ memberships, np.float32(_NEW_CLASS_PROBABILITY)
        )
    train_targets = np.searchsorted(active_classes, targets[rows])
    fitted = fit_predict_probabilities(
        snapshot.features, np.log(prior.clip(_MIN_PROBABILITY)), rows, train_targets
    )
    class_priors = fitted.mean(axis=0)
    if snapshot.model and is_model_class.all():
        class_priors = np.array(snapshot.model.shares) @ memberships
    adjusted = fitted / class_priors**PRIOR_EXPONENT
    probabilities[:, active_classes] = fitted
    scores[:, active_classes] = adjusted / adjusted.sum(axis=1, keepdims=True)
    return Suggestions(train_mask, probabilities, scores)
