"""Rendering of footprints with no roof: open ground, trees or bare walls."""

import numpy as np

from roofcl.rendering.landscape import draw_ground, draw_road, draw_water
from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.wings import Wing
from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.surface import (
    FULL_WINDOW,
    GROUND,
    Surface,
    apply_tone,
    blend_images,
    sample_colour,
)
from roofcl.rendering.trees import add_tree

_MASONRY_COLOURS = [
    (200, 198, 188),
    (170, 168, 158),
    (225, 218, 195),
    (150, 148, 135),
    (175, 135, 110),
]
_FLOOR_COLOURS = [(150, 125, 95), (75, 105, 55), (120, 85, 60), (60, 85, 50), (165, 150, 120)]


def render_roofless_plot(surface: Surface, building: Building) -> None:
    rng = surface.rng
    has_walls = building.building_type not in ("hall", "block") and rng.random() < 0.5
    draw_ground(surface, built_up=not has_walls and rng.random() < 0.15)
    if has_walls:
        add_bare_walls(surface, building.wings)
    elif rng.random() < 0.4:
        draw_road(surface)
    elif rng.random() < 0.08:
        draw_water(surface)
    crown_capacity = surface.height.size * surface.pixel_size**2 / 30  # crowns that cover the plot
    tree_density = (
        rng.uniform(0.7, 2) if not has_walls and rng.random() < 0.15 else rng.exponential(0.1)
    )
    for _ in range(min(25, rng.poisson(tree_density * (crown_capacity + 2)))):
        radius = (
            sample_log_uniform(0.5, 2, rng)
            if has_walls
            else rng.uniform(1.5, 5 + crown_capacity / 20)
        )
        add_tree(surface, surface.sample_point(), radius, radius * rng.uniform(0.2, 2))


def add_bare_walls(surface: Surface, wings: list[Wing]) -> None:
    """Add the unfinished or ruined walls of `wings`, from foundations to full storey height."""
    rng = surface.rng
    thickness, wall_height = rng.uniform(0.15, 0.35), sample_log_uniform(0.1, 2.5, rng)
    wall_mask, floor_mask = np.zeros((2, *surface.shape), np.uint8)
    for wing in wings[::-1]:
        wing_mask = surface.rasterise_polygon(wing.corners)
        floor_mask, wall_mask = floor_mask | wing_mask, wall_mask & ~wing_mask
        for room in _split_into_rooms(wing, rng.uniform(4, 7.5), rng):
            inner = room.get_rectangle(0, 0, room.length - thickness, room.width - thickness)
            outer = room.get_rectangle(0, 0, room.length + thickness, room.width + thickness)
            wall_mask |= surface.rasterise_polygon(outer) & ~surface.rasterise_polygon(inner)
    if rng.random() < 0.5:
        floor_colour = apply_tone(
            1 + 0.2 * surface.sample_noise(1), sample_colour(_FLOOR_COLOURS, rng)
        )
        opacity = floor_mask * surface.sample_blotches(3, rng.uniform(0.4, 0.95))
        surface.colour[:] = blend_images(surface.colour, floor_colour, opacity)
    intact_walls = wall_mask * (
        1 - surface.sample_blotches(2, rng.uniform(0.01, 0.35 if wall_height < 0.6 else 0.08))
    )
    wall_colour = apply_tone(
        1 + 0.15 * surface.sample_noise(1), sample_colour(_MASONRY_COLOURS, rng)
    )
    colour = blend_images(
        surface.colour,
        wall_colour,
        intact_walls * rng.uniform(0.4 if wall_height < 0.6 else 0.9, 1),
    )
    surface.add_solid(
        FULL_WINDOW, intact_walls * wall_height, np.zeros_like(surface.gradient), colour, GROUND
    )


def _split_into_rooms(wing: Wing, max_length: float, rng: np.random.Generator) -> list[Wing]:
    """Split `wing` recursively at random positions into rooms up to about `max_length` long."""
    if wing.length < wing.width:
        wing = wing.copy_at(0, 0, np.pi / 2, length=wing.width, width=wing.length)
    if wing.length < max_length * rng.uniform(0.8, 1.4):
        return [wing]
    first_length = wing.length * rng.uniform(0.3, 0.7)
    parts = (
        wing.copy_at((first_length - wing.length) / 2, 0, length=first_length),
        wing.copy_at(first_length / 2, 0, length=wing.length - first_length),
    )
    return [room for part in parts for room in _split_into_rooms(part, max_length, rng)]
