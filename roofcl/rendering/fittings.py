"""Rooftop objects that the model must not mistake for the roof's shape."""

from dataclasses import replace

import cv2
import numpy as np

from roofcl.rendering.coverings import Covering, sample_covering
from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.parts import sample_wing
from roofcl.rendering.plans.wings import RIGHT_ANGLE, Wing
from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.roofing import render_roof
from roofcl.rendering.surface import Surface, sample_colour
from roofcl.rendering.trees import add_tree

_GLASS_COLOURS = [(40, 48, 60), (130, 155, 185), (225, 230, 235), (245, 245, 245)]
_EQUIPMENT_COLOURS = [
    (235, 235, 235),
    (180, 182, 185),
    (120, 120, 122),
    (60, 60, 62),
    (150, 110, 90),
]
_REPAIR_COLOURS = [
    (190, 195, 200),
    (150, 155, 160),
    (140, 100, 80),
    (165, 130, 110),
    (70, 130, 190),
]
_CLUTTER_COLOURS = [
    *_EQUIPMENT_COLOURS,
    (30, 30, 32),
    (50, 140, 110),
    (60, 110, 180),
    (175, 80, 75),
]


def add_fittings(surface: Surface, building: Building, covering: Covering) -> None:
    """Add dormers, skylights, chimneys and machinery to the main roof of `building`."""
    rng, main = surface.rng, building.main_wing
    if building.building_type in ("shed", "shack", "tower"):
        if main.shape == "flat" and rng.random() < 0.3:
            _add_drainage_slopes(surface, main)
        if covering.material == "tin" and rng.random() < 0.5:
            _add_tin_repairs(surface, main)
        if rng.random() < 0.3:  # stones and debris
            _scatter_blocks(surface, main, rng.poisson(5), (0.15, 0.6), 0.25)
        return
    if building.building_type == "roof terrace":
        _add_terrace_clutter(surface, main, covering)
        return
    if building.building_type == "apartments":
        _add_stairwells(surface, building, covering)
    elif building.building_type == "tenement":
        _add_chimney_stacks(surface, building)
    elif building.unit_count > 1:
        _add_party_walls(surface, building, covering)
    elif building.building_type == "row house":
        _add_firewalls(surface, main, covering)
    omits_skylights = rng.random() < (
        0.6 if building.building_type == "villa" else 0.25 if main.slope else 0.5
    )
    is_large = building.building_type in ("block", "hall", "tenement")
    for wing in (
        building.wings
        if building.building_type == "campus"
        else building.roof[: 4 if is_large else 1]
    ):
        if wing.shape == "flat":
            _add_drainage_slopes(surface, wing)
            if rng.random() < (0.6 if wing.width > 13 else 0.15):
                _add_machinery(surface, wing, covering)
        elif building.has_dormers:
            _add_dormers(surface, wing, covering)
        if rng.random() < (
            0.5 if building.building_type == "hall" else 0.12 * (wing.shape == "flat")
        ):
            _add_rooflights(surface, wing)
        glass_colour = sample_colour(_GLASS_COLOURS, rng)
        for _ in range(
            rng.poisson(rng.uniform(0, 3.5) * building.unit_count**0.7 * (not omits_skylights))
        ):
            surface.fill_polygon(
                _sample_rectangle(surface, wing, *rng.uniform(0.4, 1.2, 2)), glass_colour
            )
        # Chimneys rise from interior walls, regardless of the roof's shape.
        chimney_zone = replace(wing, width=wing.width * (0.2 if rng.random() < 0.5 else 1))
        _scatter_blocks(surface, chimney_zone, rng.poisson(1.5), (0.3, 0.9), 1.6)


