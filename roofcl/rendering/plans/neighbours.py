"""Neighbouring buildings, which the model must not mistake for the target building."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.parts import attach_wing, sample_cross_wing, sample_wing
from roofcl.rendering.plans.wings import Roof, Wing
from roofcl.rendering.random import sample_weighted

# The probability of a close neighbour on each of the four sides
_NEIGHBOUR_PROBABILITIES = {
    "shack": 0.45,
    "roof terrace": 0.6,
    "shed": 0.25,
    "hall": 0.35,
    "annexed": 0.2,
}
_NEIGHBOUR_PROBABILITIES |= {"villa": 0.2, "tenement": 0.2}
# The probability of attached neighbours along the street
_ATTACHED_PROBABILITIES = {
    "row house": 1,
    "house": 0.12,
    "apartments": 0.35,
    "shed": 0.15,
}
_DEFAULT_NEIGHBOUR_PROBABILITY = 0.1
_SHAPE_WEIGHTS = {"flat": 4, "skillion": 2.5, "gabled": 3, "hipped": 0.5}


def sample_neighbours(building: Building, rng: Generator) -> list[Roof]:
    main, roofs = building.main_wing, []
    if rng.random() < _ATTACHED_PROBABILITIES.get(building.building_type, 0):
        roofs += [
            [_sample_attached_house(main, side, rng)] for side in (-1, 1) if rng.random() < 0.9
        ]
    if building.building_type == "row house" and main.slope and rng.random() < 0.3:
        roofs.append([sample_cross_wing(main, rng)])  # a rear wing with a separate footprint
    min_corner, max_corner = building.corners.min(axis=0), building.corners.max(axis=0)
    (length, width), (x, y) = (
        (max_corner - min_corner).tolist(),
        ((min_corner + max_corner) / 2).tolist(),
    )
    plot = Wing("flat", length, width, 0, 0, x, y)
    neighbour_probability = _NEIGHBOUR_PROBABILITIES.get(
        building.building_type, _DEFAULT_NEIGHBOUR_PROBABILITY
    ) * rng.uniform(0.3, 1.7)
    for side in np.flatnonzero(rng.random(4) < neighbour_probability).tolist():
        span = (length if side < 2 else width) * rng.uniform(0.4, 1.5)
        eaves = max(2.2, main.eaves + rng.normal(0.5, 2.5) * max(1, width / 15))
        wing = sample_wing(
            sample_weighted(_SHAPE_WEIGHTS, rng),
            span,
            max(width / 4, rng.uniform(3, 9)),
            eaves,
            rng,
        )
        gap = max(0.0, rng.uniform(-0.6, 1.2))
        roofs.append([attach_wing(plot, wing, side, rng.uniform(-1.5, 1.5), gap)])
    if (
        building.building_type == "shed" and rng.random() < 0.35
    ):  # a garage, against the wall of its house
        shape = "gabled" if rng.random() < 0.75 else "hipped"
        house = sample_wing(shape, rng.uniform(8, 13), rng.uniform(8, 13), rng.uniform(3, 6), rng)
        side, gap = int(rng.integers(4)), rng.uniform(-0.8, 0.3)
        roofs.append([attach_wing(plot, house, side, rng.uniform(-2, 2), gap)])
    if building.building_type in ("annexed", "block", "terrace"):
        roofs += [[_sample_yard_shed(plot, rng)] for _ in range(rng.poisson(1.2))]
    return roofs


def _sample_attached_house(main: Wing, side: int, rng: Generator) -> Wing:
    """Return the attached house on `side` (-1 or 1): a copy of `main`, or a different roof."""
    skew = main.skews[side > 0]
    neighbour = main.copy_at(
        side * main.length, 0, skews=(skew, skew), ridge_shift=main.ridge_shift
    )
    if main.shape in ("flat", "gabled") and rng.random() < 0.25:
        return replace(neighbour, eaves=main.eaves - 0.02)
    shape = "gabled" if rng.random() < (0.85 if main.slope else 0.35) else "flat"
    slope = max(main.slope, 0.4) * (shape == "gabled")
    eaves = max(2.5, main.eaves + rng.normal(0.3, 1.5))
    return replace(
        neighbour, shape=shape, slope=slope, eaves=eaves, y=neighbour.y + rng.normal(0, 0.5)
    )


def _sample_yard_shed(plot: Wing, rng: Generator) -> Wing:
    """Return a shed on `plot`, low enough to be hidden wherever the building overlaps it."""
    shed = sample_wing(
        sample_weighted(_SHAPE_WEIGHTS, rng), rng.uniform(3, 8), rng.uniform(2, 4), 1.2, rng
    )
    x, y = plot.to_world(*(rng.uniform(-0.5, 0.5, 2) * (plot.length, plot.width)).tolist())
    return replace(shed, x=x, y=y, slope=min(shed.slope, 0.3))
