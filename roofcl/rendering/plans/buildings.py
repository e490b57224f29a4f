"""Random buildings of common types, composed of roofed wings. Lengths are in metres."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from roofcl.rendering.plans.parts import (
    attach_wing,
    randomise_gambrel,
    randomise_skew,
    replace_roof_shape,
    sample_courtyard_roof,
    sample_cross_wing,
    sample_extension,
    sample_lean_to,
    sample_side_wing,
    sample_stepped_wing,
    sample_wall_offset,
    sample_wing,
)
from roofcl.rendering.plans.wings import HALL_SHAPES, ROUND_SHAPES, Roof, Wing
from roofcl.rendering.random import sample_log_uniform, sample_sign, sample_weighted
from roofcl.shapes import NO_ROOF

# The relative frequencies of the building types, by roof shape
_BUILDING_TYPE_WEIGHTS: dict[str, dict[str, float]] = {
    "flat": {"shed": 40, "house": 30, "terrace": 2, "row house": 3, "block": 4, "hall": 16}
    | {"roof terrace": 12, "annexed": 6, "apartments": 15, "campus": 7},
    "skillion": {"shed": 36, "shack": 30, "house": 34},
    "gabled": {"shed": 10, "house": 28, "villa": 22, "annexed": 17, "terrace": 9}
    | {"row house": 18, "block": 3, "hall": 4, "shack": 7, "tenement": 6},
    "hipped": {"shed": 4, "house": 26, "villa": 36, "annexed": 17, "terrace": 6, "block": 3}
    | {"shack": 4, "tenement": 16},
    "half-hipped": {"house": 66, "annexed": 18, "villa": 8, "terrace": 4, "tenement": 4},
    "pyramidal": {"house": 66, "shed": 12, "annexed": 16, "tenement": 6},
    "mansard": {"house": 45, "annexed": 15, "block": 7, "terrace": 8, "tenement": 25},
    NO_ROOF: {"house": 50, "villa": 28, "shed": 8, "hall": 8, "block": 4},
    **{shape: {"tower": 1} for shape in ROUND_SHAPES},
    **{shape: {"hall": 1} for shape in HALL_SHAPES},
}
_DORMER_PROBABILITIES = {
    "house": 0.4,
    "villa": 0.15,
    "annexed": 0.45,
    "terrace": 0.5,
    "row house": 0.65,
}
_DORMER_PROBABILITIES |= {
    "block": 0.5,
    "tenement": 0.6,
}  # the probability of dormers on a steep roof


@dataclass(frozen=True)
class Building:
    building_type: str
    roof: Roof  # the main roof, whose shape is the building's class
    annexes: list[Roof] = field(default_factory=list)
    unit_count: int = 1  # housing units side by side under the main roof
    has_dormers: bool = False
    unroofed_wings: list[Wing] = field(default_factory=list)  # wings that have only walls

    @property
    def main_wing(self) -> Wing:
        return self.roof[0]

    @property
    def wings(self) -> list[Wing]:
        return [wing for roof in [self.roof, *self.annexes, self.unroofed_wings] for wing in roof]

    @property
    def corners(self) -> np.ndarray:
        return np.concatenate([wing.corners for wing in self.wings])


def generate_building(shape: str, rng: Generator, building_type: str | None = None) -> Building:
    """Return a random building whose main roof has the OpenStreetMap roof shape `shape`.

    For NO_ROOF, only the plan is meaningful.
    """
    building_type = building_type or sample_weighted(_BUILDING_TYPE_WEIGHTS[shape], rng)
    building = _GENERATORS[building_type]("flat" if shape == NO_ROOF else shape, rng)
    is_steep = building.main_wing.slope > 0.4 or shape == "mansard"
    return replace(
        building,
        has_dormers=is_steep and rng.random() < _DORMER_PROBABILITIES.get(building_type, 0),
    )


def _generate_shed(shape: str, rng: Generator) -> Building:
    """Return a garden shed, a garage, or a row of garages."""
    width = sample_log_uniform(2, 6.5, rng)
    length = width * (rng.uniform(1, 2) if rng.random() < 0.8 else rng.uniform(2, 7))
    if shape in ("gabled", "skillion") and length < 1.6 * width and rng.random() < 0.25:
        length, width = width, length
    main = randomise_skew(sample_wing(shape, length, width, rng.uniform(2, 3), rng), 0.12, rng)
    main = replace(main, slope=min(main.slope, rng.uniform(0.3, 0.9)))
    has_annex = rng.random() < {"flat": 0.35, "pyramidal": 0}.get(shape, 0.2)
    annexes = (
        [[(sample_extension if rng.random() < 0.5 else sample_side_wing)(main, rng)]]
        if has_annex
        else []
    )
    return Building("shed", [randomise_gambrel(main, rng)], annexes)


def _generate_house(shape: str, rng: Generator) -> Building:
    width = rng.uniform(6, 13.5)
    aspect_ratio = rng.uniform(1, 1.6) if rng.random() < 0.7 else rng.uniform(1.6, 3.5)
    if shape == "gabled" and rng.random() < 0.2:
        aspect_ratio = rng.uniform(0.6, 1)
    main = sample_wing(shape, width * aspect_ratio, width, rng.uniform(3, 8), rng)
    roof = [main]
    annexes = [[sample_lean_to(main, rng)] for _ in range(rng.choice(3, p=[0.68, 0.25, 0.07]))]
    if shape not in ("pyramidal", "skillion") and aspect_ratio > 1 and rng.random() < 0.27:
        roof.append(sample_cross_wing(main, rng))
    elif shape in ("flat", "gabled", "skillion") and rng.random() < 0.22:
        annexes.append([sample_extension(main, rng)])
    return Building("house", roof if roof[1:] else [randomise_gambrel(main, rng)], annexes)


def _generate_villa(shape: str, rng: Generator) -> Building:
    """Return a house with an irregular plan, under one roof with hips or gables and valleys."""
    width = rng.uniform(6, 12)
    main = sample_wing(shape, width * rng.uniform(1.15, 2.3), width, rng.uniform(2.6, 6), rng)
    main = replace(main, slope=min(main.slope, rng.uniform(0.3, 0.9)), ridge_shift=0.0)
    roof = [replace(main, hip_steepness=1.0)]
    if shape == "gabled" and rng.random() < 0.35:
        return Building(
            "villa", sample_courtyard_roof(roof[0], width * rng.uniform(1.15, 2), 1, rng)
        )
    for _ in range(rng.integers(1, 5 if shape == "hipped" else 4)):
        wing = (sample_cross_wing if rng.random() < 0.7 else sample_stepped_wing)(roof[0], rng)
        if shape == "hipped" and wing.angle and wing.width < 0.6 * width and rng.random() < 0.25:
            wing = sample_cross_wing(replace(main, shape="gabled", width=0.8 * width), rng)
        elif shape == "gabled" and wing.width < 0.7 * width and rng.random() < 0.1:
            wing = replace(wing, shape="hipped")
        if rng.random() < 0.25:  # a garage or a single storey, below the main eaves
            wing = replace(wing, eaves=max(2.2, wing.eaves - rng.uniform(0.3, 2.8)))
        roof.append(wing)
    return Building("villa", roof, [[sample_lean_to(main, rng)] for _ in range(rng.poisson(0.45))])


def _generate_annexed_house(shape: str, rng: Generator) -> Building:
    """Return a house with annexes, whose total area may be about that of the main wing."""
    width = rng.uniform(6.5, 11)
    main = sample_wing(shape, width * rng.uniform(0.8, 2.4), width, rng.uniform(3, 6.5), rng)
    main = replace(main, slope=main.slope and max(main.slope, rng.uniform(0.3, 1.2)))
    roof = [main]
    if shape in ("gabled", "hipped") and main.length > width and rng.random() < 0.3:
        roof.append(sample_cross_wing(main, rng))
    annexes, rear_side = [], int(rng.integers(4))
    for area in rng.dirichlet([3] * rng.integers(1, 6)) * main.area * rng.uniform(0.3, 1.3):
        side = rear_side if rng.random() < 0.6 else int(rng.integers(4))
        is_small = area < (0.35 if shape == "flat" else 0.45) * main.area
        annex_shape = sample_weighted(
            {"flat": 7, "skillion": 1, "gabled": 2 * is_small, "hipped": is_small / 2}, rng
        )
        span = min(math.sqrt(area) * sample_log_uniform(0.45, 2, rng), 1.2 * main.length)
        annex = randomise_skew(Wing("flat", span, area / span, rng.uniform(2.3, 3)), 0.12, rng)
        annex = attach_wing(main, annex, side, sample_wall_offset(rng) * rng.uniform(1, 1.3))
        annexes.append(
            [annex if annex_shape == "flat" else replace_roof_shape(annex, annex_shape, rng)]
        )
    return Building(
        "annexed", roof, annexes, unit_count=1 + (main.length > 12 and rng.random() < 0.6)
    )


def _generate_terrace(shape: str, rng: Generator) -> Building:
    """Return several housing units with one footprint, many with a rear extension."""
    unit_count, unit_width = round(sample_log_uniform(2, 14, rng)), rng.uniform(4.5, 8)
    main = sample_wing(
        shape, unit_count * unit_width, rng.uniform(7, 11.5), rng.uniform(3.5, 8), rng
    )
    side, depth, extension_probability = sample_sign(rng), rng.uniform(2, 9), rng.uniform(-0.2, 1.1)
    annexes = []
    for unit_index in np.flatnonzero(rng.random(unit_count) < extension_probability).tolist():
        span, protrusion = unit_width * rng.uniform(0.4, 1), depth * rng.uniform(0.5, 1.5)
        along = (
            main.length * ((unit_index + 0.5) / unit_count - 0.5)
            + sample_sign(rng) * (unit_width - span) / 2
        )
        across = side * (main.width + protrusion - 0.3) / 2
        annexes.append([Wing("flat", span, protrusion, rng.uniform(2.5, 3.2), 0.0, along, across)])
    roof = [main]
    if shape in ("flat", "gabled") and rng.random() < 0.15:  # each unit is set back from the last
        setback, offsets = rng.uniform(-2.5, 2.5), np.arange(unit_count) - (unit_count - 1) / 2
        roof = [
            main.copy_at(unit_width * offset, setback * offset, length=unit_width + 0.1)
            for offset in offsets.tolist()
        ]
        return Building("house", roof)
    if shape != "flat" and rng.random() < 0.25:
        roof += [sample_cross_wing(main, rng) for _ in range(rng.integers(1, 3))]
    return Building("terrace", roof, annexes[:10], unit_count)


def _generate_row_house(shape: str, rng: Generator) -> Building:
    """Return one house of a continuous street front, often deeper than it is wide."""
    main = sample_wing(
        shape, sample_log_uniform(5, 13, rng), rng.uniform(8, 13), rng.uniform(5, 16), rng
    )
    main = replace(main, slope=main.slope and rng.uniform(0.55, 1.2))
    main = randomise_skew(main, 0.25, rng)
    annexes = [[sample_lean_to(main, rng)]] if rng.random() < 0.2 else []
    if rng.random() < 0.2:  # balconies or a lower storey, along the full rear wall
        rear_wing = Wing("flat", main.length, rng.uniform(1, 3.5), main.eaves - rng.uniform(0, 2.5))
        annexes.append([attach_wing(main, rear_wing, int(rng.integers(2)), 0)])
    if shape == "gabled" and rng.random() < 0.15:
        return Building("row house", [main, sample_cross_wing(main, rng)], annexes)
    return Building("row house", [main], annexes)


def _generate_apartments(shape: str, rng: Generator) -> Building:
    """Return a block of flats or offices, or the section served by one stairwell."""
    width = sample_log_uniform(8, 22, rng)
    main = Wing(
        shape, width * sample_log_uniform(1, 3.5, rng), width, sample_log_uniform(6, 30, rng)
    )
    main = randomise_skew(main, 0.15, rng)
    annexes = [[sample_side_wing(main, rng)] for _ in range(rng.poisson(0.4))]
    return Building("apartments", [main], annexes, unit_count=1 + rng.poisson(main.length / 25))


def _generate_tenement(shape: str, rng: Generator) -> Building:
    """Return an apartment block under a pitched roof, with short wings and several stairwells."""
    width = rng.uniform(10, 20)
    main = sample_wing(
        shape, width * sample_log_uniform(1.05, 4.5, rng), width, rng.uniform(8, 22), rng
    )
    roof = [replace(main, slope=min(main.slope, rng.uniform(0.35, 1)))]
    for _ in range(0 if shape == "pyramidal" else rng.poisson(0.9)):
        roof.append(
            (sample_cross_wing if rng.random() < 0.75 else sample_stepped_wing)(roof[0], rng)
        )
    annexes = [[sample_lean_to(main, rng)] for _ in range(rng.poisson(0.4))]
    return Building("tenement", roof, annexes, unit_count=1 + rng.poisson(main.length / 18))


def _generate_campus(shape: str, rng: Generator) -> Building:
    """Return a school, hospital or mall: flat wings of many heights, each attached to another."""
    width = sample_log_uniform(9, 70, rng)
    wings = [
        randomise_skew(
            Wing(shape, width * sample_log_uniform(1, 3, rng), width, rng.uniform(4, 20)), 0.3, rng
        )
    ]
    for _ in range(rng.integers(2, 8)):
        parent = wings[rng.integers(len(wings))]
        size = width * sample_log_uniform(0.4, 2, rng), width * sample_log_uniform(0.2, 1, rng)
        wing = randomise_skew(Wing(shape, *size, rng.uniform(3, 20)), 0.2, rng)
        wing = attach_wing(
            parent, wing, int(rng.integers(4)), sample_wall_offset(rng), -0.15 * size[1]
        )
        wings.append(replace(wing, angle=wing.angle + rng.normal(0, 0.3) * (rng.random() < 0.2)))
    return Building("campus", wings[:1], [[wing] for wing in wings[1:]])


def _generate_block(shape: str, rng: Generator) -> Building:
    """Return long wings that fully or partly enclose a courtyard, or follow a street's bend."""
    width = rng.uniform(8, 15)
    main = sample_wing(shape, width * rng.uniform(2.2, 6), width, rng.uniform(6, 18), rng)
    main = replace(main, ridge_shift=0.0, hip_steepness=1.0)
    roof = sample_courtyard_roof(main, width * rng.uniform(2, 4.5), int(rng.integers(1, 4)), rng)
    return Building("block", roof, [[sample_lean_to(main, rng)] for _ in range(rng.poisson(0.7))])