def _add_tin_repairs(surface: Surface, wing: Wing) -> None:
    """Add patches of tin or tarpaulin to a tin roof, and tyres and planks as ballast."""
    rng = surface.rng
    for _ in range(rng.poisson(1.5)):
        patch_mask = (
            surface.rasterise_polygon(_sample_rectangle(surface, wing, *rng.uniform(0.8, 3, 2))) > 0
        )
        if patch_mask.any():
            surface.colour[patch_mask] *= sample_colour(_REPAIR_COLOURS, rng) / surface.colour[
                patch_mask
            ].mean(axis=0)
    for _ in range(rng.poisson(rng.exponential(4))):
        x, y = _sample_rectangle(surface, wing, 0.7, 0.7).mean(axis=0)
        tyre = Wing("flat", 0.75, 0.75, 0, 0, x, y, is_oval=True)
        tyre_mask = surface.rasterise_polygon(tyre.corners) > surface.rasterise_polygon(
            tyre.get_rectangle(0, 0, 0.2, 0.2)
        )
        surface.colour[tyre_mask] = sample_colour(_EQUIPMENT_COLOURS[2:4], rng) * 0.7
    for _ in range(rng.poisson(1.5)):
        along, across = rng.uniform(-0.4, 0.4, 2) * wing.width
        plank = wing.copy_at(along, across, rng.uniform(0, np.pi))
        surface.fill_polygon(
            plank.get_rectangle(0, 0, rng.uniform(1, 3), 0.05),
            sample_colour(_EQUIPMENT_COLOURS, rng),
        )


def _add_firewalls(surface: Surface, wing: Wing, covering: Covering) -> None:
    """Add a row house's firewalls at the ends of `wing`, and chimneys near the ridge."""
    rng = surface.rng
    coping_colour = covering.colour**0.3 * sample_colour(_EQUIPMENT_COLOURS[:3], rng) ** 0.7
    for end_index in np.flatnonzero(rng.random(2) < 0.8).tolist():
        end_corners = wing.corners[[1, 2] if end_index else [0, 3]]
        half_thickness = np.subtract(wing.to_world(rng.uniform(0.1, 0.3), 0), (wing.x, wing.y))
        wall = np.concatenate([end_corners - half_thickness, end_corners[::-1] + half_thickness])
        surface.height += surface.rasterise_polygon(wall) * np.float32(rng.uniform(0.3, 1.3))
        surface.fill_polygon(wall, coping_colour)
    for _ in range(rng.poisson(2)):
        along = np.clip(rng.uniform(-0.8, 0.8), -0.45, 0.45) * wing.length
        chimney = wing.get_rectangle(
            along, rng.normal(0, 0.07) * wing.width, *rng.uniform(0.3, 0.9, 2)
        )
        surface.add_block(chimney, rng.uniform(0.8, 1.8), coping_colour * rng.uniform(0.4, 1.3))


def _add_stairwells(surface: Surface, building: Building, covering: Covering) -> None:
    """Add vents and an optional lift per stairwell, and a low wall or joint between stairwells."""
    rng, main = surface.rng, building.main_wing
    unit_width, across = main.length / building.unit_count, rng.normal(0, 0.12) * main.width
    lift_size, wall_height = rng.uniform(1.5, 4.5, 2) * (rng.random() < 0.5), rng.uniform(0, 0.5)
    vent_offsets = rng.uniform(-0.4, 0.4, (rng.poisson(3), 2)) * (
        unit_width,
        main.width * rng.uniform(0.2, 1),
    )
    vent_colour, coping_colour = sample_colour(_EQUIPMENT_COLOURS, rng), covering.border_colour
    for unit_index in range(building.unit_count):
        along = (unit_index + 0.5) * unit_width - main.length / 2
        if unit_index:
            surface.add_block(
                main.get_rectangle(along - unit_width / 2, 0, 0.2, main.width),
                wall_height,
                coping_colour,
            )
        for x, y in vent_offsets.tolist():
            surface.add_block(main.get_rectangle(along + x, y, 0.5, 0.6), 0.9, vent_colour)
        if lift_size.all():
            colour = covering.colour * rng.uniform(0.9, 1.5)
            surface.add_block(main.get_rectangle(along, across, *lift_size), 2, colour)
    if rng.random() < 0.15:
        surface.add_block(
            main.get_rectangle(0, across, main.length, 0.2), wall_height, coping_colour
        )


