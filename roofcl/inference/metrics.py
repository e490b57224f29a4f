"""Evaluate and calibrate a classifier on held-out labels."""

from dataclasses import replace

import numpy as np

from roofcl.inference.classifier import compute_probabilities, predict_classes
from roofcl.models.model_file import ModelInfo
from roofcl.results import ClassScore, Evaluation

_BIN_COUNT = 10
_MAX_RESAMPLE_COUNT = 2000
_TEMPERATURES = np.geomspace(0.4, 4, 121)
_LOG_TEMPERATURE_STD = 0.25  # the standard deviation of the prior on log temperature


def calibrate_temperature(info: ModelInfo, logits: np.ndarray, targets: np.ndarray) -> ModelInfo:
    """Return `info` with its temperature fitted to `logits` and `targets`.

    A prior prevents overconfidence when there are only a few easy roofs.
    """

    def compute_cost(temperature: float) -> float:
        prior = (np.log(temperature) / _LOG_TEMPERATURE_STD) ** 2 / 2
        return prior + compute_negative_log_likelihood(
            replace(info, temperature=temperature), logits, targets
        )

    return replace(info, temperature=float(min(_TEMPERATURES, key=compute_cost)))


def compute_negative_log_likelihood(
    info: ModelInfo, logits: np.ndarray, targets: np.ndarray
) -> float:
    """Return the total negative log-likelihood of `targets`."""
    return float(
        -np.log(compute_probabilities(info, logits)[np.arange(len(targets)), targets] + 1e-9).sum()
    )


def evaluate_logits(
    info: ModelInfo, logits: np.ndarray, targets: np.ndarray, biased: bool
) -> Evaluation:
    class_probabilities = compute_probabilities(info, logits)
    confusion = np.zeros((len(info.classes),) * 2, int)
    np.add.at(confusion, (targets, predict_classes(info, class_probabilities)), 1)
    true_positives = confusion.diagonal()
    actual_counts = confusion.sum(axis=1)
    predicted_counts = confusion.sum(axis=0)
    scores = zip(
        info.classes,
        actual_counts.tolist(),
        (true_positives / predicted_counts.clip(1)).tolist(),
        (true_positives / actual_counts.clip(1)).tolist(),
        _compute_f1(confusion).tolist(),
        strict=True,
    )
    bins = compute_reliability_bins(class_probabilities, targets)
    return Evaluation(
        scored=len(targets),
        accuracy=float(true_positives.sum() / len(targets)),
        macro_f1=float(_compute_f1(confusion)[actual_counts > 0].mean()),
        macro_f1_interval=_compute_macro_f1_interval(confusion),
        calibration_error=compute_calibration_error(bins),
        classes=[ClassScore(*score) for score in scores],
        confusion=confusion.tolist(),
        reliability=bins.tolist(),
        biased=biased,
    )


def compute_reliability_bins(class_probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the mean confidence, accuracy and count (k, 3) of each non-empty confidence bin."""
    confidence = class_probabilities.max(axis=1)
    is_correct = class_probabilities.argmax(axis=1) == targets
    bins = (confidence * _BIN_COUNT).astype(int).clip(max=_BIN_COUNT - 1)
    bin_masks = [bins == index for index in np.unique(bins)]
    return np.array(
        [(confidence[mask].mean(), is_correct[mask].mean(), mask.sum()) for mask in bin_masks]
    )


def compute_calibration_error(bins: np.ndarray) -> float:
    return float(np.average(abs(bins[:, 0] - bins[:, 1]), weights=bins[:, 2]))


def _compute_f1(confusion: np.ndarray) -> np.ndarray:
    true_positives = np.diagonal(confusion, axis1=-2, axis2=-1)
    return 2 * true_positives / np.maximum(confusion.sum(axis=-1) + confusion.sum(axis=-2), 1e-9)


def _compute_macro_f1_interval(confusion: np.ndarray) -> list[float]:
    """Return the 95% interval of macro-F1, by a Bayesian bootstrap of `confusion`.

    A prior of half an error per class prevents too narrow an interval for a small sample.
    """
    is_present = confusion.sum(axis=1) > 0
    prior_errors = (1 - np.eye(len(confusion))) * is_present[:, None] * 0.5 / (len(confusion) - 1)
    resample_count = min(_MAX_RESAMPLE_COUNT, 2_000_000 // confusion.size)
    samples = np.random.default_rng(0).gamma(
        confusion + prior_errors, size=(resample_count, *confusion.shape)
    )
    low, high = np.percentile(_compute_f1(samples)[:, is_present].mean(axis=1), [2.5, 97.5])
    measured = _compute_f1(confusion)[is_present].mean()
    return [float(min(low, measured)), float(max(high, measured))]
