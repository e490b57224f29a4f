"""Random sampling functions that NumPy lacks, or that are slow in NumPy."""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

from numpy.random import Generator


def sample_weighted(weights: Mapping[str, float], rng: Generator) -> str:
    """Return a key of `weights`, with probability proportional to its value."""
    cumulative_weights = list(accumulate(weights.values()))
    return list(weights)[bisect(cumulative_weights, rng.random() * cumulative_weights[-1])]


def sample_log_uniform(low: float, high: float, rng: Generator) -> float:
    return low * (high / low) ** rng.random()


def sample_sign(rng: Generator) -> float:
    return 1.0 if rng.random() < 0.5 else -1.0
