"""Composite per-building images from the imagery sources that cover them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tiles import framing, warp
from tiles.errors import UnreadableError
from tiles.imagery.source import Header, Reader, Source
from tiles.outlines import Outlines
from tiles.windows import ReadRequest, plan_reads


@dataclass(frozen=True)
class Window:
    """A window of pixels read from a source."""

    source: Source
    box: np.ndarray  # in the source's pixels
    level: tuple[int, int]  # overview factor and downsampling factor
    pixels: np.ndarray
    matrix: np.ndarray  # affine transform from source pixels to window pixels


class Canvas:
    """One RGBA image of any size per building. Alpha is the imagery coverage."""

    def __init__(
        self, images: Sequence[np.ndarray], window: Window | None = None, rough: bool = False
    ) -> None:
        """Wrap images that must be zero-filled, reusing the pixels of another canvas's `window`."""
        count = len(images)
        self.images, self.allow_downsampling = images, rough
        self.window = window  # the largest window read so far
        self.sizes = np.reshape([image.shape[1::-1] for image in images], (count, 2))
        self.is_painted = np.zeros(count, bool)
        self.is_covered = np.zeros(count, bool)
        self.has_failed = np.zeros(count, bool)
        self.pixel_metres = np.full(count, np.inf)  # of the finest source intersecting each image
        self.source_frames: list[tuple[Header, np.ndarray]] = []
        self.unreadable: set[str] = set()

    def paint(
        self,
        sources: Sequence[Source],
        outlines: Outlines,
        frames: np.ndarray,
        fetch_fraction: float = 1.0,
    ) -> None:
        """Fill the images from `sources`. `frames` map to each building's ground coordinates.

        On-demand sources fetch only the central `fetch_fraction` of each image's width.
        """
        frames_by_crs = {
            crs: framing.compose_affine(outlines.compute_transforms_to(crs), frames)
            for crs in {source.header.crs for source in sources}
        }
        areas = abs(np.linalg.det(frames[:, :, :2]))
        for source in sources:
            header = source.header
            self._paint_source(
                source,
                framing.compose_affine(header.to_pixels, frames_by_crs[header.crs]),
                areas,
                fetch_fraction,
            )

    def clip_to_sources(self, row: int, pixels: np.ndarray) -> np.ndarray:
        """Return the mask `pixels` of image `row`, restricted to the extents of the sources."""
        points = (np.argwhere(pixels)[:, ::-1] + 0.5) / self.sizes[row]
        inside = np.zeros(len(points), bool)
        for header, frames in self.source_frames:
            x, y = frames[row, :, :2] @ points.T + frames[row, :, 2:]
            inside |= (x >= 0) & (x < header.width) & (y >= 0) & (y < header.height)
        mask = pixels.copy()
        mask[pixels] = inside
        return mask

    def _paint_source(
        self, source: Source, frames: np.ndarray, areas: np.ndarray, fetch_fraction: float
    ) -> None:
        """Fill the uncovered pixels from `source`. `frames` map to its pixel coordinates."""
        header, boxes = source.header, framing.compute_bounds(frames)
        self.source_frames.append((header, frames))
        size = header.width, header.height
        intersects = (boxes[:, 2:] > 0).all(axis=1) & (boxes[:, :2] < size).all(axis=1)
        rows = np.flatnonzero(intersects & ~self.is_covered)
        if not len(rows):
            return
        pixel_metres = np.sqrt(areas[rows] / abs(np.linalg.det(frames[rows, :, :2])))
        self.pixel_metres[rows] = np.minimum(self.pixel_metres[rows], pixel_metres)
        if self.window and self.window.source is source:
            rows = self._paint_from_cache(self.window, rows, frames)
        if len(rows):
            inset = (1 - fetch_fraction) / 2 * (boxes[rows, 2:] - boxes[rows, :2])
            with source.open(boxes[rows] + np.hstack([inset, -inset])) as reader:
                for read in plan_reads(
                    header, frames[rows], self.sizes[rows], self.allow_downsampling
                ):
                    self._read_and_paint(source, reader, read, rows[read.chip_indices], frames)

    def _paint_from_cache(self, window: Window, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Paint `rows` from the cached `window`, and return the rows that still need a read."""
        boxes = framing.compute_bounds(frames[rows])
        inside = (boxes[:, :2] >= window.box[:2]) & (boxes[:, 2:] <= window.box[2:])
        is_cache_hit = inside[:, 0] & inside[:, 1]
        for read in plan_reads(
            window.source.header, frames[rows], self.sizes[rows], self.allow_downsampling
        ):
            is_cache_hit[read.chip_indices] &= (
                read.overview,
                read.downsample_factor,
            ) == window.level
        self._paint_window(window, rows[is_cache_hit], frames)
        return rows[~is_cache_hit]

    def _read_and_paint(
        self,
        source: Source,
        reader: Reader,
        read: ReadRequest,
        rows: np.ndarray,
        frames: np.ndarray,
    ) -> None:
        boxes, level = framing.compute_bounds(frames[rows]), (read.overview, read.downsample_factor)
        box = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
        try:
            window = Window(source, box, level, *reader.read(box, *level))
        except UnreadableError as error:
            if len(rows) == 1:
                self.has_failed[rows] = True
                self.unreadable.add(error.name)
            else:  # retry per building, so that one corrupt block does not fail the whole cell
                for row in rows[:, None]:
                    self._read_and_paint(source, reader, read, row, frames)
            return
        self._paint_window(window, rows, frames)
        if not self.window or window.pixels.size > self.window.pixels.size:
            self.window = window

    def _paint_window(self, window: Window, rows: np.ndarray, frames: np.ndarray) -> None:
        previous_images = {row: self.images[row].copy() for row in rows[self.is_painted[rows]]}
        images = [self.images[row] for row in rows.tolist()]
        to_window = framing.compose_affine(window.matrix, frames[rows])
        warp.warp_chips(window.pixels, to_window, images, self.sizes[rows])
        for row, above in previous_images.items():
            self.images[row][:] = _composite_images(above, self.images[row])
        self.is_painted[rows] = True
        # In a pixel viewed as a little-endian uint32, alpha is the most significant byte.
        self.is_covered[rows] = [image.view("<u4").min() >> 24 == 255 for image in images]


def _composite_images(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return `above` plus as much of `below` as its remaining alpha allows.

    Along a seam each raster covers part of a pixel; the parts sum to the value from a single
    raster.
    """
    weight = np.minimum(1, (255 - above[..., 3:]) / np.maximum(1, below[..., 3:]))
    return np.rint(above + weight * below).clip(0, 255)
