"""A top-down raster of a plot, with a height, a gradient and a colour per pixel."""

import math
from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.random import Generator

Box = Sequence[float]  # min x, min y, max x, max y, in metres
Window = tuple[slice, slice]
Palette = Sequence[Sequence[int]]
FULL_WINDOW: Window = (slice(0, None), slice(0, None))
GROUND, ROOF, PANEL, OCCLUDER = range(4)  # part codes; trees and cloud are occluders

_NOISE_TILE_SIZE, _NOISE_SCALE = 512, 16  # pixels
_SUBPIXEL_BITS = 4


class Surface:
    """A height-buffered raster: solids are added in any order, and the highest is visible."""

    def __init__(self, box: Box, pixel: float, rng: Generator) -> None:
        self.box, self.pixel_size, self.rng = box, pixel, rng
        self.x = np.arange(box[0] + pixel / 2, box[2], pixel, dtype=np.float32)[None, :]
        self.y = np.arange(box[1] + pixel / 2, box[3], pixel, dtype=np.float32)[:, None]
        self.shape = (self.y.size, self.x.size)
        self.height = np.zeros(self.shape, np.float32)
        self.gradient = np.zeros((*self.shape, 2), np.float32)
        self.colour = np.zeros((*self.shape, 3), np.float32)
        self.shadow = np.zeros(self.shape, np.float32)  # 1 in shadows cast from off the plot
        self.part_codes = np.full(self.shape, GROUND, np.uint8)

    def get_window(self, points: np.ndarray) -> Window | None:
        """Return the window around `points` (k, 2), or None if it spans fewer than 3 pixels."""
        pixel_coordinates = (points - self.box[:2]) / self.pixel_size
        left, top = (max(0, int(edge) - 1) for edge in pixel_coordinates.min(axis=0).tolist())
        right, bottom = (int(edge) + 2 for edge in pixel_coordinates.max(axis=0).tolist())
        if min(right, self.shape[1]) - left < 3 or min(bottom, self.shape[0]) - top < 3:
            return None
        return slice(top, bottom), slice(left, right)

    def get_coordinates(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        return self.x[:, window[1]], self.y[window[0]]

    def sample_point(self) -> np.ndarray:
        return self.rng.uniform(self.box[:2], self.box[2:])

    def rasterise_polygon(self, corners: np.ndarray, window: Window = FULL_WINDOW) -> np.ndarray:
        """Return a uint8 mask over `window`: 1 inside the convex polygon `corners`, else 0."""
        mask = np.zeros(self.height[window].shape, np.uint8)
        offset = np.array([window[1].start, window[0].start], np.int32) << _SUBPIXEL_BITS
        _fill_convex_polygon(mask, self._to_fixed_point(corners) - offset, [1])
        return mask

    def sample_noise(self, scale: float, window: Window = FULL_WINDOW) -> np.ndarray:
        """Return fractal noise of unit variance, with features `scale` metres across."""
        step = min(_NOISE_SCALE * self.pixel_size / scale, _NOISE_SCALE)
        left, top = self.rng.random(2) * _NOISE_TILE_SIZE / 4
        matrix = np.array([[step, 0, left], [0, step, top]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, self.height[window].shape[::-1]
        return cv2.warpAffine(
            _generate_noise_tile(), matrix, size, flags=flags, borderMode=cv2.BORDER_WRAP
        )

    def sample_blotches(
        self, scale: float, coverage: float, window: Window = FULL_WINDOW
    ) -> np.ndarray:
        """Return a mask from 0 to 1 over about `coverage` of `window`, with soft or sharp edges."""
        threshold = math.log(1 / coverage - 1) / 1.7  # approximates the normal quantile
        return ((self.sample_noise(scale, window) - threshold) * self.rng.uniform(1, 6) + 0.5).clip(
            0, 1
        )

    def compute_gradient(self, height: np.ndarray) -> np.ndarray:
        """Return the gradient (h, w, 2) of the height field `height`."""
        scale, border = 0.5 / self.pixel_size, cv2.BORDER_REPLICATE
        gradient_x = cv2.Sobel(height, -1, 1, 0, ksize=1, scale=scale, borderType=border)
        gradient_y = cv2.Sobel(height, -1, 0, 1, ksize=1, scale=scale, borderType=border)
        return cv2.merge([gradient_x, gradient_y])

    def add_solid(
        self,
        window: Window,
        height: np.ndarray,
        gradient: np.ndarray,
        colour: np.ndarray,
        part_code: int,
    ) -> None:
        """Write a solid into `window`, wherever `height` exceeds the current height."""
        is_visible = height > self.height[window]
        for layer, values in (
            (self.height, height),
            (self.gradient, gradient),
            (self.colour, colour),
        ):
            cv2.copyTo(
                values.astype(np.float32, copy=False), is_visible.view(np.uint8), layer[window]
            )
        self.part_codes[window][is_visible] = part_code

    def fill_polygon(self, corners: np.ndarray, colour: np.ndarray) -> None:
        """Fill the convex polygon `corners` with `colour`."""
        _fill_convex_polygon(self.colour, self._to_fixed_point(corners), colour.tolist())

    def add_block(self, corners: np.ndarray, block_height: float, colour: np.ndarray) -> None:
        """Add a flat-topped block, `block_height` metres above the surface at its centre."""
        vertices = self._to_fixed_point(corners)
        column, row = ((vertices[0] + vertices[len(vertices) // 2]) >> _SUBPIXEL_BITS + 1).tolist()
        if 0 <= row < self.shape[0] and 0 <= column < self.shape[1]:
            _fill_convex_polygon(
                self.height, vertices, [float(self.height[row, column]) + block_height]
            )
            _fill_convex_polygon(self.gradient, vertices, [0, 0])
            _fill_convex_polygon(self.colour, vertices, colour.tolist())

    def _to_fixed_point(self, corners: np.ndarray) -> np.ndarray:
        pixel_coordinates = (corners - self.box[:2]) / self.pixel_size - 0.5
        return (pixel_coordinates * 2**_SUBPIXEL_BITS).astype(np.int32)


def sample_colour(palette: Palette, rng: Generator) -> np.ndarray:
    """Return a linear reflectance (3,) near a random 8-bit colour of `palette`."""
    colour = np.array(palette[int(rng.integers(len(palette)))]) * rng.uniform(0.8, 1.15)
    return ((colour + rng.normal(0, 3, 3)).clip(8, 255) / 255).astype(np.float32) ** 2


def apply_tone(tone: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Return an image (h, w, 3) of `colour` (3,) multiplied by `tone` (h, w)."""
    return cv2.transform(np.maximum(tone, 0.15).astype(np.float32, copy=False), colour[:, None])


def blend_images(background: np.ndarray, foreground: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Alpha-blend `foreground` over `background`, both (h, w, 3), with `opacity` (h, w)."""
    opacity = opacity.astype(np.float32, copy=False)
    return cv2.blendLinear(background, foreground, 1 - opacity, opacity)


def _fill_convex_polygon(layer: np.ndarray, vertices: np.ndarray, value: Sequence[float]) -> None:
    cv2.fillConvexPoly(layer, vertices, value, cv2.LINE_8, _SUBPIXEL_BITS)


@cache
def _generate_noise_tile() -> np.ndarray:
    """Return a seamless tile of fractal noise, with detail at all scales below `_NOISE_SCALE`."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(_NOISE_TILE_SIZE)] * 2))
    white_spectrum = np.fft.fft2(np.random.default_rng(0).standard_normal(frequency.shape))
    tile = np.fft.ifft2(white_spectrum / np.hypot(frequency, 0.4 / _NOISE_SCALE) ** 1.8).real
    return ((tile - tile.mean()) / tile.std()).astype(np.float32)
