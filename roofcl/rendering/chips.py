"""Rendering of synthetic chips, with the same framing and warping code as real chips."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from roofcl.rendering.camera import (
    AcquisitionParameters,
    compute_distortion_maps,
    compute_radiance,
    draw_walls,
    render_map_tile,
    sample_acquisition,
    simulate_camera,
)
from roofcl.rendering.coverings import Covering, sample_covering
from roofcl.rendering.graphics import draw_pattern, draw_street_map
from roofcl.rendering.plans.buildings import Building, generate_building
from roofcl.rendering.plans.footprint import (
    compute_bounding_box,
    select_mapped_part,
    simulate_footprint,
)
from roofcl.rendering.plans.neighbours import sample_neighbours
from roofcl.rendering.plot import BEARING_COUNT, FLAT_SLOPE, render_building
from roofcl.rendering.random import sample_log_uniform, sample_weighted
from roofcl.rendering.roofless import render_roofless_plot
from roofcl.rendering.surface import OCCLUDER, PANEL, Surface
from roofcl.rendering.weather import add_cloud, add_snow
from roofcl.shapes import NO_ROOF, UNKNOWN
from tiles import framing, warp
from tiles.batch import mark_missing
from tiles.framing import ChipSpec

# Auxiliary labels of a rendered roof. Training on them preserves features that custom classes may
# need, and that training on the shape alone would discard.
TRAITS = ("cross wing", "annex", "pitched annex", "metal", "clay", "concrete", "weathered", "solar")
LABEL_MAP_SIZE = 64  # pixels
_MAX_RENDER_SIZE = 112  # a higher resolution would be lost in the chip
_MIN_WIDTH_PIXELS = 18
_GRAPHIC_RENDERERS = {"street map": draw_street_map, "pattern": draw_pattern}
# The relative frequencies of the subjects labelled UNKNOWN, and of the footprint types
_UNKNOWN_SUBJECTS = {
    "street map": 9,
    "pattern": 5,
    "sawtooth": 2,
    "barrel": 1,
    "dome": 1,
    "cone": 1,
}
_FOOTPRINT_TYPES = {"outline": 72, "part": 8, "box": 5, "rotated box": 15}
_GAP_PROBABILITY, _SNOW_PROBABILITY, _CLOUD_PROBABILITY = 0.04, 0.035, 0.025
_MAX_BLACK_LEVEL = 10  # of 255; darker pixels count as occluded
# The probability that a chip is labelled UNKNOWN, by the occluded fraction of its footprint. It
# trains a low confidence for occluded roofs, regardless of the scene's class priors.
_OCCLUDED_FRACTIONS, _UNKNOWN_PROBABILITIES = (0.6, 0.95), (0.0, 0.7)


class RenderedChip(NamedTuple):
    pixels: np.ndarray  # (size, size, 4), as a real chip
    sides: np.ndarray  # the footprint's length and width in metres
    shape: str  # the class label
    # (2, h, w): slope codes as in `plot`, with bearings in chip coordinates; and the part
    # codes of `surface`
    label_maps: np.ndarray
    traits: list[bool]


def render_chip(shape: str, seed: int, spec: ChipSpec) -> RenderedChip:
    """Return a random roof of `shape`, under conditions that do not depend on `shape`.

    No chip is rejected for being illegible: that would make illegibility a cue for a class.
    """
    rng = np.random.default_rng(seed)
    subject = sample_weighted(_UNKNOWN_SUBJECTS, rng) if shape == UNKNOWN else shape
    building = generate_building(NO_ROOF if subject in _GRAPHIC_RENDERERS else subject, rng)
    acquisition = sample_acquisition(rng)
    polygons = _sample_footprint(building, rng)
    frames, footprint_sizes = framing.compute_frames([np.concatenate(polygons)], spec)

    bounds = framing.compute_bounds(frames)[0] + [-0.6, -0.6, 0.6, 0.6]
    image_pixel_size = min(acquisition.metres_per_pixel, footprint_sizes.min() / _MIN_WIDTH_PIXELS)
    surface_pixel_size = float(
        max(np.sqrt((bounds[2:] - bounds[:2]).prod()) / _MAX_RENDER_SIZE, image_pixel_size / 2)
    )
    surface = Surface(bounds.tolist(), surface_pixel_size, rng)
    if subject in _GRAPHIC_RENDERERS:
        _GRAPHIC_RENDERERS[subject](surface, building)
        image = render_map_tile(
            surface.colour, max(1, image_pixel_size / surface_pixel_size) * rng.uniform(1, 2), rng
        )
        labels, traits = np.zeros((*surface.shape, 2), np.uint8), [False] * (len(TRAITS) - 1)
    else:
        radiance, labels, traits = _render_plot(surface, building, acquisition, subject != NO_ROOF)
        image = simulate_camera(radiance, max(1, image_pixel_size / surface_pixel_size), rng)

    to_surface = np.column_stack([np.eye(2), -bounds[:2]]) / surface_pixel_size
    surface_frames = framing.compose_affine(to_surface, frames)
    image_frames = surface_frames * np.divide(image.shape[1::-1], surface.shape[::-1])[:, None]
    colours = np.empty((spec.size, spec.size, 3), np.uint8)
    warp.warp_chips(image, image_frames, [colours], spec.size)
    slopes, parts = _warp_labels(labels, surface_frames[0])
    mask = _rasterise_footprint(polygons, frames, spec.size)
    parts[cv2.blur(_resize_to_labels(colours).max(axis=2), (5, 5)) < _MAX_BLACK_LEVEL] = OCCLUDER
    if rng.random() < _GAP_PROBABILITY:
        _add_missing_pixels(colours, mask, parts, rng)

    footprint_parts = parts[_resize_to_labels(mask) > 127]
    part_fractions = np.bincount(footprint_parts, minlength=OCCLUDER + 1) / len(footprint_parts)
    if rng.random() < np.interp(
        part_fractions[OCCLUDER], _OCCLUDED_FRACTIONS, _UNKNOWN_PROBABILITIES
    ):
        shape = UNKNOWN
    traits.append(bool(part_fractions[PANEL] > 0.01))
    pixels = np.dstack([colours, mask])
    return RenderedChip(pixels, footprint_sizes[0], shape, np.stack([slopes, parts]), traits)


def _sample_footprint(building: Building, rng: Generator) -> list[np.ndarray]:
    """Return the convex pieces (k, 2) of a random footprint for `building`."""
    polygons = simulate_footprint(building, rng, error=sample_log_uniform(0.1, 1.2, rng))
    match sample_weighted(_FOOTPRINT_TYPES, rng):
        case "part":
            return select_mapped_part(polygons, building.main_wing, rng)
        case "box":
            return compute_bounding_box(polygons, 0)
        case "rotated box":  # an axis-aligned box around a building that does not face north
            return compute_bounding_box(polygons, rng.uniform(0, np.pi))
    return polygons


def _render_plot(
    surface: Surface, building: Building, acquisition: AcquisitionParameters, has_roof: bool
) -> tuple[np.ndarray, np.ndarray, list[bool]]:
    """Return the radiance (h, w, 3) and labels (h, w, 2) in the camera's view, and the traits."""
    rng = surface.rng
    if has_roof:
        covering = sample_covering(building.main_wing.shape, building.building_type, rng)
        slopes = render_building(building, covering, sample_neighbours(building, rng), surface)
        traits = _compute_traits(building, covering)
    else:
        render_roofless_plot(surface, building)
        slopes, traits = np.zeros(surface.shape, np.uint8), [False] * (len(TRAITS) - 1)
    if rng.random() < _SNOW_PROBABILITY:
        add_snow(surface)
    radiance = compute_radiance(surface, acquisition)
    if has_roof:
        draw_walls(radiance, surface, acquisition, building.main_wing.eaves)
    if rng.random() < _CLOUD_PROBABILITY:
        radiance = add_cloud(radiance, surface)
    source_maps, border = (
        compute_distortion_maps(surface, acquisition, building.main_wing.eaves),
        cv2.BORDER_REPLICATE,
    )
    radiance = cv2.remap(radiance, *source_maps, cv2.INTER_LINEAR, borderMode=border)
    labels = cv2.remap(
        cv2.merge([slopes, surface.part_codes]), *source_maps, cv2.INTER_NEAREST, None, border
    )
    return radiance, labels, traits


