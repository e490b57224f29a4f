"""Images that are not aerial photos: street maps and abstract patterns."""

import cv2
import numpy as np

from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.neighbours import sample_neighbours
from roofcl.rendering.plans.wings import Wing
from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.surface import Surface, sample_colour

_LAND_COLOURS = [(242, 239, 233), (224, 223, 223), (255, 255, 255), (240, 230, 205), (40, 44, 52)]
_LAND_USE_COLOURS = [(200, 235, 190), (170, 211, 223), (235, 219, 232), (247, 250, 191)]
_BUILDING_COLOURS = [(217, 208, 201), (200, 200, 200), (235, 190, 170), (235, 235, 238)]
_BUILDING_COLOURS += [(150, 150, 150), (225, 120, 110), (30, 30, 30)]
_LABELS = ["7", "12", "148", "23a", "Main Street", "Park", "1094/2", "School"]


def draw_street_map(surface: Surface, building: Building) -> None:
    """Draw `building` and its neighbours with uniform fills, outlines, roads and labels."""
    rng, image = surface.rng, surface.colour
    image[:] = sample_colour(_LAND_COLOURS, rng)
    line_colour = sample_colour(_BUILDING_COLOURS, rng) * rng.uniform(0.1, 0.9)
    for _ in range(rng.poisson(1.5)):
        size = rng.choice([0.05, 5, 30]) * rng.uniform(0.5, 2)
        x, y = surface.sample_point()
        strip = Wing("flat", 500, size, 0, 0, x, y, rng.uniform(0, np.pi))
        surface.fill_polygon(
            strip.get_rectangle(0, 0, 500, size + 2 * surface.pixel_size), line_colour
        )
        surface.fill_polygon(strip.corners, sample_colour(_LAND_COLOURS + _LAND_USE_COLOURS, rng))
    fill_colour = (
        sample_colour(_BUILDING_COLOURS, rng) if rng.random() < 0.7 else rng.random(3) ** 0.7
    )
    line_width = rng.choice([0, 1, 1, 2, 3, 5])
    has_buildings = rng.random() < 0.9
    for wings in [*sample_neighbours(building, rng), building.wings] if has_buildings else []:
        mask = np.maximum.reduce([surface.rasterise_polygon(wing.corners) for wing in wings])
        if line_width:
            image[cv2.dilate(mask, np.ones((2 * line_width + 1,) * 2)) > 0] = line_colour
        image[mask > 0] = fill_colour
    text_mask = np.zeros(surface.shape, np.uint8)
    for _ in range(rng.poisson(0.8)):
        position = (rng.uniform(0.1, 0.7, 2) * surface.shape[::-1]).astype(int).tolist()
        label, scale = str(rng.choice(_LABELS)), rng.uniform(0.3, 1)
        cv2.putText(text_mask, label, position, cv2.FONT_HERSHEY_SIMPLEX, scale, (255,))
    image[np.fliplr(text_mask) > 127 if rng.random() < 0.5 else text_mask > 127] = line_colour * 0.4


def draw_pattern(surface: Surface, building: Building) -> None:
    """Draw noise, a collage of shapes, a checkerboard, stripes, rings or a single colour."""
    rng = surface.rng
    period = sample_log_uniform(
        4 * surface.pixel_size, 4 * surface.pixel_size + building.main_wing.width / 2, rng
    )
    colours = rng.random((2, 3), np.float32) ** 3
    if rng.random() < 0.3:
        colours[:] = colours[:, :1]
    match rng.choice(["noise", "collage", "waves", "uniform"], p=[0.3, 0.25, 0.35, 0.1]):
        case "noise":
            noise_scale = period * sample_log_uniform(0.05, 2, rng)
            channels = [surface.sample_noise(noise_scale) for _ in range(3)]
            surface.colour[:] = (0.5 + 0.25 * np.dstack(channels)).clip(0, 1) ** 2
        case "collage":
            surface.colour[:] = colours[0]
            for _ in range(rng.integers(5, 40)):
                length, width = period * rng.exponential(2, 2) + surface.pixel_size
                (x, y), angle = surface.sample_point(), rng.uniform(0, np.pi)
                shape = Wing("flat", length, width, 0, 0, x, y, angle, is_oval=rng.random() < 0.6)
                surface.fill_polygon(shape.corners, rng.random(3) ** 2)
        case "waves":
            angle = rng.uniform(0, np.pi) * (rng.random() < 0.6)
            axes = Wing("flat", 0, 0, 0, angle=angle).to_local(surface.x, surface.y)
            along, across = (axis * (2 * np.pi / period) for axis in axes)
            waves = np.sin(along) * np.sin(across), np.sin(along), np.sin(np.hypot(along, across))
            wave = waves[rng.choice(3, p=[0.5, 0.2, 0.3])] * sample_log_uniform(0.5, 20, rng)
            weight = (0.5 + wave).clip(0, 1)[..., None]
            surface.colour[:] = colours[0] + weight * (colours[1] - colours[0])
        case _:
            surface.colour[:] = colours[0]
