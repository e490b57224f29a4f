"""Decode a tile's bytes to pixels."""

import re

import cv2
import numpy as np
import simplejpeg

_JPEG_MAGIC = b"\xff\xd8"
_IMAGE_PATTERN = re.compile(
    _JPEG_MAGIC + rb".*\xff\xd9|\x89PNG.*IEND|RIFF|GIF8|II\*\0|MM\0\*", re.DOTALL
)
_TO_RGBA = {1: cv2.COLOR_GRAY2RGBA, 3: cv2.COLOR_BGR2RGBA, 4: cv2.COLOR_BGRA2RGBA}


def is_image(content: bytes) -> bool:
    """Return True if `content` has an image's start and end markers. It may still be corrupt."""
    return bool(_IMAGE_PATTERN.match(content))


def decode_tile(content: bytes) -> np.ndarray:
    """Return RGBA pixels, 0 in all four channels where missing. Raise `ValueError` if corrupt."""
    if content.startswith(_JPEG_MAGIC):
        return simplejpeg.decode_jpeg(content, "RGBA")  # OpenCV decodes lost data as grey
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != np.uint8:
        raise ValueError("The tile is not a decodable 8-bit image.")
    pixels = cv2.cvtColor(pixels, _TO_RGBA[np.atleast_3d(pixels).shape[2]])
    opaque = cv2.threshold(cv2.extractChannel(pixels, 3), 127, 255, cv2.THRESH_BINARY)[1]
    cv2.insertChannel(opaque, pixels, 3)
    return cv2.bitwise_and(pixels, pixels, mask=opaque)
