"""Illumination of a surface, and simulation of an aerial camera."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from roofcl.rendering.random import sample_log_uniform
from roofcl.rendering.surface import PANEL, ROOF, Surface

_OVERCAST_PROBABILITY = 0.1


@dataclass(frozen=True)
class AcquisitionParameters:
    """The lighting and viewing conditions of one image. Directions use the surface's axes."""

    sun_azimuth: float
    sun_elevation: float
    sky_intensity: float  # diffuse intensity, relative to a direct intensity of 1
    relief_displacement: tuple[float, float]  # metres of displacement per metre of height
    metres_per_pixel: float
    sky_blueness: float = 1.0  # 0 under an overcast sky
    gloss: float = 0.0  # the peak specular reflectance of roofs


def sample_acquisition(rng: Generator) -> AcquisitionParameters:
    displacement_x, displacement_y = rng.normal(0, max(0, rng.uniform(-0.05, 0.13)), 2).tolist()
    min_pixel_size, max_pixel_size = (0.05, 0.5) if rng.random() < 0.35 else (0.08, 0.33)
    is_overcast = rng.random() < _OVERCAST_PROBABILITY
    return AcquisitionParameters(
        sun_azimuth=rng.uniform(0, 2 * np.pi),
        sun_elevation=float(np.radians(rng.uniform(20, 62))),
        sky_intensity=sample_log_uniform(0.9, 4, rng)
        if is_overcast
        else sample_log_uniform(0.06, 0.5, rng),
        relief_displacement=(displacement_x, displacement_y),
        metres_per_pixel=sample_log_uniform(min_pixel_size, max_pixel_size, rng),
        sky_blueness=rng.uniform(0, 0.4) if is_overcast else rng.uniform(0.4, 1.7),
        gloss=max(0, rng.uniform(-0.08, 0.2)),
    )


def compute_radiance(surface: Surface, acquisition: AcquisitionParameters) -> np.ndarray:
    """Return the radiance (h, w, 3) from Lambert shading, gloss, shadows and sky light."""
    sun_direction = np.array(
        [np.cos(acquisition.sun_azimuth), np.sin(acquisition.sun_azimuth)], np.float32
    )
    sin_elevation, cos_elevation = (
        float(np.sin(acquisition.sun_elevation)),
        float(np.cos(acquisition.sun_elevation)),
    )
    gradient_x, gradient_y = cv2.split(surface.gradient)
    normal_z = 1 / np.sqrt(1 + gradient_x**2 + gradient_y**2)
    sunward_gradient = gradient_x * sun_direction[0] + gradient_y * sun_direction[1]
    direct = ((sin_elevation - cos_elevation * sunward_gradient) * normal_z).clip(0)
    direct *= _compute_sun_visibility(surface, sun_direction, sin_elevation / cos_elevation) * (
        1 - surface.shadow
    )
    # Ambient occlusion: a pixel below its surroundings receives less diffuse light.
    kernel_size = 2 * round(1 / surface.pixel_size) + 1
    relative_depth = (cv2.blur(surface.height, (kernel_size, kernel_size)) - surface.height).clip(
        0, 2
    )
    diffuse = acquisition.sky_intensity * (1 + normal_z) / 2 * (1 - 0.25 * relative_depth)
    tints = 1 + acquisition.sky_blueness * np.array([[0.03, -0.12], [0, 0], [-0.07, 0.22]])
    radiance = surface.colour * cv2.transform(
        cv2.merge([direct, diffuse]), tints / (sin_elevation + acquisition.sky_intensity)
    )
    if acquisition.gloss:  # Blinn-Phong, for a nadir view
        cos_halfway = (
            (1 + sin_elevation - cos_elevation * sunward_gradient)
            * normal_z
            / (2 + 2 * sin_elevation) ** 0.5
        )
        is_glossy = (surface.part_codes == ROOF) | (surface.part_codes == PANEL)
        highlight = cv2.pow(cos_halfway.clip(0), 12) * direct * is_glossy
        radiance += (acquisition.gloss / (sin_elevation + acquisition.sky_intensity) * highlight)[
            ..., None
        ]
    return radiance


def draw_walls(
    radiance: np.ndarray, surface: Surface, acquisition: AcquisitionParameters, eaves_height: float
) -> None:
    """Draw into `radiance` the one or two walls that an off-nadir view exposes."""
    shift = (
        np.array(acquisition.relief_displacement, np.float32) * eaves_height / surface.pixel_size
    )
    if abs(shift).max() < 0.5:
        return
    building_mask = (surface.height > 0.9 * eaves_height).astype(np.float32)
    wall_mask = (
        np.maximum(*(_shift_image(building_mask, shift * fraction) for fraction in (0.5, 1)))
        > building_mask + 0.5
    )
    brightness = surface.rng.uniform(0.05, 0.8) * (1 + 0.3 * surface.sample_noise(1)[wall_mask])
    radiance[wall_mask] = brightness.clip(0.02)[:, None]


