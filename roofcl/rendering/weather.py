"""Snow and cloud."""

import cv2
import numpy as np

from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.surface import OCCLUDER, PANEL, ROOF, Surface, apply_tone, blend_images

_SNOW_REFLECTANCE = np.array([0.8, 0.82, 0.86], np.float32)
_MIN_OCCLUDING_OPACITY = 0.8


def add_snow(surface: Surface) -> None:
    """Cover the ground and the roofs with snow, which has melted more on some slopes."""
    rng = surface.rng
    depth = rng.uniform(-0.3, 2.5) + rng.uniform(0.1, 0.8) * surface.sample_noise(rng.uniform(1, 8))
    depth += cv2.transform(surface.gradient, rng.normal(0, 0.7, (1, 2)))
    # Leave height discontinuities (chimneys, parapets, eaves) uncovered.
    depth -= 3 * abs(surface.height - cv2.blur(surface.height, (3, 3))).clip(0, 1)
    opacity = depth.clip(0, rng.uniform(0.8, 1))
    snow = apply_tone(1 + 0.03 * surface.sample_noise(1), _SNOW_REFLECTANCE * rng.uniform(0.6, 1.1))
    surface.colour[:] = blend_images(surface.colour, snow, opacity)
    surface.part_codes[(surface.part_codes == PANEL) & (opacity > 0.6)] = ROOF


def add_cloud(radiance: np.ndarray, surface: Surface) -> np.ndarray:
    """Return `radiance` (h, w, 3) seen through a cloud, and mark its opaque part in `surface`."""
    rng = surface.rng
    density = rng.uniform(0.2, 1.5) + rng.uniform(0.1, 0.6) * surface.sample_noise(
        sample_log_uniform(8, 80, rng)
    )
    opacity = cv2.GaussianBlur(density, (0, 0), rng.uniform(1, 5)).clip(0, 1)
    tone = rng.uniform(0.5, 1.1) + rng.uniform(0, 0.08) * surface.sample_noise(30)
    surface.part_codes[opacity > _MIN_OCCLUDING_OPACITY] = OCCLUDER
    return blend_images(radiance, apply_tone(cv2.blur(tone, (5, 5)), _SNOW_REFLECTANCE), opacity)
