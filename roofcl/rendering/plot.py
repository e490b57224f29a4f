"""Rendering of one building and its neighbours on a plot."""

import cv2
import numpy as np

from roofcl.rendering.coverings import Covering, sample_covering
from roofcl.rendering.fittings import add_fittings
from roofcl.rendering.landscape import cast_shadow, draw_ground
from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.wings import Roof
from roofcl.rendering.roofing import render_roof
from roofcl.rendering.roofless import add_bare_walls
from roofcl.rendering.solar import add_glazing, add_solar_panels
from roofcl.rendering.surface import GROUND, Surface
from roofcl.rendering.trees import add_trees

NO_SLOPE, FLAT_SLOPE = 0, 1  # slope codes: no roof, and flat roof
BEARING_COUNT = 240  # the remaining codes: downhill directions, in steps from x towards y
# The mean number of shadows cast by objects outside the plot, by building type
_MEAN_SHADOW_COUNTS = {"shed": 0.6, "shack": 0.4, "roof terrace": 0.4, "hall": 0.35}
_DEFAULT_MEAN_SHADOW_COUNT = 0.12
_COLOUR_NOISE_STRENGTHS = {
    "roof terrace": 0.11,
    "row house": 0.08,
    "villa": 0.03,
}  # mean strength of colour noise
_RURAL_PROBABILITIES = {
    "shack": 0.6,
    "shed": 0.25,
    "villa": 0.25,
}  # the probability of undeveloped ground
_SOLAR_PROBABILITIES = {"shed": 0.07, "shack": 0.03, "tower": 0.0, "roof terrace": 0.08}
_DEFAULT_SOLAR_PROBABILITY = 0.2


def render_building(
    building: Building, covering: Covering, neighbours: list[Roof], surface: Surface
) -> np.ndarray:
    """Render `building` and `neighbours` onto the empty `surface`.

    Return the slope codes (h, w), which ignore fittings and trees.
    """
    rng, main = surface.rng, building.main_wing
    draw_ground(
        surface, built_up=rng.random() > _RURAL_PROBABILITIES.get(building.building_type, 0.1)
    )
    if building.unroofed_wings:
        add_bare_walls(surface, building.unroofed_wings)
    render_roof(surface, building.roof, covering)
    annex_reuse_probability = 0.75 if main.slope else 0.55
    for roofs, reuse_probability in (
        (building.annexes, annex_reuse_probability),
        (neighbours, 0.35),
    ):
        for roof in roofs:
            reuses_covering = roof[0].shape == main.shape and rng.random() < reuse_probability
            roof_covering = (
                covering
                if reuses_covering
                else sample_covering(roof[0].shape, building.building_type, rng)
            )
            render_roof(surface, roof, roof_covering)
    slope_codes = _encode_slopes(surface)
    for annex, *_ in building.annexes:
        if annex.shape in ("flat", "skillion") and annex.area < 40 and rng.random() < 0.1:
            add_glazing(surface, annex)
    add_fittings(surface, building, covering)
    _add_colour_noise(
        surface, covering.wear * _COLOUR_NOISE_STRENGTHS.get(building.building_type, 0.05)
    )
    if rng.random() < _SOLAR_PROBABILITIES.get(building.building_type, _DEFAULT_SOLAR_PROBABILITY):
        add_solar_panels(surface, building.wings)
    for roof in neighbours:
        if rng.random() < _DEFAULT_SOLAR_PROBABILITY / 2:
            add_solar_panels(surface, roof)
    add_trees(surface, building.corners, main.eaves)
    for _ in range(
        rng.poisson(_MEAN_SHADOW_COUNTS.get(building.building_type, _DEFAULT_MEAN_SHADOW_COUNT))
    ):
        cast_shadow(surface)
    if rng.random() < 0.12 * _MEAN_SHADOW_COUNTS.get(
        building.building_type, _DEFAULT_MEAN_SHADOW_COUNT
    ):
        surface.shadow[:] = 1
    return slope_codes


def _add_colour_noise(surface: Surface, mean_strength: float) -> None:
    """Multiply the surface's colour by brightness and hue noise, as no real roof is uniform."""
    rng = surface.rng
    strength, noise_scale = mean_strength * min(2, rng.exponential()), rng.uniform(0.4, 1.6)
    noises = cv2.merge([surface.sample_noise(noise_scale), surface.sample_noise(2 * noise_scale)])
    mixing_matrix = strength * np.array([[1, 0.3], [1, 0], [1, -0.3]])
    surface.colour *= (1 + cv2.transform(noises, mixing_matrix)).clip(0.3)


def _encode_slopes(surface: Surface) -> np.ndarray:
    """Return the slope code (h, w) of each pixel of `surface`."""
    gradient_x, gradient_y = surface.gradient[..., 0], surface.gradient[..., 1]
    bearings = np.rint(
        (np.arctan2(gradient_y, gradient_x) + np.pi) * (BEARING_COUNT / (2 * np.pi))
    ).astype(np.uint8)
    codes = np.where(
        abs(gradient_x) + abs(gradient_y) > 0.05,
        FLAT_SLOPE + 1 + bearings % BEARING_COUNT,
        FLAT_SLOPE,
    )
    return np.where(surface.part_codes == GROUND, NO_SLOPE, codes).astype(np.uint8)
