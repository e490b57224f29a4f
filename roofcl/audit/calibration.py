"""Temperature scaling of a model's confidence to the audit. Predicted classes do not change."""

import numpy as np

_TEMPERATURES = np.geomspace(0.25, 16, 181)
_MIN_PROBABILITY = 1e-6  # the output keeps six decimals
_LOG_TEMPERATURE_STD = 0.5  # standard deviation of the prior on log(temperature)


def apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = np.maximum(probabilities.astype(float), _MIN_PROBABILITY) ** (1 / temperature)
    return powers / powers.sum(axis=1, keepdims=True)


def fit_temperature(
    probabilities: np.ndarray, predicted: np.ndarray, is_correct: np.ndarray, weights: np.ndarray
) -> float:
    """Return the temperature that minimises the weighted binary log loss of the confidence.

    Only `is_correct` is fitted, because the true class may be one that the model lacks.
    """

    def compute_loss(temperature: float) -> float:
        confidence = apply_temperature(probabilities, temperature)[
            np.arange(len(predicted)), predicted
        ]
        negative_log_likelihood = -np.log(np.where(is_correct, confidence, 1 - confidence) + 1e-9)
        return (
            negative_log_likelihood @ weights / weights.mean()
            + (np.log(temperature) / _LOG_TEMPERATURE_STD) ** 2 / 2
        )

    return float(min(_TEMPERATURES, key=compute_loss))
