"""A teacher for classes that rendered roofs do not represent well, such as materials.

The teacher is a logistic regression on the features of DINOv2 and of the initial network. The
network is trained on its probabilities for unlabelled chips, so inference cost is unchanged.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold

from roofcl import progress
from roofcl.data.samplers import subsample_rows
from roofcl.inference.classifier import forward_rows
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.dinov2 import Dinov2, concatenate_tokens, find_weights, normalise_total_variance
from roofcl.models.network import Network
from tiles.batch import ChipSource

_MIN_LABELS, _MAX_LABELS, _TRIAL_SAMPLE_SIZE = 20, 2000, 400
# Cross-validated log-loss below which no teacher is tried, and the minimum reduction it must give.
# The minimum is large because fine-tuning already outperforms a regression on the initial features.
_MIN_BASELINE_LOSS, _MIN_LOSS_REDUCTION = 0.55, 0.12
_INVERSE_REGULARIZATIONS = (2, 6, 20)  # scikit-learn's C, for features of unit total variance
_NETWORK_FEATURE_WEIGHT = 0.7


@dataclass(frozen=True)
class Teacher:
    rows: np.ndarray  # the chips that `features` covers, in ascending order
    features: np.ndarray
    inverse_regularization: float

    def predict_probabilities(
        self, labelled: np.ndarray, targets: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """Fit on the `labelled` rows, and return the probabilities (n, classes) of `rows`."""
        train_features, query_features = (
            self.features[np.searchsorted(self.rows, subset)] for subset in (labelled, rows)
        )
        return _fit_and_predict(
            train_features,
            targets[labelled],
            query_features,
            targets.max() + 1,
            self.inverse_regularization,
        )


def select_teacher(
    initial_network: Network,
    chips: ChipSource,
    targets: np.ndarray,
    pool: np.ndarray,
    weights_directory: Path,
) -> Teacher | None:
    """Return a teacher for the labelled chips and `pool`, if cross-validation favours one."""
    labelled = np.flatnonzero(targets >= 0)
    if not _MIN_LABELS <= len(labelled) <= _MAX_LABELS:
        return None
    trial_rows = subsample_rows(labelled, _TRIAL_SAMPLE_SIZE)
    network_features = forward_rows(build_torch_forward(initial_network), chips, trial_rows)[1]
    baseline_loss, _ = _cross_validate(
        normalise_total_variance(network_features), targets[trial_rows]
    )
    if baseline_loss < _MIN_BASELINE_LOSS or not (weights := find_weights(weights_directory)):
        return None
    dinov2 = Dinov2(weights, initial_network.head.weight.device)
    dinov2_features = _extract_features(
        dinov2, chips, trial_rows, "Evaluating DINOv2 on the labels"
    )
    teacher_loss, inverse_regularization = _cross_validate(
        _concatenate_features(network_features, dinov2_features), targets[trial_rows]
    )
    if teacher_loss > baseline_loss - _MIN_LOSS_REDUCTION:
        return None
    progress.log_message("DINOv2 lowers the cross-validation loss: using it as a teacher.")
    remaining_rows = np.setdiff1d(np.union1d(labelled, pool), trial_rows)
    rows = np.append(trial_rows, remaining_rows)
    if len(remaining_rows):
        network_features = np.concatenate(
            [
                network_features,
                forward_rows(build_torch_forward(initial_network), chips, remaining_rows)[1],
            ]
        )
        dinov2_features = np.concatenate(
            [
                dinov2_features,
                _extract_features(dinov2, chips, remaining_rows, "Extracting DINOv2 features"),
            ]
        )
    return Teacher(
        np.sort(rows),
        _concatenate_features(network_features, dinov2_features)[np.argsort(rows)],
        inverse_regularization,
    )


def _extract_features(
    dinov2: Dinov2, chips: ChipSource, rows: np.ndarray, title: str
) -> np.ndarray:
    with progress.track_progress(title, len(rows)) as update:
        return dinov2.extract_features(
            chips, rows, lambda completed_count: update(completed_count, "")
        )


def _concatenate_features(network_features: np.ndarray, dinov2_features: np.ndarray) -> np.ndarray:
    return normalise_total_variance(
        np.hstack(
            [
                _NETWORK_FEATURE_WEIGHT * normalise_total_variance(network_features),
                concatenate_tokens(dinov2_features),
            ]
        )
    )


def _cross_validate(features: np.ndarray, targets: np.ndarray) -> tuple[float, float]:
    """Return the lowest 10-fold log-loss, and the inverse regularisation that gave it."""
    features = PCA().fit_transform(features)  # equivalent, with no more columns than rows

    def compute_log_loss(inverse_regularization: float) -> float:
        target_probabilities = np.empty(len(targets))
        for train_rows, test_rows in KFold(10, shuffle=True, random_state=0).split(features):
            probabilities = _fit_and_predict(
                features[train_rows],
                targets[train_rows],
                features[test_rows],
                targets.max() + 1,
                inverse_regularization,
            )
            target_probabilities[test_rows] = probabilities[
                np.arange(len(test_rows)), targets[test_rows]
            ]
        return float(-np.log(target_probabilities + 1e-3).mean())

    return min(
        (compute_log_loss(inverse_regularization), inverse_regularization)
        for inverse_regularization in _INVERSE_REGULARIZATIONS
    )


def _fit_and_predict(
    train_features: np.ndarray,
    targets: np.ndarray,
    query_features: np.ndarray,
    class_count: int,
    inverse_regularization: float,
) -> np.ndarray:
    """Return the probabilities of `query_features`; 0 for classes that are not in `targets`."""
    probabilities, present_classes = (
        np.zeros((len(query_features), class_count)),
        np.unique(targets),
    )
    probabilities[:, present_classes] = 1
    if len(present_classes) > 1:
        model = LogisticRegression(C=inverse_regularization, max_iter=1000).fit(
            train_features, targets
        )
        probabilities[:, present_classes] = model.predict_proba(query_features)
    return probabilities
