"""Rendering of a small town as an orthophoto with footprints."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from roofcl.rendering.camera import AcquisitionParameters, compute_radiance
from roofcl.rendering.coverings import sample_covering
from roofcl.rendering.plans.buildings import generate_building
from roofcl.rendering.plans.footprint import compute_union_outline, simulate_footprint
from roofcl.rendering.plot import render_building
from roofcl.rendering.surface import Surface

SHAPE_FRACTIONS = {"gabled": 0.5, "flat": 0.2, "hipped": 0.2, "pyramidal": 0.1}
_PLOT_SIZE = 26.0  # metres
_STREET_WIDTH = 7.0  # after every second row of plots, and every fifth column
_HEDGE_RADIANCE = (0.035, 0.06, 0.028)
_ASPHALT_RADIANCE = 0.13


@dataclass(frozen=True)
class Town:
    image: np.ndarray  # RGB, north up
    metres_per_pixel: float
    footprints: list[np.ndarray]  # corners, in metres east and south of the upper left corner
    shapes: list[str]


def render_town(count: int, seed: int = 0, metres_per_pixel: float = 0.2) -> Town:
    rng = np.random.default_rng(seed)
    acquisition = AcquisitionParameters(2.0, np.radians(42), 0.3, (0.0, 0.0), metres_per_pixel)
    counts = np.ceil(np.multiply(list(SHAPE_FRACTIONS.values()), count)).astype(int)
    shapes = rng.permutation(np.repeat(list(SHAPE_FRACTIONS), counts)[-count:]).tolist()
    row, column = np.divmod(np.arange(count), int(np.ceil(np.sqrt(count))))
    corners = np.stack(
        [
            column * _PLOT_SIZE + (column // 5 + 1) * _STREET_WIDTH,
            row * _PLOT_SIZE + (row // 2 + 1) * _STREET_WIDTH,
        ],
        1,
    )
    width, height = np.ceil(
        (corners.max(axis=0) + _PLOT_SIZE + _STREET_WIDTH) / metres_per_pixel
    ).astype(int)
    radiance = np.full((height, width, 3), _ASPHALT_RADIANCE, np.float32)

    footprints, plot_pixels = [], round(_PLOT_SIZE / metres_per_pixel)
    for shape, corner in zip(shapes, corners, strict=True):
        left, top = np.rint(corner / metres_per_pixel).astype(int)
        radiance[top : top + plot_pixels, left : left + plot_pixels], footprint = _render_plot(
            shape, acquisition, plot_pixels, rng
        )
        footprints.append(footprint + np.multiply([left, top], metres_per_pixel))
    radiance *= 1 + 0.04 * rng.standard_normal((height, width, 1), dtype=np.float32)
    image = 255 * np.sqrt(cv2.GaussianBlur(radiance, (0, 0), 0.5).clip(0, 1))
    return Town(image.astype(np.uint8), metres_per_pixel, footprints, shapes)


def _render_plot(
    shape: str, acquisition: AcquisitionParameters, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Render one randomly rotated house, under the town's common sun direction.

    Return the plot's radiance (size, size, 3), and the footprint (k, 2) in metres within the plot.
    """
    building = generate_building(shape, rng, "house")
    while np.hypot(*building.corners.T).max() > _PLOT_SIZE / 2 - 1:
        building = generate_building(shape, rng, "house")
    angle, pixel_size = (
        rng.normal(0, 0.25) + rng.integers(4) * np.pi / 2,
        acquisition.metres_per_pixel,
    )
    half_extent = 0.72 * _PLOT_SIZE  # covers the plot at any rotation
    surface = Surface((-half_extent, -half_extent, half_extent, half_extent), pixel_size, rng)
    render_building(building, sample_covering(shape, building.building_type, rng), [], surface)
    surface.shadow[:] = 0  # no other object is near enough to cast a shadow
    rotated_acquisition = replace(acquisition, sun_azimuth=acquisition.sun_azimuth - angle)
    rotation: np.ndarray = cv2.getRotationMatrix2D(
        ((surface.shape[0] - 1) / 2,) * 2, -np.degrees(angle), 1
    )
    rotation[:, 2] -= (surface.shape[0] - size) / 2
    radiance = cv2.warpAffine(
        compute_radiance(surface, rotated_acquisition), rotation, (size, size)
    )
    cv2.rectangle(radiance, (0, 0), (size - 1, size - 1), _HEDGE_RADIANCE, round(1 / pixel_size))
    return radiance, compute_union_outline(
        simulate_footprint(building, rng, error=0.25)
    ) @ rotation[:, :2].T + _PLOT_SIZE / 2