def _generate_hall(shape: str, rng: Generator) -> Building:
    """Return a shop, school, office or factory."""
    width = sample_log_uniform(8, 80 if shape == "flat" else 35, rng)
    main = sample_wing(shape, width * sample_log_uniform(1, 4, rng), width, rng.uniform(4, 16), rng)
    if shape in HALL_SHAPES:
        main = replace(main, slope=rng.uniform(0.25, 0.6))
        return Building(
            "hall", [main], [[sample_lean_to(main, rng)] for _ in range(rng.poisson(0.5))]
        )
    if shape == "gabled":
        main = replace(main, slope=rng.uniform(0.12, 0.5))
        bays = [main, main.copy_at(0, width)] if rng.random() < 0.15 else [main]
        return Building(
            "hall", bays, [[sample_lean_to(main, rng)] for _ in range(rng.poisson(0.5))]
        )
    main = replace(randomise_skew(main, 0.25, rng), is_oval=rng.random() < 0.05)
    parts = [sample_side_wing(main, rng) for _ in range(rng.poisson(1.4))]
    joined_count = rng.integers(len(parts) + 1)
    roof = [main, *(replace(part, eaves=main.eaves) for part in parts[:joined_count])]
    return Building("hall", roof, [[part] for part in parts[joined_count:]])