def _add_drainage_slopes(surface: Surface, wing: Wing) -> None:
    """Add a flat roof's bays and slight drainage slopes, neither of which is a ridge."""
    rng = surface.rng
    for _ in range(rng.poisson(1.0)):
        rotated = wing.copy_at(0, 0, RIGHT_ANGLE, length=wing.width, width=wing.length)
        bay = wing if rng.random() < 0.6 else rotated
        across = rng.uniform(-0.4, 0.4) * bay.width * (rng.random() < 0.45)
        if rng.random() < 0.65:
            corners = bay.get_rectangle(
                0, (across + bay.width / 2) / 2, bay.length, bay.width / 2 - across
            )
            brightness_change = rng.normal(0, 0.06)
        else:
            corners, brightness_change = (
                bay.get_rectangle(0, across, bay.length, 0.02),
                rng.normal(0, 0.12),
            )
        surface.colour[surface.rasterise_polygon(corners) > 0] *= 1 + brightness_change
    if rng.random() < 0.3:  # drainage to or from the centre, on two or four sides
        drainage_wing = replace(wing, shape="hipped" if rng.random() < 0.4 else "gabled")
        rise = replace(drainage_wing, slope=rng.uniform(-0.03, 0.09)).compute_rise(
            surface.x, surface.y
        )
        gradient = surface.compute_gradient(rise.astype(np.float32))
        cv2.copyTo(gradient, surface.rasterise_polygon(wing.corners), surface.gradient)


def _add_party_walls(surface: Surface, building: Building, covering: Covering) -> None:
    """Add party walls, chimneys and per-unit variation in tile colour to a terrace."""
    rng, main = surface.rng, building.main_wing
    unit_width, chimney_colour = (
        main.length / building.unit_count,
        sample_colour(_EQUIPMENT_COLOURS, rng),
    )
    wall_tone = rng.uniform(0.5, 1.7) if rng.random() < 0.5 else None
    retiling_probability, chimney_offset = rng.uniform(-0.2, 0.5), rng.normal(0, 0.12) * main.width
    for along in (np.arange(1, building.unit_count) * unit_width - main.length / 2).tolist():
        if rng.random() < retiling_probability:
            unit_mask = (
                surface.rasterise_polygon(
                    main.get_rectangle(along + unit_width / 2, 0, unit_width, main.width)
                )
                > 0
            )
            surface.colour[unit_mask] *= rng.uniform(0.65, 1.4) * rng.uniform(0.93, 1.07, 3)
        if wall_tone:
            surface.fill_polygon(
                main.get_rectangle(along, 0, 0.05, main.width), covering.colour * wall_tone
            )
        surface.add_block(main.get_rectangle(along, chimney_offset, 0.5, 0.8), 1.2, chimney_colour)