def _resize_to_labels(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (LABEL_MAP_SIZE, LABEL_MAP_SIZE))


def _warp_labels(labels: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and part codes of `labels` (h, w, 2), resampled into `frame`.

    The bearings are transformed by the frame's rotation and scale.
    """
    axes = frame[:, :2] / LABEL_MAP_SIZE
    matrix = np.column_stack([axes, frame[:, 2] + axes.sum(axis=1) / 2 - 0.5])
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    slopes, parts = cv2.split(cv2.warpAffine(labels, matrix, (LABEL_MAP_SIZE,) * 2, flags=flags))
    angles = np.arange(BEARING_COUNT) * (2 * np.pi / BEARING_COUNT)
    x, y = axes.T @ [np.cos(angles), np.sin(angles)]
    bearings = np.rint(np.arctan2(y, x) * (BEARING_COUNT / (2 * np.pi))) % BEARING_COUNT
    codes = np.append(np.arange(FLAT_SLOPE + 1), FLAT_SLOPE + 1 + bearings).astype(np.uint8)
    return codes[slopes.astype(int)], parts


def _rasterise_footprint(polygons: list[np.ndarray], frames: np.ndarray, size: int) -> np.ndarray:
    mask = np.zeros((size, size), np.uint8)
    for polygon in polygons:
        ring = framing.to_unit_square(frames, polygon, np.zeros(len(polygon), int))
        warp.draw_mask(mask, [warp.to_fixed_point(ring, size)])
    return mask


def _add_missing_pixels(
    colours: np.ndarray, mask: np.ndarray, parts: np.ndarray, rng: Generator
) -> None:
    """Simulate the imagery's edge: fill beyond a random line with the mean colour or a collar."""
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.5 else rng.integers(4) * np.pi / 2
    edge_offset = rng.uniform(0, 0.4)

    def compute_gap_mask(size: int) -> np.ndarray:
        coordinates = np.linspace(-0.5, 0.5, size)
        return coordinates * np.cos(angle) + coordinates[:, None] * np.sin(angle) > edge_offset

    gap_mask = compute_gap_mask(len(colours))
    if rng.random() < 0.8:
        colours[gap_mask] = colours[~gap_mask].mean(axis=0)
        mark_missing(mask, gap_mask)
    else:
        colours[gap_mask] = rng.choice([0, 255])
    parts[compute_gap_mask(len(parts))] = OCCLUDER


def _compute_traits(building: Building, covering: Covering) -> list[bool]:
    return [
        len(building.roof) > 1,
        bool(building.annexes),
        any(roof[0].shape in ("gabled", "hipped") for roof in building.annexes),
        covering.material in ("tin", "painted metal"),
        covering.material == "clay",
        covering.material == "concrete",
        covering.dirt_fraction > 0.15,
    ]