def _generate_roof_terrace(shape: str, rng: Generator) -> Building:
    """Return a concrete house whose flat roof is used as living space."""
    width = sample_log_uniform(3.5, 11, rng)
    main = Wing(shape, width * sample_log_uniform(1, 2.6, rng), width, rng.uniform(4, 13))
    main = randomise_skew(main, 0.25, rng)
    parts = [sample_side_wing(main, rng) for _ in range(rng.poisson(0.7))]
    parts = [replace(part, shape="skillion") if rng.random() < 0.3 else part for part in parts]
    return Building("roof terrace", [main], [[part] for part in parts])


def _generate_shack(shape: str, rng: Generator) -> Building:
    """Return a house with a tin roof and informal extensions."""
    width = sample_log_uniform(3, 10, rng)
    length = width * sample_log_uniform(0.6 if shape == "skillion" else 1, 2.8, rng)
    main = randomise_skew(sample_wing(shape, length, width, rng.uniform(2.3, 6), rng), 0.15, rng)
    main = replace(main, slope=min(main.slope, rng.uniform(0.2, 0.5)))
    parts = [sample_side_wing(main, rng) for _ in range(rng.poisson(0.35))]
    annexes = [[replace(part, shape="skillion")] for part in parts]
    if rng.random() < 0.18:
        size = main.length * rng.uniform(0.8, 1.1), main.width * rng.uniform(0.5, 1.3)
        unroofed_wing = attach_wing(
            main, Wing(NO_ROOF, *size, 0), int(rng.integers(2)), sample_wall_offset(rng)
        )
        return Building("shack", [main], annexes, unroofed_wings=[unroofed_wing])
    return Building("shack", [main], annexes)


def _generate_tower(shape: str, rng: Generator) -> Building:
    width = sample_log_uniform(4, 40, rng)
    size = width * rng.uniform(1, 1.2), width
    return Building("tower", [Wing(shape, *size, 6, rng.uniform(0.3, 1), is_oval=True)])


_GENERATORS: dict[str, Callable[[str, Generator], Building]] = {
    "shed": _generate_shed,
    "house": _generate_house,
    "villa": _generate_villa,
    "annexed": _generate_annexed_house,
    "terrace": _generate_terrace,
    "row house": _generate_row_house,
    "apartments": _generate_apartments,
    "tenement": _generate_tenement,
    "campus": _generate_campus,
    "block": _generate_block,
    "hall": _generate_hall,
    "roof terrace": _generate_roof_terrace,
    "shack": _generate_shack,
    "tower": _generate_tower,
}
