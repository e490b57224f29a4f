"""Estimate class fractions from a map's counts, corrected by the validation confusion matrix."""

from collections.abc import Mapping

import numpy as np

from roofcl.audit.estimators import Sample
from roofcl.results import Estimate, Evaluation


def estimate_class_fractions(
    evaluation: Evaluation, predicted_counts: Mapping[str, int]
) -> dict[str, Estimate]:
    """Return each class's estimated fraction, given its `predicted_counts` on the map.

    The validation labels are treated as a random sample, post-stratified by predicted class. A
    class that was never predicted in validation keeps its count from the map.
    """
    names = np.array([score.name for score in evaluation.classes], object)
    sizes = np.array([predicted_counts.get(name, 0) for name in names])
    confusion = np.array(evaluation.confusion) * (sizes > 0)
    reference, predicted = np.divmod(
        np.repeat(np.arange(confusion.size), confusion.ravel()), len(names)
    )
    is_sampled = confusion.any(axis=0)
    sample = Sample(
        sizes.clip(1), predicted, names[predicted], names[reference], np.ones(len(reference))
    )
    unsampled_totals = {
        name: [size, size]
        for name, size in zip(names[~is_sampled], sizes[~is_sampled], strict=True)
    }
    return {
        estimates.name: estimates.share
        for estimates in sample.estimate_per_class(names.tolist(), unsampled_totals)
        if estimates.share
    }