def _add_dormers(surface: Surface, wing: Wing, covering: Covering) -> None:
    rng = surface.rng
    count, is_shed_dormer = (
        int(rng.integers(1, np.clip(wing.length / 2.8, 2, 8))),
        rng.random() < 0.55,
    )
    available_length = wing.length - (0 if wing.shape == "gabled" else 0.6 * wing.width)
    span = min(
        rng.uniform(1.2, 7 if count == 1 or available_length > 25 else 3),
        0.75 * available_length / count,
    )
    depth = wing.width / 2 * rng.uniform(0.65, 0.95)
    eaves = wing.eaves + wing.slope * (wing.width / 2 - depth) + rng.uniform(0.7, 1.6)
    if wing.shape == "mansard":
        eaves += wing.slope * wing.break_fraction * wing.width * 0.7
    if rng.random() < 0.45:
        covering = sample_covering("flat" if is_shed_dormer else "gabled", "house", rng)
    dormers, shape = [], "gabled" if rng.random() < 0.7 else "hipped"
    shed_slope = wing.slope * rng.uniform(0.15, 0.5) * (rng.random() < 0.55)
    for side in [(-1,), (1,), (-1, 1), (-1, 1)][rng.integers(4)]:
        for index in range(count):
            anchor = wing.copy_at(
                available_length * ((index + 0.5) / count - 0.5), side * depth / 2, eaves=eaves
            )
            if is_shed_dormer:
                dimensions = {"length": span, "width": depth, "slope": shed_slope}
                dormer = anchor.copy_at(0, 0, np.pi * (side > 0), shape="skillion", **dimensions)
                max_eaves = wing.eaves + (wing.slope * wing.width / 2 - shed_slope * depth) * 0.97
                dormers.append(
                    replace(dormer, eaves=min(eaves, max_eaves) if shed_slope else eaves)
                )
            else:
                dimensions = {"length": depth, "width": span, "eaves": eaves - 0.4, "slope": 0.7}
                dormers.append(anchor.copy_at(0, 0, RIGHT_ANGLE, shape=shape, **dimensions))
    render_roof(
        surface, dormers, replace(covering, border_width=0.0, dirt_fraction=0.0, parapet_height=0.0)
    )


def _add_chimney_stacks(surface: Surface, building: Building) -> None:
    """Add the many chimneys, vents, hatches and roof terraces of a pitched apartment block."""
    rng = surface.rng
    colour, density = sample_colour(_EQUIPMENT_COLOURS, rng), sample_log_uniform(0.01, 0.07, rng)
    for wing in building.roof:
        for _ in range(min(30, rng.poisson(density * wing.area))):
            size = rng.permutation([rng.uniform(0.4, 0.7), rng.uniform(0.5, 2.2)])
            surface.add_block(_sample_rectangle(surface, wing, *size), rng.uniform(0.6, 2), colour)
        for _ in range(rng.poisson(0.5)):
            terrace = _sample_rectangle(surface, wing, *rng.uniform(1.5, 4.5, 2))
            surface.add_block(terrace, rng.uniform(-1, 1.5), sample_colour(_EQUIPMENT_COLOURS, rng))


def _add_rooflights(surface: Surface, wing: Wing) -> None:
    """Add rooflights to `wing`, in a grid or in long strips."""
    rng, colour = surface.rng, sample_colour(_GLASS_COLOURS, surface.rng)
    counts = rng.integers(2, 8, 2).clip(max=[int(wing.length / 3) + 1, int(wing.width / 3) + 1])
    size = rng.uniform(0.4, 0.8 + wing.width / 25, 2)
    if rng.random() < 0.45:
        axis = rng.integers(2)
        counts[axis], size[axis] = 1, (wing.length, wing.width)[axis] * rng.uniform(0.5, 0.9)
    for along in ((np.arange(counts[0]) + 0.5) / counts[0] - 0.5) * wing.length * 0.9:
        for across in ((np.arange(counts[1]) + 0.5) / counts[1] - 0.5) * wing.width * 0.9:
            surface.add_block(wing.get_rectangle(along, across, *size), 0.4, colour)


def _add_machinery(surface: Surface, wing: Wing, covering: Covering) -> None:
    rng = surface.rng
    for _ in range(rng.poisson(0.9)):  # stair heads, storeys set back, light wells and repairs
        size_fractions = rng.uniform(0.1, 0.55, 2)
        storey = _sample_rectangle(
            surface, wing, wing.length * size_fractions[0], wing.width * size_fractions[1]
        )
        storey_covering = covering if rng.random() < 0.5 else sample_covering("flat", "", rng)
        surface.add_block(
            storey, rng.uniform(-1, 3.2), storey_covering.colour * rng.uniform(0.8, 1.25)
        )
    cluster_zone = wing.copy_at(*rng.normal(0, 0.1, 2) * wing.width)
    cluster_zone = replace(cluster_zone, length=wing.length * 0.6, width=wing.width * 0.5)
    count = min(30, rng.poisson(rng.exponential(0.7) * np.sqrt(wing.area)))
    _scatter_blocks(
        surface, cluster_zone if rng.random() < 0.4 else wing, count, (0.3, wing.width / 7), 1.5
    )
    for _ in range(rng.poisson(count / 6)):  # ducts and joints
        size = rng.permutation([0.3, wing.width * rng.uniform(0.2, 0.8)])
        surface.add_block(
            _sample_rectangle(surface, wing, *size),
            rng.uniform(0.1, 1),
            sample_colour(_EQUIPMENT_COLOURS, rng),
        )


