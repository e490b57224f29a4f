"""Per-pixel slope directions, in ground coordinates and consistent with the roof's class.

Angles are in radians, anticlockwise from true east.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from roofcl.planes.edges import estimate_edge_angles
from roofcl.shapes import NO_ROOF
from tiles.batch import ChipBatch

_RIDGED_SHAPES = ("gabled", "hipped", "half-hipped", "mansard")
_PITCHED_SHAPES = (*_RIDGED_SHAPES, "pyramidal", "skillion")
_RIDGELESS_SHAPES = ("pyramidal", "skillion", NO_ROOF)
_MIN_PITCHED_FRACTION = (
    0.3  # the minimum fraction of a roof that a pitched class implies is pitched
)
_MIN_SKILLION_FRACTION = 0.6
_PITCHED_FLAT_THRESHOLD = 0.7  # probability; higher than 0.5 because textureless planes look flat
_MIN_OPPOSING_FRACTION = (
    0.2  # fraction in two opposite planes, for a ridge that the class does not imply
)
_MIN_DOMINANCE_RATIO = 1.15  # relative to the perpendicular pair of planes
_UPSAMPLE_FACTOR = 2


@dataclass(frozen=True)
class Slopes:
    chips: ChipBatch
    # (n, 10, h, w): no roof, flat, and eight downhill directions, clockwise from the chip's right
    probabilities: np.ndarray
    shapes: np.ndarray  # each roof's class, if that is a shape; else ""
    is_rectified: bool
    panels: np.ndarray | None  # (n, h, w): the fraction under solar panels, if detected

    @cached_property
    def footprint_mask(self) -> np.ndarray:
        """The footprint masks (n, h, w), on the slope grid."""
        return self.chips.resize_nearest(self.probabilities.shape[-1]).footprint_masks

    @cached_property
    def flat_mask(self) -> np.ndarray:
        """The flat pixels (n, h, w): all of a flat roof, and at most part of a pitched one."""
        thresholds = np.where(
            np.isin(self.shapes, _PITCHED_SHAPES), _PITCHED_FLAT_THRESHOLD, 0.5
        ).astype(np.float32)
        margins = self.probabilities[:, 1] - thresholds[:, None, None] * (
            1 - self.probabilities[:, 0]
        )
        is_flat = blur_maps(margins, margins.shape[-1] // 16 * 2 + 1) > 0
        fractions = self._compute_fractions(is_flat)
        is_flat[self.shapes == "flat"] = True
        is_flat[np.isin(self.shapes, _PITCHED_SHAPES) & (fractions > 1 - _MIN_PITCHED_FRACTION)] = (
            False
        )
        is_flat[(self.shapes == "skillion") & (fractions > 1 - _MIN_SKILLION_FRACTION)] = False
        return is_flat

    @cached_property
    def pitched_mask(self) -> np.ndarray:
        return self.footprint_mask & ~self.flat_mask

    @property
    def has_hips(self) -> np.ndarray:
        return np.isin(self.shapes, ("hipped", "pyramidal", "mansard"))

    @cached_property
    def direction_angles(self) -> np.ndarray:
        """The ground angle (n, 8) of each direction. Chips are stretched, so the spacing varies."""
        steps = np.arange(8) * np.pi / 4
        east, north = (
            np.linalg.inv(self.chips.frames[:, :, :2]).mT @ [np.cos(steps), np.sin(steps)]
        ).swapaxes(0, 1)
        return np.arctan2(north, east)

    @cached_property
    def direction_fractions(self) -> np.ndarray:
        """The fraction (n, 8) of each roof that slopes in each direction."""
        count, pitched = len(self.chips), self.pitched_mask.astype(np.float32)
        mass = (self.probabilities[:, 2:].reshape(count, 8, -1) @ pitched.reshape(count, -1, 1))[
            ..., 0
        ]
        return (
            mass
            / (mass.sum(axis=1, keepdims=True) + 1e-9)
            * (1 - self._compute_fractions(self.flat_mask))[:, None]
        )

    @cached_property
    def axis_angles(self) -> np.ndarray:
        """The slope angle (n,) of each main roof, modulo pi, aligned with the roof's edges."""
        is_near_peak = (
            np.cos((np.arange(4) - self._ridge_evidence.argmax(axis=1)[:, None]) * np.pi / 2) > -0.5
        )
        doubled = np.exp(2j * self.direction_angles[:, :4])
        coarse_angles = np.angle((self._ridge_evidence * is_near_peak * doubled).sum(axis=1)) / 2
        edge_directions, pitched_indices = (
            np.zeros(len(coarse_angles)),
            np.flatnonzero(self.direction_fractions.any(axis=1)),
        )
        if len(pitched_indices):
            edge_directions[pitched_indices] = estimate_edge_angles(
                self.chips.take(pitched_indices), self.is_rectified
            )
        return coarse_angles + wrap_angles(edge_directions - coarse_angles, np.pi / 4)

    def compute_flat_fractions(self) -> np.ndarray:
        return np.where(
            self.shapes == NO_ROOF, np.nan, self._compute_fractions(self.flat_mask).round(2)
        )

    def compute_ridge_azimuths(self) -> np.ndarray:
        """Return each main ridge's azimuth, from 0 to 180; NaN if it is absent or uncertain."""
        best, rows = self._ridge_evidence.argmax(axis=1), np.arange(len(self.chips))
        smaller_fractions = np.minimum(
            self.direction_fractions[rows, best], self.direction_fractions[rows, best + 4]
        )
        is_main = (
            self._ridge_evidence[rows, best]
            > _MIN_DOMINANCE_RATIO * self._ridge_evidence[rows, (best + 2) % 4]
        )
        is_detected = (
            (2 * smaller_fractions > _MIN_OPPOSING_FRACTION)
            & is_main
            & ~np.isin(self.shapes, _RIDGELESS_SHAPES)
        )
        ridges = to_azimuths(self.axis_angles + np.pi / 2) % 180
        return np.where(is_detected | np.isin(self.shapes, _RIDGED_SHAPES), ridges.round(1), np.nan)

    @cached_property
    def _ridge_evidence(self) -> np.ndarray:
        """The ridge evidence (n, 4): the geometric mean of the fractions in opposite directions."""
        return np.sqrt(
            (self.direction_fractions[:, :4] + 0.01) * (self.direction_fractions[:, 4:] + 0.01)
        )

    def _compute_fractions(self, mask: np.ndarray) -> np.ndarray:
        pixel_counts = np.count_nonzero(self.footprint_mask, axis=(1, 2))
        return np.count_nonzero(mask & self.footprint_mask, axis=(1, 2)) / pixel_counts.clip(1)


