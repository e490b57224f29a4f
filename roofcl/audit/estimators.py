"""Estimate accuracy and class fractions from a stratified random sample.

These are the estimators of Olofsson et al. (2014), written as ratios of two totals (Stehman 2014).
In that form they also hold when the strata are not the map's classes, as after retraining.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from roofcl.data.audits import MIN_STRATUM_SAMPLE_SIZE, ClassTotals
from roofcl.results import ClassEstimates, Estimate

_Z = 1.96


@dataclass(frozen=True)
class Sample:
    """A stratified sample. Each array except `stratum_sizes` has one row per sampled roof."""

    stratum_sizes: np.ndarray  # population size of each stratum
    strata: np.ndarray
    predicted: np.ndarray  # class names
    reference: np.ndarray  # class names from the checks; "" for unclear
    areas: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.strata, minlength=len(self.stratum_sizes))

    @property
    def weights(self) -> np.ndarray:
        """The sampling weight of each roof: how many roofs of the population it represents."""
        return self.stratum_sizes[self.strata] / self.counts[self.strata]

    @property
    def covers_all_strata(self) -> bool:
        return bool((self.counts >= np.minimum(self.stratum_sizes, MIN_STRATUM_SAMPLE_SIZE)).all())

    def accuracy(self) -> Estimate | None:
        return self.estimate_proportion(self.predicted == self.reference, self.reference != "")

    def estimate_per_class(
        self, classes: Sequence[str], annotated_totals: ClassTotals
    ) -> list[ClassEstimates]:
        """Return estimates per class. Fractions include the unsampled `annotated_totals`."""
        is_clear = self.reference != ""
        annotated_sum = np.reshape(list(annotated_totals.values()), (-1, 2)).sum(axis=0)
        estimates = []
        for name in classes:
            is_predicted, is_reference = self.predicted == name, self.reference == name
            count, area = annotated_totals.get(name, (0, 0))
            estimates.append(
                ClassEstimates(
                    name,
                    audited=int(is_reference.sum()),
                    precision=self.estimate_proportion(is_reference, is_predicted & is_clear),
                    recall=self.estimate_proportion(is_predicted, is_reference),
                    share=_include_annotated(
                        *self._estimate_ratio(is_reference, is_clear), count, annotated_sum[0]
                    ),
                    area_share=_include_annotated(
                        *self._estimate_ratio(is_reference, is_clear * self.areas),
                        area,
                        annotated_sum[1],
                    ),
                )
            )
        return estimates

    def estimate_proportion(self, condition: np.ndarray, mask: np.ndarray) -> Estimate | None:
        return self._estimate_ratio(condition, mask)[0]

    def more_to_halve(self) -> int:
        """Return the number of additional roofs that would halve the standard error.

        The variance is proportional to 1/n - 1/N, and must fall to a quarter.
        """
        sample_size, population_size = len(self.strata), self.stratum_sizes.sum()
        return round(4 / (1 / sample_size + 3 / population_size)) - sample_size

    def _estimate_ratio(
        self, condition: np.ndarray, amounts: np.ndarray
    ) -> tuple[Estimate | None, float]:
        """Estimate the fraction of `amounts` where `condition` is true, and their total."""
        weighted = self.weights * amounts
        if not (total := float(weighted.sum())):
            return None, 0
        value = float(weighted[condition].sum() / total)
        counts, residuals = self.counts, (condition - value) * weighted / total
        means = np.bincount(self.strata, residuals, len(counts)) / counts.clip(1)
        unsampled_fraction = (1 - counts / self.stratum_sizes).clip(0)[
            self.strata
        ]  # finite population correction
        bessel = (counts / (counts - 1).clip(1))[self.strata]
        variance = float(
            (unsampled_fraction * bessel * (residuals - means[self.strata]) ** 2).sum()
        )
        # Inverse of the effective sample size. With zero variance it comes from the weights (Kish).
        # For areas Kish's value is blended in too, because the large roofs may agree by chance.
        kish_inverse_size = float(unsampled_fraction @ (weighted / total) ** 2)
        inverse_size = variance / (value * (1 - value)) if variance > 1e-15 else kish_inverse_size
        if amounts.dtype != bool:
            inverse_size = max(inverse_size, (inverse_size + 2 * kish_inverse_size) / 3)
        return Estimate(value, *_compute_wilson_interval(value, inverse_size), variance**0.5), total


def _compute_wilson_interval(value: float, inverse_size: float) -> tuple[float, float]:
    """Return the Wilson interval. The Wald interval is too narrow near 0 and 1."""
    shrinkage = _Z**2 * inverse_size
    centre = (value + shrinkage / 2) / (1 + shrinkage)
    half_width = (shrinkage * max(0, value * (1 - value)) + shrinkage**2 / 4) ** 0.5 / (
        1 + shrinkage
    )
    return max(0, min(value, centre - half_width)), min(1, max(value, centre + half_width))


def _include_annotated(
    fraction: Estimate | None, total: float, annotated_amount: float, annotated_total: float
) -> Estimate | None:
    """Convert `fraction` to one of the sampled population plus the annotated buildings."""
    if fraction is None:
        return None
    scale, offset = total / (total + annotated_total), annotated_amount / (total + annotated_total)
    value, low, high = (
        float(scale * x + offset) for x in (fraction.value, fraction.low, fraction.high)
    )
    return Estimate(value, low, high, float(scale * fraction.standard_error))