def compute_distortion_maps(
    surface: Surface, acquisition: AcquisitionParameters, eaves_height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the source column and row (h, w) of each image pixel, for `cv2.remap`.

    The maps model relief displacement above `eaves_height`, and the edge distortion that
    orthorectification leaves.
    """
    height_in_pixels = (
        cv2.blur((surface.height - eaves_height).clip(0, 6), (5, 5)) / surface.pixel_size
    )
    rows, columns = np.indices(surface.shape, np.float32)
    distortion = max(0.0, surface.rng.uniform(-0.12, 0.06)) / surface.pixel_size
    if distortion:
        rows += distortion * surface.sample_noise(1.5)
        columns += distortion * surface.sample_noise(1.5)
    return columns - acquisition.relief_displacement[
        0
    ] * height_in_pixels, rows - acquisition.relief_displacement[1] * height_in_pixels


def simulate_camera(radiance: np.ndarray, downscale: float, rng: Generator) -> np.ndarray:
    """Return an 8-bit image of `radiance`, downsampled by `downscale`, with camera artefacts."""
    size = [max(4, round(side / downscale)) for side in radiance.shape[1::-1]]
    radiance = cv2.resize(radiance, size, interpolation=cv2.INTER_AREA)
    radiance = cv2.GaussianBlur(
        radiance, (0, 0), rng.uniform(0.25, 0.75 if downscale > 1 else 0.55)
    )
    haze = rng.uniform(0, 0.08) * (rng.random() < 0.65) * np.array([0.7, 1, 1.25])
    saturation = rng.uniform(0.5, 1.2) * (rng.random() > 0.02)
    saturation_matrix = saturation * np.eye(3) + (1 - saturation) / 3
    colour_cast = rng.normal(0, 0.07) * np.array([[0.7], [0.3], [-1.5]])
    exposure = np.exp(rng.uniform(-0.45, 0.85) + rng.normal(0, 0.02, (3, 1)) + colour_cast)
    radiance = cv2.transform(radiance, np.column_stack([exposure * saturation_matrix, haze])).clip(
        1e-5
    )
    if rng.random() < 0.6:  # compress the highlights instead of clipping them
        radiance = 1.45 * radiance / (1 + 0.6 * radiance)
    image: np.ndarray = 255 * cv2.pow(radiance, rng.uniform(0.42, 0.75))
    if rng.random() < 0.2:  # a contrast stretch, which may clip the shadows
        image = (image - rng.uniform(0, 0.6) * image.mean()).clip(0) * rng.uniform(1, 1.5)
    if rng.random() < 0.5:
        image += rng.uniform(0, 1.4) * (image - cv2.GaussianBlur(image, (0, 0), 1.3))
    image += rng.uniform(0, 2.2) * rng.standard_normal((*image.shape[:2], 1), dtype=np.float32)
    return _compress_jpeg(image, rng)


def render_map_tile(colour: np.ndarray, downscale: float, rng: Generator) -> np.ndarray:
    """Return an 8-bit map tile of the linear `colour` (h, w, 3), downsampled by `downscale`."""
    size = [max(4, round(side / downscale)) for side in colour.shape[1::-1]]
    image = 255 * np.sqrt(cv2.resize(colour, size, interpolation=cv2.INTER_AREA).clip(0, 1))
    return _compress_jpeg(image, rng) if rng.random() < 0.5 else image.astype(np.uint8)


def _compress_jpeg(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `image` as uint8, after JPEG compression at a random quality."""
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 99))]
    _, jpeg = cv2.imencode(".jpg", image.clip(0, 255).astype(np.uint8), quality)
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))


def _compute_sun_visibility(
    surface: Surface, sun_direction: np.ndarray, tan_elevation: float
) -> np.ndarray:
    """Return the sun's visibility (h, w): 1 in sunlight, 0 in shadow.

    Each iteration doubles the distance searched for an occluder.
    """
    horizon = surface.height
    for distance in (1, 2, 4, 8, 16, 32, 64):
        shifted_horizon = (
            _shift_image(horizon, sun_direction * distance)
            - distance * surface.pixel_size * tan_elevation
        )
        horizon = np.maximum(horizon, shifted_horizon)
    return (1.3 - 6 * (horizon - surface.height)).clip(0, 1)


def _shift_image(values: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return `values` sampled at `offset` (x, y) pixels from each pixel."""
    matrix = np.column_stack([np.eye(2), offset])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(values, matrix, values.shape[::-1], flags=flags)
