"""The geometry of a wing: a convex plan with one roof. Lengths are in metres."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

RIGHT_ANGLE = math.pi / 2
ROUND_SHAPES = ("dome", "cone")
HALL_SHAPES = ("sawtooth", "barrel")
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(20) / 20)


@dataclass(frozen=True)
class Wing:
    """A rectangle, unless it is skewed or oval. Its ridge runs along its length."""

    shape: str
    length: float
    width: float
    eaves: float
    slope: float = 0.0
    x: float = 0.0
    y: float = 0.0
    angle: float = 0.0  # of the long axis, in radians from x towards y
    ridge_shift: float = 0.0  # from the centre line, as a fraction of half the width
    hip_steepness: float = 1.0  # relative to the long faces
    break_fraction: float = 0.5  # relative height of a half-hip's base or a mansard's break
    skews: tuple[float, float] = (0.0, 0.0)  # metres along per metre across, of each end wall
    is_oval: bool = False
    mitres: tuple[bool, bool] = (False, False)  # the ends at which a gabled roof turns a corner

    @property
    def area(self) -> float:
        return self.length * self.width

    @cached_property
    def corners(self) -> np.ndarray:
        """The corners (k, 2) of the wing's convex plan."""
        half_length, half_width = self.length / 2, self.width / 2
        if self.is_oval:
            points = list(
                zip(half_length * _UNIT_CIRCLE.real, half_width * _UNIT_CIRCLE.imag, strict=True)
            )
        else:
            start_offset, end_offset = (skew * half_width for skew in self.skews)
            points = [
                (-half_length - start_offset, -half_width),
                (half_length - end_offset, -half_width),
                (half_length + end_offset, half_width),
            ]
            points.append((start_offset - half_length, half_width))
        return np.array([self.to_world(*point) for point in points])

    def to_world(self, along: float, across: float) -> tuple[float, float]:
        """Return the plot coordinates of the wing's local point `along`, `across`."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def to_local(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates along and across the wing of the plot's points `x`, `y`."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        x, y = x - float(self.x), y - float(self.y)
        return x * cos + y * sin, y * cos - x * sin

    def copy_at(self, along: float, across: float, turn: float = 0.0, **changes: Any) -> "Wing":
        """Return a similar wing, offset and rotated in this wing's axes, with `changes` applied."""
        x, y = self.to_world(along, across)
        dimensions = self.length, self.width, self.eaves, self.slope
        base = Wing(
            self.shape,
            *dimensions,
            x,
            y,
            self.angle + turn,
            0.0,
            self.hip_steepness,
            self.break_fraction,
        )
        return replace(base, **changes)

    def get_rectangle(self, along: float, across: float, length: float, width: float) -> np.ndarray:
        """Return the corners (4, 2) of a rectangle aligned with the wing's axes."""
        signs = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))
        return np.array([self.to_world(along + u * length, across + v * width) for u, v in signs])

    def compute_rise(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the roof's height above its eaves at `x`, `y`: the minimum over its planes."""
        along, across = self.to_local(x, y)
        half_width = self.width / 2
        if self.shape in ("flat", "skillion"):
            return self.slope * (half_width + across)
        side_distance = np.minimum(
            (half_width - across) / (1 - self.ridge_shift),
            (half_width + across) / (1 + self.ridge_shift),
        )
        if self.shape in ("gabled", "gambrel"):
            for sign in compress((1, -1), self.mitres):
                side_distance = np.minimum(side_distance, self.length / 2 + sign * along)
            if self.shape == "gambrel":
                side_distance = np.minimum(
                    2 * side_distance, 0.6 * side_distance + self.break_fraction * half_width
                )
            return self.slope * side_distance
        end_distance = self.length / 2 - abs(along)
        match self.shape:
            case "hipped":
                run = np.minimum(side_distance, end_distance * self.hip_steepness)
            case "half-hipped":
                run = np.minimum(
                    side_distance,
                    end_distance * self.hip_steepness + self.break_fraction * half_width,
                )
            case "pyramidal":
                run = np.minimum(side_distance, end_distance * self.width / self.length)
            case "sawtooth":
                tooth_length = self.length / max(3, round(self.length * self.break_fraction / 3))
                position = (along + self.length / 2) % tooth_length
                run = np.minimum(position, 4 * (tooth_length - position))
            case "barrel":
                run = half_width * (1 - (across / half_width) ** 2)
            case "mansard":
                edge_distance = np.minimum(side_distance, end_distance * self.hip_steepness)
                run = np.minimum(
                    6 * edge_distance, edge_distance + 2.2 * self.break_fraction * half_width
                )
            case _:
                radius = np.hypot(across / half_width, 1 - 2 * end_distance / self.length)
                run = half_width * (1 - radius ** (2 if self.shape == "dome" else 1))
        return self.slope * run


Roof = list[Wing]  # wings that meet in hips and valleys, under one covering
