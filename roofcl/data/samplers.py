"""Samplers that select the chips of a training step's batch."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # it imports torch, which would delay the labelling page
    from roofcl.data.step import Step


def sample_shuffled_rows(rows: np.ndarray, count: int, step: "Step") -> np.ndarray:
    """Return the `count` rows for `step` from successive epochs, each a new shuffle of `rows`."""
    epochs, offsets = np.divmod(step.step_index * count + np.arange(count), len(rows))
    samples = [
        _get_permutation(step.seed, epoch, len(rows))[offsets[epochs == epoch]]
        for epoch in np.unique(epochs)
    ]
    return rows[np.concatenate(samples)]


def sample_balanced_rows(
    groups: list[np.ndarray], count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` rows, equally many (±1) from each of `groups`, oversampling small ones."""
    quotas = rng.permutation(np.bincount(np.arange(count) % len(groups), minlength=len(groups)))
    samples = [
        np.resize(rng.choice(group, min(quota, len(group)), replace=False), quota)
        for group, quota in zip(groups, quotas, strict=True)
    ]
    return rng.permutation(np.concatenate(samples))


def group_rows_by_class(targets: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each class in `targets`, ignoring the target -1."""
    return [np.flatnonzero(targets == target) for target in np.unique(targets[targets >= 0])]


def subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced elements of `rows`."""
    return rows[:: len(rows) // max_count + 1]


@lru_cache(maxsize=8)
def _get_permutation(seed: int, epoch: int, length: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, length]).permutation(length)