def _add_terrace_clutter(surface: Surface, wing: Wing, covering: Covering) -> None:
    """Add stair heads, tin canopies, low walls, water tanks, laundry and potted plants."""
    rng = surface.rng
    for _ in range(rng.poisson(1.5)):
        length, width = wing.length * rng.uniform(0.2, 0.6), wing.width * rng.uniform(0.35, 1)
        along, across = rng.uniform(-1, 1, 2).clip(-0.5, 0.5)
        x, y = wing.to_world(along * (wing.length - length), across * (wing.width - width))
        shape = "skillion" if rng.random() < 0.5 else "flat"
        structure = sample_wing(shape, length, width, wing.eaves + rng.uniform(1.2, 2.8), rng)
        new_covering = sample_covering(
            shape, "shack" if shape == "skillion" else "roof terrace", rng
        )
        reuses_covering = shape == "flat" and rng.random() < 0.6
        render_roof(
            surface, [replace(structure, x=x, y=y)], covering if reuses_covering else new_covering
        )
    for _ in range(rng.poisson(0.6)):
        size = rng.permutation([0.12, wing.width * rng.uniform(0.4, 0.9)])
        surface.add_block(
            _sample_rectangle(surface, wing, *size), rng.uniform(0.3, 1), covering.border_colour
        )
    for _ in range(rng.poisson(0.8)):
        x, y = _sample_rectangle(surface, wing, 1, 1).mean(axis=0)
        diameter = rng.uniform(0.8, 1.4)
        tank = Wing("flat", diameter, diameter, 0, 0, x, y, is_oval=True)
        surface.add_block(tank.corners, 1.3, sample_colour(_CLUTTER_COLOURS, rng))
    _scatter_blocks(surface, wing, rng.poisson(rng.exponential(10)), (0.08, 1), 0.7)
    for _ in range(rng.poisson(0.8)):
        trunk = _sample_rectangle(surface, wing, 0.5, 0.5).mean(axis=0)
        add_tree(surface, trunk, rng.uniform(0.3, 0.8), wing.eaves + 0.3)


def _scatter_blocks(
    surface: Surface, wing: Wing, count: int, size_range: tuple[float, float], max_height: float
) -> None:
    """Add `count` blocks at random positions on `wing`. Sizes and heights are in metres."""
    rng = surface.rng
    palette = _EQUIPMENT_COLOURS if max_height > 1 or rng.random() < 0.5 else _CLUTTER_COLOURS
    for _ in range(count):
        corners = _sample_rectangle(
            surface,
            wing,
            sample_log_uniform(*size_range, rng),
            sample_log_uniform(*size_range, rng),
        )
        surface.add_block(
            corners,
            rng.uniform(0.3, 1) * max_height,
            sample_colour(palette, rng) * rng.uniform(0.4, 1),
        )


def _sample_rectangle(surface: Surface, wing: Wing, length: float, width: float) -> np.ndarray:
    """Return the corners (4, 2) of a `length` by `width` rectangle placed randomly on `wing`."""
    along, across = surface.rng.uniform(-0.45, 0.45, 2).tolist()
    return wing.get_rectangle(
        along * (wing.length - length), across * (wing.width - width), length, width
    )
