"""Estimate the alignment of footprints with imagery from a bounded sample of sites."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from tiles import ground
from tiles.alignment.edge_correlation import MAX_OUTLINE_LENGTH
from tiles.alignment.field import DisplacementField
from tiles.alignment.sample import MapFunction, SiteSample
from tiles.alignment.shift_estimates import ShiftEstimates
from tiles.alignment.sites import SITE_SIZE
from tiles.cells import TilingPlan, plan_cells
from tiles.framing import ChipSpec
from tiles.imagery.mosaic import Mosaic
from tiles.outlines import Outlines

_BUILDINGS_PER_SITE = 400  # in the initial sample
_INITIAL_SITE_COUNT_RANGE = 16, 256  # minimum and maximum
_SECOND_SAMPLE_FACTOR = 4  # multiplies the site count for the second sample
_MIN_SECOND_SAMPLE_SITES = 128
_ITERATIONS = 3
_DUPLICATE_GRID_SIZE = 2.0  # grid spacing in metres for deduplicating buildings
_MIN_BOX_FILL, _MIN_BOX_FRACTION = 0.9, 0.8

# Fractions of the sites.
_MIN_CONFIDENT_FRACTION, _MIN_RELIABLE_FRACTION, _MIN_PLAUSIBLE_FRACTION = 0.2, 0.08, 0.25
_MIN_CONFIDENT_FRACTION_FOR_BOXES = 0.6
_MIN_SITES = 3  # required to reject the input, or to shift without confident sites
_BLANK_SCORE = 1.0  # noise alone scores 3
_MIN_LOCAL_SCORE = 3.5  # in a local search, noise scores 2
# Fractions of individual buildings. Random shifts give 1/2 and 1/4 of these, respectively.
_NEARBY_METRES, _MIN_NEARBY_FRACTION = 6.0, 0.3
_DISTINCT_MARGIN, _MIN_DISTINCT_FRACTION = 1.0, 0.35


class AlignmentStatus(Enum):
    fits = auto()  # with or without a shift
    unsure = auto()
    fits_nowhere = auto()
    blank = auto()


@dataclass(frozen=True)
class Alignment:
    """The estimated alignment. The default instance applies no shift."""

    status: AlignmentStatus = AlignmentStatus.unsure
    field: DisplacementField | None = None
    is_precise: bool = False  # outlines are accurate enough for per-building refinement

    @property
    def tolerance(self) -> float:
        """The shift in metres that roof overhang and digitising error can explain."""
        return 0.5 if self.is_precise else 1.0

    def build_plan(self, outlines: Outlines, mosaic: Mosaic, spec: ChipSpec) -> TilingPlan:
        return plan_cells(
            outlines, mosaic, spec, self.compute_shifts(outlines), refine=self.is_precise
        )

    def compute_shifts(self, outlines: Outlines) -> np.ndarray:
        """Return shifts (n, 2) in metres east and north, tapered to 0 below twice `tolerance`."""
        shifts = np.zeros((len(outlines), 2))
        if self.field:
            has_position = np.isfinite(outlines.lonlat).all(axis=1)
            shifts[has_position] = self.field.interpolate(
                ground.to_geocentric(outlines.lonlat[has_position])
            )
        lengths = np.linalg.norm(shifts, axis=1, keepdims=True)
        return (shifts * (lengths / self.tolerance - 1).clip(0, 1)).round(2) + 0.0  # never -0.0


def estimate_alignment(plan: TilingPlan, map_function: MapFunction) -> Alignment:
    """Estimate the alignment from a small sample, enlarged unless the footprints already fit."""
    outlines = _select_usable_outlines(plan)
    max_site_count = len(outlines) // SITE_SIZE
    if not max_site_count:
        return Alignment()
    are_boxes = _are_bounding_boxes(outlines)
    site_count = int(np.clip(len(outlines) // _BUILDINGS_PER_SITE, *_INITIAL_SITE_COUNT_RANGE))
    sample = SiteSample.measure(
        outlines, plan.mosaic, min(site_count, max_site_count), map_function
    )
    estimates = sample.estimate_site_shifts()
    alignment = _align_from_sites(estimates, are_boxes)
    if alignment and not _is_misaligned(alignment, estimates):
        return replace(alignment, field=None)
    if site_count < max_site_count:
        site_count = min(
            max(site_count * _SECOND_SAMPLE_FACTOR, _MIN_SECOND_SAMPLE_SITES), max_site_count
        )
        sample = SiteSample.measure(outlines, plan.mosaic, site_count, map_function)
    for _ in range(_ITERATIONS):
        estimates = sample.estimate_site_shifts(alignment.field if alignment else None)
        if not (alignment := _align_from_sites(estimates, are_boxes)):
            return _align_without_field(estimates, sample.estimate_building_shifts(), are_boxes)
    assert alignment and alignment.field
    return replace(alignment, field=_refine_field(alignment.field, sample))


def _select_usable_outlines(plan: TilingPlan) -> Outlines:
    """Select the footprints used to estimate the shift.

    They are inside the imagery, at most 120 m long, and deduplicated on a 2 m grid.
    """
    rows = np.concatenate(plan.rows)
    rows = rows[plan.outlines.extents[rows].max(axis=1) <= MAX_OUTLINE_LENGTH]
    grid_keys = ground.to_geocentric(plan.outlines.lonlat[rows]) // _DUPLICATE_GRID_SIZE
    order = np.lexsort(grid_keys.T)
    return plan.outlines[rows[order[np.diff(grid_keys[order], axis=0, prepend=np.nan).any(axis=1)]]]


def _are_bounding_boxes(outlines: Outlines) -> bool:
    """Return True if most `outlines` are axis-aligned rectangles.

    These may be only bounding boxes of the buildings, so only a precise fit is conclusive.
    """
    return bool(
        np.mean(outlines.areas >= _MIN_BOX_FILL * outlines.extents.prod(axis=1))
        >= _MIN_BOX_FRACTION
    )


def _align_from_sites(estimates: ShiftEstimates, are_boxes: bool) -> Alignment | None:
    """Return the alignment fitted to `estimates`, or None if too few sites are reliable."""
    if not len(estimates):
        return None
    is_precise = bool(
        estimates.is_confident.mean()
        >= (_MIN_CONFIDENT_FRACTION_FOR_BOXES if are_boxes else _MIN_CONFIDENT_FRACTION)
    )
    has_reliable_sites = estimates.is_reliable.sum() >= max(
        _MIN_SITES, _MIN_RELIABLE_FRACTION * len(estimates)
    )
    if is_precise or (has_reliable_sites and not are_boxes):
        return Alignment(AlignmentStatus.fits, estimates.fit_field(), is_precise)
    return None


def _is_misaligned(alignment: Alignment, estimates: ShiftEstimates) -> bool:
    """Return True if the field, or a confident site that it smooths out, requires a shift."""
    assert alignment.field
    field_lengths, site_lengths = (
        np.hypot(*part.T)
        for part in (alignment.field.shifts, estimates.shifts[estimates.is_confident])
    )
    return bool(
        (field_lengths > 2 * alignment.tolerance).any()
        or (site_lengths > 3 * alignment.tolerance).any()
    )


def _refine_field(field: DisplacementField, sample: SiteSample) -> DisplacementField:
    for _ in range(_ITERATIONS):
        estimates = sample.estimate_local_shifts(field)
        if (inliers := estimates.scores >= _MIN_LOCAL_SCORE).any():
            field = DisplacementField.fit(estimates.positions[inliers], estimates.shifts[inliers])
    return field


def _align_without_field(
    site_estimates: ShiftEstimates, building_estimates: ShiftEstimates, are_boxes: bool
) -> Alignment:
    """Return the alignment when neighbouring buildings agree on no shift.

    Each footprint may still lie near its roof, with an independent offset.
    """
    if len(site_estimates) < _MIN_SITES:
        return Alignment()
    if np.median(site_estimates.scores) < _BLANK_SCORE:
        return Alignment(AlignmentStatus.blank)
    are_nearby = (
        np.mean(np.hypot(*building_estimates.shifts.T) < _NEARBY_METRES) >= _MIN_NEARBY_FRACTION
    )
    if (
        are_nearby
        and np.mean(building_estimates.margins >= _DISTINCT_MARGIN) >= _MIN_DISTINCT_FRACTION
    ):
        return Alignment(AlignmentStatus.fits, is_precise=True)
    if are_boxes or are_nearby or site_estimates.is_plausible.mean() >= _MIN_PLAUSIBLE_FRACTION:
        return Alignment()
    return Alignment(AlignmentStatus.fits_nowhere)
