"""Logistic regression on cached embeddings, fast enough to be refitted for each page."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

BIAS = 3.0  # the constant feature; large, so that the biases are only weakly regularised
_PRIOR_DISCOUNT_PENALTY = 4.0
_MAX_ITERATIONS = 40


def fit_predict_probabilities(
    features: np.ndarray, prior: np.ndarray, rows: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Fit the head to the `targets` of `rows`, and return the probabilities of all roofs.

    The head adds a correction to `prior`, a model's log-probabilities, and learns the weight of
    that prior. With no targets it therefore returns the model's probabilities.
    """
    train_features, train_prior = features[rows], prior[rows]
    one_hot = np.eye(prior.shape[1], dtype=np.float32)[targets]

    def compute_logits(
        parameters: np.ndarray, features: np.ndarray, prior: np.ndarray
    ) -> np.ndarray:
        prior_discount, weights = np.split(parameters.astype(np.float32), [1])
        weights = weights.reshape(-1, prior.shape[1])
        return features @ weights[1:] + BIAS * weights[0] + (1 - prior_discount) * prior

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(
            compute_logits(parameters, train_features, train_prior), axis=1
        )
        residuals = np.exp(log_probabilities) - one_hot
        gradients = [
            [-(residuals * train_prior).sum()],
            BIAS * residuals.sum(axis=0),
            (train_features.T @ residuals).ravel(),
        ]
        penalty_gradient = penalties * parameters
        return penalty_gradient @ parameters / 2 - float(
            (log_probabilities * one_hot).sum()
        ), np.concatenate(gradients) + penalty_gradient

    penalties = np.append(
        _PRIOR_DISCOUNT_PENALTY, np.ones((features.shape[1] + 1) * prior.shape[1])
    )
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-5}
    solution = minimize(
        compute_loss_and_gradient, 0 * penalties, jac=True, method="L-BFGS-B", options=options
    ).x
    return softmax(compute_logits(solution, features, prior), axis=1)
