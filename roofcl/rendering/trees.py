"""Trees, with or without leaves."""

from functools import cache

import cv2
import numpy as np

from roofcl.rendering.surface import OCCLUDER, Surface, apply_tone, blend_images, sample_colour

FOLIAGE_COLOURS = [
    (85, 110, 65),
    (65, 90, 60),
    (110, 125, 80),
    (55, 75, 50),
    (125, 135, 85),
    (95, 125, 60),
]
BARK_COLOURS = [(125, 110, 95), (100, 92, 82), (150, 135, 115), (70, 62, 58), (170, 165, 155)]
_AUTUMN_COLOURS = [(150, 120, 60), (135, 85, 60), (160, 150, 80), (95, 65, 70)]
_SPRITE_COUNT, _SPRITE_SIZE = 16, 192
# The probabilities that a plot's trees are leafless, are tall and dense, or overhang the roof
_LEAFLESS_PROBABILITY, _WOODED_PROBABILITY, _CANOPY_PROBABILITY = 0.2, 0.13, 0.025


def add_trees(surface: Surface, corners: np.ndarray, eaves_height: float) -> None:
    """Add trees around a building with `corners` (k, 2) and an `eaves_height` in metres."""
    rng = surface.rng
    centre, half_size = (corners.max(axis=0) + corners.min(axis=0)) / 2, np.ptp(corners, axis=0) / 2
    is_leafless, is_wooded = rng.random(2) < (_LEAFLESS_PROBABILITY, _WOODED_PROBABILITY)
    for _ in range(rng.integers(2, 8) if is_wooded else rng.poisson(rng.exponential(1.1))):
        radius, direction = rng.uniform(1, 4.5), rng.normal(size=2)
        min_offset, height = 0.0, rng.uniform(0.5, eaves_height + 4)
        if is_wooded:
            radius, min_offset, height = rng.uniform(2, 6), -0.25, eaves_height + rng.uniform(0, 9)
        distance = half_size + radius * rng.uniform(min_offset, 1.1)
        trunk = centre + direction / abs(direction).max() * distance
        if is_leafless and rng.random() < 0.8:
            add_bare_tree(surface, trunk, 1.7 * radius)
        else:
            add_tree(surface, trunk, radius, height)
    if rng.random() < _CANOPY_PROBABILITY:
        for _ in range(rng.integers(2, 10)):
            trunk = centre + half_size * rng.uniform(-1, 1, 2)
            add_tree(surface, trunk, rng.uniform(2.5, 7), eaves_height + rng.uniform(4, 8))


def add_tree(surface: Surface, trunk: np.ndarray, radius: float, height: float) -> None:
    """Add a crown of `radius` metres, whose base is `height` metres above the point `trunk`."""
    rng = surface.rng
    window = surface.get_window(trunk + np.array([[-1.3], [1.3]]) * radius)
    if window is None:
        return
    (x, y), (trunk_x, trunk_y) = surface.get_coordinates(window), trunk.tolist()
    leaf_noise = surface.sample_noise(rng.uniform(0.4, 1.2) * max(1, radius / 3), window)
    crown = radius**2 * (1 + 0.3 * leaf_noise) - (x - trunk_x) ** 2 - (y - trunk_y) ** 2
    crown_height = (0.6 * np.sqrt(crown.clip(0)) + rng.uniform(0.1, 0.4) * leaf_noise).astype(
        np.float32
    )
    palette = FOLIAGE_COLOURS if rng.random() < 0.88 else BARK_COLOURS + _AUTUMN_COLOURS
    colour = apply_tone(1 + 0.25 * leaf_noise, sample_colour(palette, rng))
    heights = np.where(crown > 0, crown_height + height, -1)
    surface.add_solid(window, heights, surface.compute_gradient(crown_height), colour, OCCLUDER)


def add_bare_tree(surface: Surface, trunk: np.ndarray, radius: float) -> None:
    """Draw branches within `radius` metres of `trunk` as the top layer, and their shadow."""
    rng = surface.rng
    size = max(4, round(2 * radius / surface.pixel_size))
    sprite = _draw_branches(int(rng.integers(_SPRITE_COUNT)))
    sprite = cv2.resize(sprite, (size, size), interpolation=cv2.INTER_AREA)

    def project_sprite(centre: np.ndarray, stretch: float) -> np.ndarray:
        matrix: np.ndarray = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)
        matrix[:, 0] *= stretch
        matrix[:, 2] = (centre - surface.box[:2]) / surface.pixel_size - matrix[:, :2].sum(
            1
        ) * size / 2
        return (cv2.warpAffine(sprite, matrix, surface.shape[::-1]) * rng.uniform(0.6, 1.6)).clip(
            0, 1
        )

    opacity = project_sprite(trunk, 1)
    bark = apply_tone(1 + 0.25 * surface.sample_noise(0.5), sample_colour(BARK_COLOURS, rng))
    surface.colour[:] = blend_images(surface.colour, bark, opacity)
    surface.part_codes[cv2.blur(opacity, (5, 5)) > 0.7] = OCCLUDER
    shadow = project_sprite(trunk + rng.normal(0, 0.7 * radius, 2), rng.uniform(1, 2.5))
    np.maximum(surface.shadow, shadow, out=surface.shadow)


@cache
def _draw_branches(seed: int) -> np.ndarray:
    """Return the opacity (h, w) of a random bare tree, seen from above."""
    rng = np.random.default_rng(seed)
    image = np.zeros((_SPRITE_SIZE, _SPRITE_SIZE), np.uint8)
    tips = np.full(int(rng.integers(4, 9)), (1 + 1j) * _SPRITE_SIZE / 2)
    angles = np.linspace(0, 2 * np.pi, len(tips), endpoint=False)
    for depth, thickness in enumerate((3, 2, 2, 1, 1, 1, 1)[: rng.integers(5, 8)]):
        angles = angles + rng.normal(0, 0.45, len(tips))
        lengths = 0.12 * _SPRITE_SIZE * 0.85**depth * rng.uniform(0.5, 1.3, len(tips))
        ends = tips + lengths * np.exp(1j * angles)
        segments = np.stack([tips, ends], 1).view(float).reshape(-1, 2, 2).astype(np.int32)
        cv2.polylines(image, list(segments), False, (255 - 22 * depth,), thickness, cv2.LINE_AA)
        tips, angles = ends.repeat(2), angles.repeat(2)
    return image.astype(np.float32) / 255
