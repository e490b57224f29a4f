"""Roof thumbnails: north up, with the true aspect ratio and a separate vector outline."""

import base64
from dataclasses import dataclass

import cv2
import numpy as np

from tiles.batch import ChipBatch
from tiles.contact_sheet import encode_jpeg
from tiles.framing import ChipSpec, compose_affine

GRID_SPEC = ChipSpec(256, "north-up", margin_share=0.2, margin_metres=2)
DETAIL_SPEC = ChipSpec(512, "north-up", margin_share=1.0, margin_metres=24)
_WARP_SIZE = 160  # pixels; a chip has no finer detail
_BACKGROUND_COLOUR = (27, 31, 36)
_SIMPLIFY_TOLERANCE = 1.2  # maximum distance in pixels between an outline and the mask's contour


@dataclass(frozen=True)
class Thumbnail:
    image: str  # a data URL
    outline: str  # an SVG path, in a 100 x 100 view box
    metres: float  # width on the ground


def render_thumbnails(chips: ChipBatch) -> list[Thumbnail]:
    """Return a thumbnail per chip, undoing its rotation and stretch to the footprint."""
    return list(map(_render_thumbnail, chips.pixels, _get_frames(chips)))


def render_north_up_thumbnails(chips: ChipBatch) -> list[Thumbnail]:
    """Return a thumbnail per chip, for `chips` that were extracted north up."""
    thumbnails = []
    for pixels, missing, frame in zip(chips.pixels, chips.missing_masks, chips.frames, strict=True):
        image = np.where(missing[..., None], _BACKGROUND_COLOUR, pixels[..., :3]).astype(np.uint8)
        thumbnails.append(_encode_thumbnail(image, _trace_rings(pixels), abs(frame[0, 0])))
    return thumbnails


def _get_frames(chips: ChipBatch) -> np.ndarray:
    """Return the chips' frames. Format 1 stores none, so only its aspect ratio is restored."""
    unrotated = np.zeros_like(chips.frames)
    unrotated[:, 0, 0], unrotated[:, 1, 1] = chips.sides[:, 0], -chips.sides[:, 1]
    return np.where(np.isnan(chips.frames), unrotated, chips.frames).astype(float)


def _render_thumbnail(pixels: np.ndarray, frame: np.ndarray) -> Thumbnail:
    rings = _trace_rings(pixels) or [np.array([[0.0, 0.0], [1.0, 1.0]])]
    ground_points = np.vstack(rings) @ frame[:, :2].T + frame[:, 2]
    low, high = ground_points.min(axis=0), ground_points.max(axis=0)
    metres = (high - low).max() * (1 + GRID_SPEC.margin_share) + GRID_SPEC.margin_metres
    east, north = (low + high) / 2
    to_square = np.array([[1, 0, metres / 2 - east], [0, -1, metres / 2 + north]]) / metres
    chip_to_square = compose_affine(to_square, frame)

    matrix = chip_to_square * _WARP_SIZE
    matrix[:, :2] /= len(pixels)
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's origin is a pixel centre
    image = cv2.warpAffine(
        np.ascontiguousarray(pixels[..., :3]),
        matrix,
        (_WARP_SIZE, _WARP_SIZE),
        borderValue=_BACKGROUND_COLOUR,
    )
    return _encode_thumbnail(
        image, [ring @ chip_to_square[:, :2].T + chip_to_square[:, 2] for ring in rings], metres
    )


def _trace_rings(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the rings of the footprint mask, in the chip's unit square."""
    mask = (pixels[..., 3] > 127).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    smoothed = (cv2.approxPolyDP(contour, _SIMPLIFY_TOLERANCE, True)[:, 0] for contour in contours)
    return [(ring + 0.5) / len(pixels) for ring in smoothed]


def _encode_thumbnail(image: np.ndarray, rings: list[np.ndarray], metres: float) -> Thumbnail:
    path = "".join(
        "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in 100 * ring) + "Z" for ring in rings
    )
    encoded = base64.b64encode(encode_jpeg(image)).decode()
    return Thumbnail(f"data:image/jpeg;base64,{encoded}", path, float(metres))
