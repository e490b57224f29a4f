"""Detect duplicate rasters: downloads often add a false-colour or greyscale copy of each."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import cv2
import numpy as np
import shapely

from tiles import framing, ground
from tiles.errors import UnreadableError
from tiles.imagery.sheets.raster_file import RasterFile

_FALSE_COLOUR = re.compile(r"(?<![a-z])(cir|irc|irg|nrg|nir|infrared)(?![a-z])", re.I)
_EXTENT_TOLERANCE = 0.02  # fraction of a raster's diagonal
_THUMBNAIL_SIZE, _SAMPLE_WINDOW_SIZE = 32, 192  # pixels, after and before resizing
_SAMPLE_POSITIONS = (0.5, 0.3, 0.7)
_MAX_STD_RATIO = 0.5


@dataclass
class DuplicateRasters:
    """Pairs of raster names: a duplicate, and the raster that is used instead."""

    false_colour: list[tuple[str, str]] = field(default_factory=list)  # excluded
    hidden: list[tuple[str, str]] = field(default_factory=list)  # used only to fill gaps


def filter_duplicates(sources: list[RasterFile]) -> tuple[list[RasterFile], DuplicateRasters]:
    """Return the `sources` to use, in their original order, and the duplicates found."""
    duplicates = DuplicateRasters()
    excluded_ids: set[int] = set()
    for group in _group_by_extent(sources):
        false_colour = _find_false_colour_sources(group)
        primary, *others = [source for source in group if source not in false_colour] or group
        if len(false_colour) < len(group):
            excluded_ids.update(map(id, false_colour))
            duplicates.false_colour += [
                (source.header.name, primary.header.name) for source in false_colour
            ]
        duplicates.hidden += [
            (source.header.name, primary.header.name)
            for source in others
            if source.get_fingerprint() != primary.get_fingerprint()
        ]
    return [source for source in sources if id(source) not in excluded_ids], duplicates


def _group_by_extent(sources: list[RasterFile]) -> list[list[RasterFile]]:
    """Return the groups of two or more `sources` that have the same extent."""
    corners = np.array([source.header.corners for source in sources])
    boxes = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    tolerances = _EXTENT_TOLERANCE * np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)
    points = shapely.points(boxes[:, :2])
    pairs = shapely.STRtree(points).query(points, "dwithin", tolerances)
    pairs = pairs[:, abs(boxes[pairs[0]] - boxes[pairs[1]]).max(axis=1) <= tolerances[pairs[0]]]
    group_indices = np.arange(len(sources))
    np.minimum.at(group_indices, *pairs)
    groups = defaultdict(list)
    for index in np.flatnonzero(np.bincount(group_indices)[group_indices] > 1):
        groups[group_indices[index], ground.format_crs(sources[index].header.crs)].append(
            sources[index]
        )
    return [group for group in groups.values() if len(group) > 1]


def _find_false_colour_sources(group: list[RasterFile]) -> list[RasterFile]:
    declared = list(filter(_is_declared_false_colour, group))
    if 0 < len(declared) < len(group):
        return declared
    with suppress(UnreadableError):
        samples = [_sample_pixels(source, group[0]) for source in group]
        return [
            source
            for source, pixels in zip(group, samples, strict=True)
            if any(_is_false_colour(pixels, reference) for reference in samples)
        ]
    return []


def _is_false_colour(pixels: np.ndarray, reference: np.ndarray) -> bool:
    """Return True if `pixels` show the red of `reference` as green, and its green as blue."""
    is_valid = (pixels[:, 3] == 255) & (reference[:, 3] == 255)
    if not is_valid.any():
        return False
    green_blue_difference, reference_differences = (
        np.diff(pixels[is_valid, 1:3].astype(int)),
        np.diff(reference[is_valid, :3].astype(int)),
    )
    shifted_std, unshifted_std = np.std(reference_differences - green_blue_difference, axis=0)
    return bool(shifted_std < _MAX_STD_RATIO * unshifted_std)


def _is_declared_false_colour(source: RasterFile) -> bool:
    bands = source.raster.bands
    is_grey = len(bands.colours) == 1 and not bands.palette
    return is_grey or source.raster.is_infrared or bool(_FALSE_COLOUR.search(source.header.name))


def _sample_pixels(source: RasterFile, reference: RasterFile) -> np.ndarray:
    """Return pixels (n, 4) of `source`, sampled along the diagonal of `reference`."""
    size = np.array([reference.header.width, reference.header.height])
    side = min(_SAMPLE_WINDOW_SIZE, size.min() / 4)
    frames = np.array(
        [
            np.column_stack([side * np.eye(2), fraction * size - side / 2])
            for fraction in _SAMPLE_POSITIONS
        ]
    )
    map_frames = framing.compose_affine(np.reshape(reference.header.transform, (2, 3)), frames)
    boxes = framing.compute_bounds(framing.compose_affine(source.header.to_pixels, map_frames))
    with source.open(boxes) as reader:
        windows = [reader.read(box, 1, 1)[0] for box in boxes]
    thumbnails = [
        cv2.resize(window, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
        for window in windows
    ]
    return np.reshape(thumbnails, (-1, 4))
