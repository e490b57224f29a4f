"""Solar panels, and the glazing that resembles them."""

from dataclasses import replace

import numpy as np

from roofcl.rendering.plans.wings import RIGHT_ANGLE, Wing
from roofcl.rendering.random import sample_log_uniform, sample_sign
from roofcl.rendering.surface import PANEL, ROOF, Surface, apply_tone, blend_images, sample_colour

_CELL_COLOURS = [
    *[(35, 42, 70), (60, 75, 120), (30, 32, 38), (48, 52, 62), (70, 80, 98), (62, 68, 84)],
    *[(85, 98, 120), (110, 125, 160), (125, 140, 165), (150, 162, 182)],  # reflecting the sky
]
_FRAME_COLOURS = [(225, 228, 232), (185, 190, 198), (150, 155, 165)]
_GLASS_COLOURS = [(165, 180, 185), (110, 125, 130), (205, 210, 212), (90, 100, 98), (150, 145, 135)]
_MODULE_SIZE = 1.02, 1.68  # metres
_MAX_HEIGHT_ERROR = 0.3  # metres; a pixel further from the wing's roof belongs to another solid


def add_solar_panels(surface: Surface, wings: list[Wing]) -> None:
    """Add one or more arrays of the same module to the roofs of `wings`."""
    rng = surface.rng
    cell_colour = sample_colour(_CELL_COLOURS, rng)
    frame_colour = sample_colour(_FRAME_COLOURS, rng) if rng.random() < 0.7 else cell_colour * 0.5
    for index in range(1 + rng.poisson(0.6)):
        wing = wings[rng.integers(len(wings)) if index or rng.random() < 0.3 else 0]
        _add_array(surface, wing, cell_colour * rng.uniform(0.8, 1.25), frame_colour)


def add_glazing(surface: Surface, wing: Wing) -> None:
    """Give `wing` the glass roof of a conservatory: long panes between glazing bars."""
    rng = surface.rng
    along, _ = wing.to_local(surface.x, surface.y)
    is_glazed = _find_exposed_roof(surface, wing) & (surface.rasterise_polygon(wing.corners) > 0)
    bars = _compute_line_coverage(along, rng.uniform(0.6, 1.2), 0.1, surface.pixel_size)
    glass = apply_tone(
        1 + rng.uniform(0.05, 0.3) * surface.sample_noise(1.5), sample_colour(_GLASS_COLOURS, rng)
    )
    glass = blend_images(
        glass, apply_tone(np.ones_like(bars), sample_colour(_FRAME_COLOURS, rng)), bars
    )
    surface.colour[is_glazed] = glass[is_glazed]


def _add_array(
    surface: Surface, wing: Wing, cell_colour: np.ndarray, frame_colour: np.ndarray
) -> None:
    """Add a grid of modules, with some omitted, to one face of `wing`."""
    rng, is_flat = surface.rng, wing.shape == "flat"
    is_exposed, face = _find_exposed_roof(surface, wing), wing
    if wing.shape in ("flat", "hipped", "pyramidal") and rng.random() < 0.3:
        face = wing.copy_at(0, 0, RIGHT_ANGLE, length=wing.width, width=wing.length)
    side = sample_sign(rng)
    along, across = face.to_local(surface.x, surface.y)
    depth, centre = face.width, 0.0
    if wing.shape not in ("flat", "skillion"):
        depth, centre = min(face.width, wing.width) / 2, side * face.width / 2
        centre -= side * depth / 2
        downhill = np.array(replace(face, x=0, y=0).to_world(0, side), np.float32)
        is_exposed &= surface.gradient @ downhill < -0.8 * np.hypot(
            *surface.gradient.transpose(2, 0, 1)
        )

    module = rng.permutation(_MODULE_SIZE) * (1, 1 / np.hypot(1, wing.slope))
    row_fill_fraction = 1.0
    if is_flat and rng.random() < 0.75:  # tilted racks, with a gap between the rows
        row_fill_fraction = rng.uniform(0.45, 0.85)
        module[1] /= row_fill_fraction
    coverage = np.array([sample_log_uniform(0.22, 1.1, rng), rng.uniform(0.35, 1.1)]).clip(max=0.95)
    extent = np.array([face.length, depth])
    counts = np.maximum(extent * coverage // module, (2, 1)).astype(int)
    origin = (extent - counts * module) * rng.uniform(-0.42, 0.42, 2) - counts * module / 2
    along, across = along - origin[0], across - centre - origin[1]

    has_module = np.ones(counts, bool)
    for _ in range(rng.poisson(0.8) if counts.prod() > 7 else 0):  # for windows and chimneys
        column, row = rng.integers(counts)
        has_module[column : column + rng.integers(1, 4), row : row + rng.integers(1, 3)] = False
    tones = np.pad(has_module * rng.normal(1, rng.uniform(0, 0.08), counts), 1)
    columns = (along // module[0] + 1).astype(int).clip(0, counts[0] + 1)
    rows = (across // module[1] + 1).astype(int).clip(0, counts[1] + 1)
    tone = tones[columns, rows].astype(np.float32)
    is_array = (tone > 0) & is_exposed & (surface.rasterise_polygon(wing.corners) > 0)

    line_widths = rng.uniform(0.02, 0.11, 2)
    frames = np.maximum(
        _compute_line_coverage(along, module[0], line_widths[0], surface.pixel_size),
        _compute_line_coverage(across, module[1], line_widths[1], surface.pixel_size),
    )
    colour = blend_images(apply_tone(tone, cell_colour), apply_tone(tone, frame_colour), frames)
    opacity = is_array.astype(np.float32)
    if row_fill_fraction < 1:
        gaps = _compute_line_coverage(
            across, module[1], module[1] * (1 - row_fill_fraction), surface.pixel_size
        )
        opacity *= 1 - gaps
    surface.colour[:] = blend_images(surface.colour, colour, opacity)
    surface.height += opacity * np.float32(0.12 if row_fill_fraction == 1 else 0.28)
    surface.part_codes[opacity > 0.4] = PANEL


def _find_exposed_roof(surface: Surface, wing: Wing) -> np.ndarray:
    """Return a mask of the pixels where the top of `surface` is the roof of `wing`."""
    height_error = abs(surface.height - wing.eaves - wing.compute_rise(surface.x, surface.y))
    return (surface.part_codes == ROOF) & (height_error < _MAX_HEIGHT_ERROR)


def _compute_line_coverage(
    positions: np.ndarray, spacing: float, line_width: float, pixel_size: float
) -> np.ndarray:
    """Return the fraction of each pixel that parallel lines cover. All lengths are metres."""

    def integrate(limits: np.ndarray) -> np.ndarray:
        periods, remainder = np.divmod(limits + line_width / 2, spacing)
        return periods * line_width + np.minimum(remainder, line_width)

    covered = integrate(positions + pixel_size / 2) - integrate(positions - pixel_size / 2)
    return (covered / pixel_size).astype(np.float32).clip(0, 1)
