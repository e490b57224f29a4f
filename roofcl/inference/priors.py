"""A scene's class priors, estimated from its unlabelled roofs (Saerens et al. 2002)."""

from collections.abc import Sequence

import numpy as np

from roofcl.inference.classifier import softmax
from roofcl.models.model_file import ModelInfo
from roofcl.shapes import SHAPES, UNKNOWN, get_global_priors

MIN_PRIOR = 0.005  # the lower bound on priors, so that no output is impossible
_ITERATION_COUNT = 50
_PSEUDO_COUNT = 20.0  # in roofs; shrinks a small scene's estimate towards the base priors
_MAX_RARE_PRIOR = 0.05  # a shape is rare if its global prior is lower
_CONFIDENCE_THRESHOLD = 0.99  # a probability under the base priors
_RUN_COUNT, _RUN_LENGTH = 48, 16  # of the sample; consecutive buildings share imagery blocks


def estimate_priors(
    logits: np.ndarray,
    outputs: Sequence[str],
    known: Sequence[float] = (),
    base_priors: Sequence[float] = (),
) -> np.ndarray:
    """Return the priors of `outputs` that best explain `logits`, by expectation maximisation.

    The estimate starts from `base_priors`, by default the global ones. The proportions among the
    first outputs are fixed to `known`.
    """
    base = np.array(base_priors or get_global_priors(outputs))
    base /= base.sum()
    # EM would inflate a rare shape by the common roofs that only resemble it.
    is_rare = np.array(
        [name in SHAPES and SHAPES[name].prior < _MAX_RARE_PRIOR for name in outputs]
    )
    confident_counts = (softmax(logits + np.log(base)) > _CONFIDENCE_THRESHOLD).sum(axis=0)
    max_counts = np.where(is_rare, np.maximum(confident_counts, base * len(logits)), np.inf)
    # Every scene has occluded roofs, and their confidence must stay low.
    min_priors = np.where(np.equal(outputs, UNKNOWN), get_global_priors([UNKNOWN]), MIN_PRIOR)
    priors = base
    for _ in range(_ITERATION_COUNT):
        counts = np.minimum(softmax(logits + np.log(priors)).sum(axis=0), max_counts)
        counts += _PSEUDO_COUNT * base
        priors = np.maximum(counts / counts.sum(), min_priors)
        priors[: len(known)] = priors[: len(known)].sum() * np.array(known)
    return priors / priors.sum()


def adapt_priors(info: ModelInfo, logits: np.ndarray) -> ModelInfo:
    """Return `info` with the priors of the scene whose sample gave `logits`.

    The existing priors are the base of the estimate if they came from labels, but not if they were
    estimated for another scene.
    """
    base_priors = info.output_priors if info.labelling.get("labels") else ()
    return info.with_priors(estimate_priors(logits, info.outputs, (), base_priors).tolist())


def select_prior_sample(count: int) -> np.ndarray:
    """Return the ascending indices, among `count` buildings, to estimate priors from."""
    starts = np.linspace(0, count, _RUN_COUNT, endpoint=False).astype(int)
    indices = np.unique(starts[:, None] + np.arange(_RUN_LENGTH))
    return indices[indices < count]
