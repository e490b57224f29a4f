"""Simulation of a building's mapped footprint, with mapping errors."""

import cv2
import numpy as np
from numpy.random import Generator

from roofcl.rendering.plans.buildings import Building
from roofcl.rendering.plans.wings import Wing
from roofcl.rendering.random import sample_sign


def simulate_footprint(building: Building, rng: Generator, error: float) -> list[np.ndarray]:
    """Return the footprint as convex polygons (k, 2), inset from the eaves.

    It is displaced by about `error` metres.
    """
    extent = np.ptp(building.corners, axis=0)
    rotation = cv2.getRotationMatrix2D((0, 0), rng.normal(0, 20 * error / extent.max()), 1)[:, :2]
    scale = 1 - (rng.uniform(-0.15, 0.6) + rng.normal(0, 0.1, 2)) * 2 / extent.clip(8)
    offset = rng.normal(0, error, 2).clip(-0.18 * extent, 0.18 * extent)
    return [(wing.corners * scale) @ rotation + offset for wing in building.wings]


def select_mapped_part(polygons: list[np.ndarray], main: Wing, rng: Generator) -> list[np.ndarray]:
    """Return the part of the footprint `polygons` that a cadastre maps as a separate building.

    That is one half of a long `main` wing, as of a semi-detached house, or else the main wing with
    only some of the others.
    """
    is_long = main.length > max(11, 1.2 * main.width)
    if is_long and main.shape in ("flat", "gabled", "hipped") and rng.random() < 0.5:
        half_plane = main.get_rectangle(100 * sample_sign(rng), 0, 200, 400).astype(np.float32)
        clipped = (
            cv2.intersectConvexConvex(polygon.astype(np.float32), half_plane)
            for polygon in polygons
        )
        return [corners[:, 0].astype(float) for area, corners in clipped if area > 1] or polygons
    return [polygons[0], *(polygon for polygon in polygons[1:] if rng.random() < 0.4)]


def compute_bounding_box(polygons: list[np.ndarray], angle: float) -> list[np.ndarray]:
    """Return the bounding box of `polygons` at `angle`, as from a detector or coarse mapping."""
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = np.concatenate(polygons) @ axes.T
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]]) @ axes]


def compute_union_outline(polygons: list[np.ndarray], step: float = 0.05) -> np.ndarray:
    """Return the corners (k, 2) of the union of `polygons`, rasterised at `step` metres."""
    origin = np.concatenate(polygons).min(axis=0)
    pixel_polygons = [np.rint((polygon - origin) / step).astype(np.int32) for polygon in polygons]
    mask = np.zeros(np.concatenate(pixel_polygons).max(axis=0)[::-1] + 1, np.uint8)
    for polygon in pixel_polygons:
        cv2.fillConvexPoly(mask, polygon, (1,))
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.approxPolyDP(max(contours, key=cv2.contourArea), 2, True)[:, 0] * step + origin
