"""Rendering of a roof's geometry and covering onto a surface."""

import math

import cv2
import numpy as np

from roofcl.rendering.coverings import Covering
from roofcl.rendering.plans.wings import Roof
from roofcl.rendering.surface import ROOF, Surface, Window, apply_tone, blend_images

_SHEET_TONE_PERIOD = 48  # sheets along each axis before their tones repeat


def render_roof(surface: Surface, roof: Roof, covering: Covering) -> None:
    window = surface.get_window(np.concatenate([wing.corners for wing in roof]))
    if window is None:
        return
    height, gradient, ridge_weights = _compute_roof_geometry(surface, roof, window)
    tone, sheet_noise = _compute_sheet_texture(surface, roof, covering, gradient, window)
    tone += covering.stain_strength * surface.sample_noise(surface.rng.uniform(0.8, 6), window)
    tone += (0.005 + 0.1 * covering.wear * surface.rng.random() ** 3) * surface.sample_noise(
        0.25, window
    )
    if roof[0].slope:
        if covering.material == "thatch":  # thatch has a wide, irregular ridge
            ridge_weights = (
                cv2.GaussianBlur(ridge_weights, (0, 0), 0.25 / surface.pixel_size) * 2.5 * tone**3
            )
        tone += covering.ridge_contrast * ridge_weights
        if len(roof) > 1 and surface.rng.random() < 0.6:
            tone += surface.rng.uniform(-0.5, 0.6) * _find_valleys(surface, height, roof[0].slope)
        # Faces weather unevenly, so they differ in tone even under an overcast sky.
        weathering = surface.rng.normal(0, 0.09 / roof[0].slope, (1, 2))
        tone += cv2.transform(gradient, weathering).clip(-0.3)
    colour = apply_tone(tone, covering.colour)
    if covering.dirt_fraction > 0.01:
        noise_scale = surface.rng.uniform(0.15, 0.8) * roof[0].width
        dirt = surface.sample_blotches(
            noise_scale, covering.dirt_fraction, window
        ) * surface.rng.uniform(0.25, 0.9)
        if covering.material == "tin":  # rust varies per sheet
            is_rusted = (
                sheet_noise + 0.6 * surface.sample_noise(0.6, window)
                > 1.5 - 3 * covering.dirt_fraction
            )
            dirt = (dirt / 2 + is_rusted * surface.rng.uniform(0.2, 1)).clip(0, 1)
        elif roof[0].slope:  # moss depends on the slope's direction
            dirt *= (1 + cv2.transform(gradient, surface.rng.normal(0, 1, (1, 2)))).clip(0, 1.1)
        colour = blend_images(colour, apply_tone(tone, covering.dirt_colour), dirt)
    if covering.border_width:
        roof_mask = (height > 0).view(np.uint8)
        edge_distance = cv2.distanceTransform(roof_mask, cv2.DIST_L2, 3) * surface.pixel_size
        border = ((covering.border_width - edge_distance) / surface.pixel_size + 1).clip(
            0, 1
        ) * roof_mask
        colour = blend_images(colour, apply_tone(tone, covering.border_colour), border)
        height += covering.parapet_height * border
    surface.add_solid(window, height, gradient, colour, ROOF)


def _compute_roof_geometry(
    surface: Surface, roof: Roof, window: Window
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the height, gradient and ridge weight of the highest wing at each pixel.

    The ridge weight is from 0 to 1, and is highest on ridges and hips.
    """
    x, y = surface.get_coordinates(window)
    height, ridge_weights = np.zeros((2, y.size, x.size), np.float32)
    gradient = np.zeros((y.size, x.size, 2), np.float32)
    for wing in roof:
        wing_mask = surface.rasterise_polygon(wing.corners, window)
        if not wing.slope:
            np.maximum(height, wing_mask * np.float32(wing.eaves), out=height)
            continue
        wing_height = (wing.compute_rise(x, y) + wing.eaves).astype(np.float32, copy=False)
        is_visible = wing_mask & (wing_height > height + 1e-3)
        curvature = cv2.Laplacian(wing_height, -1, scale=-1 / (wing.slope * surface.pixel_size))
        curvature[[0, -1]] = curvature[:, [0, -1]] = 0
        for layer, values in (
            (height, wing_height),
            (gradient, surface.compute_gradient(wing_height)),
            (ridge_weights, curvature),
        ):
            cv2.copyTo(values, is_visible, layer)
    ridge_cap_width = surface.rng.uniform(0.15, 0.35) / surface.pixel_size  # pixels
    if ridge_cap_width > 1.5:
        ridge_weights = cv2.blur(ridge_weights, (round(ridge_cap_width),) * 2) * ridge_cap_width
    return height, gradient, ridge_weights.clip(0, 1) * min(1.0, ridge_cap_width)


def _find_valleys(surface: Surface, height: np.ndarray, slope: float) -> np.ndarray:
    """Return weights (h, w) from 0 to 1, which are highest in the valleys between faces."""
    return (cv2.Laplacian(height, -1, scale=1 / (slope * surface.pixel_size)) * (height > 0)).clip(
        0, 1
    )


def _compute_sheet_texture(
    surface: Surface, roof: Roof, covering: Covering, gradient: np.ndarray, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tone (h, w) of sheets or tiles aligned with each slope, and per-sheet noise.

    The noise (h, w) is normally distributed, and constant within a sheet.
    """
    rng, (x, y) = surface.rng, surface.get_coordinates(window)
    if not (covering.seam_contrast or covering.course_contrast or covering.sheet_contrast):
        return np.ones(gradient.shape[:2], np.float32), np.zeros(gradient.shape[:2], np.float32)
    if roof[0].slope:
        uphill_x, uphill_y = cv2.split(gradient)
        magnitude = cv2.magnitude(uphill_x, uphill_y) + 1e-6
        uphill_x, uphill_y = uphill_x / magnitude, uphill_y / magnitude
    else:
        angle = roof[0].angle + int(rng.integers(2)) * math.pi / 2
        uphill_x, uphill_y = np.array([math.cos(angle), math.sin(angle)], np.float32)
    along = (x * uphill_y - y * uphill_x) / covering.sheet_size[0] + rng.random()
    down = (x * uphill_x + y * uphill_y) / covering.sheet_size[1] + rng.random()
    noise_table = rng.standard_normal((_SHEET_TONE_PERIOD, _SHEET_TONE_PERIOD), dtype=np.float32)
    if covering.sheet_size[1] > 1:  # sheets in the same column have correlated tones
        noise_table = 0.7 * (noise_table + noise_table[0])
    sheet_noise = cv2.remap(noise_table, along, down, cv2.INTER_NEAREST, borderMode=cv2.BORDER_WRAP)
    tone = 1 + covering.sheet_contrast * sheet_noise
    for contrast, position, spacing in zip(
        (covering.seam_contrast, covering.course_contrast),
        (along, down),
        covering.sheet_size,
        strict=True,
    ):
        if contrast and spacing > 2.2 * surface.pixel_size:
            line_distance = abs(position - np.floor(position) - 0.5) * spacing
            tone += contrast * (1 - line_distance / max(0.12, surface.pixel_size)).clip(0)
    return tone, sheet_noise
