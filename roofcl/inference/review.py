"""The order in which a person should review the buildings."""

import numpy as np

_DIVERSE_COUNT = 300  # the number of leading rows that are selected for diversity
_CANDIDATE_COUNT = 3000  # the number of highest-priority rows that they are selected from


def compute_review_order(
    probabilities: np.ndarray, embeddings: np.ndarray, labels: np.ndarray, checked: np.ndarray
) -> np.ndarray:
    """Return row indices by descending review priority. `labels` has class indices, or -1.

    Uncertain roofs that may be of a rare class come first, along with labels that the model
    contradicts. `checked` buildings come last.
    """
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    class_priors = probabilities.mean(axis=0) + 1e-3
    rarity = probabilities @ (class_priors.max() / class_priors) ** 0.25
    priority = (1 - first + second) * rarity / rarity.max()
    labelled_rows = np.flatnonzero(labels >= 0)
    priority[labelled_rows] = (
        first[labelled_rows] - probabilities[labelled_rows, labels[labelled_rows]]
    )
    priority[checked] = -1

    order = np.argsort(-priority, kind="stable")
    candidates = order[:_CANDIDATE_COUNT][priority[order[:_CANDIDATE_COUNT]] > 0]
    diverse_rows = candidates[
        _select_diverse_indices(
            priority[candidates], embeddings[candidates] - embeddings.mean(axis=0)
        )
    ]
    return np.concatenate([diverse_rows, order[~np.isin(order, diverse_rows)]])


def _select_diverse_indices(priority: np.ndarray, embeddings: np.ndarray) -> list[int]:
    """Select indices greedily; each selection lowers the priority of similar `embeddings`."""
    embeddings = embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-9)
    novelty, selected = np.ones(len(priority)), list[int]()
    for _ in range(min(_DIVERSE_COUNT, len(priority))):
        selected.append(int((priority * novelty).argmax()))
        novelty = np.minimum(novelty, (1 - embeddings @ embeddings[selected[-1]]).clip(0) ** 0.5)
        novelty[selected[-1]] = -1
    return selected