@dataclass(frozen=True)
class FineSlopes(Slopes):
    """Slopes upsampled for tracing creases, under footprints that may have been shifted."""

    coarse: Slopes
    shifts: np.ndarray  # (n, 2), in metres east and north

    @classmethod
    def from_coarse(cls, slopes: Slopes, shifts: np.ndarray) -> "FineSlopes":
        grid_size = slopes.probabilities.shape[-1]
        identity = np.eye(grid_size, dtype=np.float32)
        cubic = cv2.resize(
            identity, (grid_size, _UPSAMPLE_FACTOR * grid_size), interpolation=cv2.INTER_CUBIC
        )
        maps = (cubic @ slopes.probabilities @ cubic.T).clip(0, 1)
        panels = (
            None
            if slopes.panels is None
            else slopes.panels.repeat(_UPSAMPLE_FACTOR, 1).repeat(_UPSAMPLE_FACTOR, 2)
        )
        return cls(slopes.chips, maps, slopes.shapes, slopes.is_rectified, panels, slopes, shifts)

    @cached_property
    def footprint_mask(self) -> np.ndarray:
        grid_size, chip_size = self.probabilities.shape[-1], self.chips.pixels.shape[1]
        offsets = np.linalg.solve(self.chips.frames[:, :, :2], self.shifts[..., None])
        coordinates = chip_size * ((np.arange(grid_size) + 0.5) / grid_size - offsets)
        x, y = coordinates.astype(int).clip(0, chip_size - 1).swapaxes(0, 1)
        return self.chips.footprint_masks[
            np.arange(len(x))[:, None, None], y[..., None], x[:, None]
        ]

    @cached_property
    def axis_angles(self) -> np.ndarray:
        return self.coarse.axis_angles


def blur_maps(maps: np.ndarray, kernel_size: int) -> np.ndarray:
    """Apply a Gaussian blur to square `maps` (..., h, w), all at once by matrix products."""
    kernel = cv2.GaussianBlur(np.eye(maps.shape[-1], dtype=np.float32), (1, kernel_size), 0)
    return kernel @ maps @ kernel.T


def wrap_angles(angles: np.ndarray, period: float) -> np.ndarray:
    """Return `angles` wrapped to within half a `period` of zero."""
    return (angles + period / 2) % period - period / 2


def to_azimuths(angles: np.ndarray) -> np.ndarray:
    """Return `angles` as azimuths, in degrees clockwise from true north."""
    return (90 - np.degrees(angles)).round(1) % 360
