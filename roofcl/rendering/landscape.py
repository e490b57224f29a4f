"""The ground around a building, and shadows cast from outside the plot."""

import cv2
import numpy as np

from roofcl.rendering.plans.wings import Wing
from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.surface import Surface, apply_tone, blend_images, sample_colour
from roofcl.rendering.trees import BARK_COLOURS, FOLIAGE_COLOURS

_SOIL_COLOURS = [(165, 145, 110), (190, 170, 135), (135, 115, 85), (150, 140, 100), (175, 135, 95)]
_PAVING_COLOURS = [(150, 148, 142), (105, 105, 108), (185, 178, 165), (150, 132, 120), (80, 80, 84)]
_WATER_COLOURS = [(70, 90, 95), (100, 110, 90), (45, 65, 85), (130, 120, 90)]
_CAR_COLOURS = [(235, 235, 235), (40, 40, 45), (150, 152, 158), (160, 40, 40), (60, 90, 160)]


def draw_ground(surface: Surface, built_up: bool = True) -> None:
    """Draw grass, soil and paving and, if `built_up`, yards, hedges and parked cars."""
    rng = surface.rng
    base_colour, patch_colour = (
        sample_colour(
            (FOLIAGE_COLOURS, _SOIL_COLOURS, _PAVING_COLOURS)[rng.choice(3, p=probabilities)], rng
        )
        for probabilities in (
            ([0.4, 0.15, 0.45] if built_up else [0.65, 0.2, 0.15]),
            [0.45, 0.35, 0.2],
        )
    )
    tone = 1 + rng.uniform(0.03, 0.2) * surface.sample_noise(rng.uniform(1, 6))
    tone += rng.uniform(0.02, 0.2) * surface.sample_noise(rng.uniform(0.2, 0.8))
    patches = surface.sample_blotches(sample_log_uniform(1.5, 20, rng), rng.uniform(0.03, 0.5))
    surface.colour[:] = blend_images(
        apply_tone(tone, base_colour), apply_tone(tone, patch_colour), patches
    )
    if not built_up:
        return
    scale = max(1.0, 5 * surface.pixel_size)
    for _ in range(rng.poisson(3.5)):
        yard = _sample_rectangle(surface, *rng.uniform(1.5, 12, 2) * scale)
        surface.fill_polygon(
            yard, sample_colour(_PAVING_COLOURS if rng.random() < 0.75 else FOLIAGE_COLOURS, rng)
        )
    for _ in range(rng.poisson(1.5)):
        fence = _sample_rectangle(
            surface, *rng.permutation([rng.uniform(0.1, 0.8), rng.uniform(4, 20)])
        )
        surface.add_block(
            fence, rng.uniform(0.6, 1.2), sample_colour(FOLIAGE_COLOURS + BARK_COLOURS, rng)
        )
    for _ in range(rng.poisson(1)):
        surface.add_block(
            _sample_rectangle(surface, *rng.permutation([1.8, 4.3])),
            0.8,
            sample_colour(_CAR_COLOURS, rng),
        )


def draw_road(surface: Surface) -> None:
    """Draw a straight track, railway, street or car park across the plot."""
    rng = surface.rng
    width, angle = sample_log_uniform(2, 30, rng), rng.uniform(0, np.pi) * (rng.random() < 0.8)
    x, y = surface.sample_point()
    road = Wing("flat", 600, width, 0, 0, x, y, angle)
    tone = 1 + 0.06 * surface.sample_noise(3) + 0.04 * surface.sample_noise(0.4)
    paving = apply_tone(
        tone, sample_colour(_PAVING_COLOURS if rng.random() < 0.75 else _SOIL_COLOURS, rng)
    )
    cv2.copyTo(paving, surface.rasterise_polygon(road.corners), surface.colour)
    marking_colour = sample_colour([(225, 225, 220), (90, 75, 65)], rng)
    dash_offsets = np.arange(-30, 30, 6.0) if rng.random() < 0.4 else [0.0]
    for across in np.linspace(-0.45, 0.45, rng.integers(int(width / 2) + 2)) * width:
        for along in dash_offsets:
            surface.fill_polygon(
                road.get_rectangle(along, across, 3 if len(dash_offsets) > 1 else 600, 0.02),
                marking_colour,
            )
    car_size = rng.permutation([1.8, 4.3])
    for _ in range(rng.poisson(rng.exponential(width / 4))):
        car = road.get_rectangle(
            2.5 * rng.integers(-8, 8), rng.integers(-2, 3) * width / 5, *car_size
        )
        surface.add_block(car, 1.2, sample_colour(_CAR_COLOURS, rng))


def draw_water(surface: Surface) -> None:
    """Draw a river, pond or sea over most or all of the plot."""
    rng = surface.rng
    water = apply_tone(
        1 + rng.uniform(0, 0.08) * surface.sample_noise(1), sample_colour(_WATER_COLOURS, rng)
    )
    surface.colour[:] = blend_images(
        surface.colour, water, surface.sample_blotches(60, rng.uniform(0.6, 0.99))
    )


def cast_shadow(surface: Surface) -> None:
    """Add the shadow of a building, a leafy tree or a bare tree outside the plot."""
    rng = surface.rng
    extent = surface.pixel_size * max(surface.shape)
    angle = rng.uniform(0, np.pi) if rng.random() < 0.65 else rng.integers(2) * np.pi / 2
    edge = np.reshape(surface.box, (2, 2))[rng.integers(2, size=2), [0, 1]]
    x, y = np.where(rng.permutation([True, False]), edge, surface.sample_point())
    caster_type = rng.choice(3, p=[0.58, 0.24, 0.18])
    length, width = rng.uniform(0.5, 1.7, 2) * extent
    outline = Wing("flat", length, width, 0, 0, x, y, angle, is_oval=caster_type > 0)
    shadow: np.ndarray = surface.rasterise_polygon(outline.corners).astype(np.float32)
    if caster_type:
        shadow = cv2.blur(shadow, (max(1, min(surface.shape) // 4),) * 2)
        foliage_noise = surface.sample_noise(rng.uniform(0.7, 2))
        leafy, bare = (
            4 * shadow - 2 + foliage_noise * (shadow > 0),
            shadow * (1 - 2 * abs(foliage_noise)),
        )
        shadow = (leafy if caster_type == 1 else bare).clip(0, 1)
    np.maximum(surface.shadow, cv2.GaussianBlur(shadow, (0, 0), 0.7), out=surface.shadow)


def _sample_rectangle(surface: Surface, length: float, width: float) -> np.ndarray:
    return Wing("flat", length, width, 0, 0, *surface.sample_point()).corners
