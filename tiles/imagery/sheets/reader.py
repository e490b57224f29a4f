"""Read any raster file as 8-bit RGBA, in which a missing pixel is 0 in all four channels."""

from contextlib import ExitStack
from typing import Self

import cv2
import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from tiles.errors import UnreadableError
from tiles.imagery.fill import Grid, clear_fill
from tiles.imagery.sheets.gdal import OutageError, create_gdal_env, open_raster, wrap_read_errors
from tiles.imagery.sheets.jpeg_tiles import JpegTiles
from tiles.imagery.sheets.raster import JPEG_2000, RasterInfo
from tiles.imagery.sheets.stretch import Stretch
from tiles.imagery.sheets.vrt import MemberValidator

_STRIP_PIXELS = 2**24
# The georeferencing is already known, and the CRS lookup dominates the cost of opening a raster.
_SKIP_GEOREFERENCING_DRIVERS = ("GTiff", JPEG_2000)


class RasterReader(ExitStack):
    """One thread's handles on a raster; GDAL handles are not thread-safe.

    Reads never use GDAL's resampling, which zeroes RGB where infrared is tagged as alpha.
    """

    def __init__(self, raster: RasterInfo, stretch: Stretch, shows_fill: bool = False) -> None:
        super().__init__()
        self.raster, self.stretch, self._skip_fill_detection = raster, stretch, shows_fill
        self._size = np.array([raster.header.width, raster.header.height])
        self._datasets: dict[int, DatasetReader] = {}
        self._jpeg_tiles: dict[DatasetReader, JpegTiles] = {}
        self._member_validator = MemberValidator(raster.members, self._size)
        self._persistent_error: UnreadableError | None = None  # avoids retries for each building

    def __enter__(self) -> Self:
        self.enter_context(create_gdal_env())
        return self

    def read(self, box: np.ndarray, overview: int, shrink: int) -> tuple[np.ndarray, np.ndarray]:
        if self._persistent_error:
            raise self._persistent_error
        dataset = self._open_dataset(overview)
        size = np.array([dataset.width, dataset.height])
        scale = size / self._size
        start = np.floor(box[:2] * scale - 2 * shrink).clip(0, size - 1).astype(int)
        start -= start % shrink  # so that all windows downsample to the same grid
        stop = (np.ceil(box[2:] * scale / shrink + 2) * shrink).clip(start + 1, size).astype(int)
        window = Window(*start.tolist(), *(stop - start).tolist())
        self._member_validator.validate_window(dataset, window)
        try:
            with wrap_read_errors(self.raster.header.name):
                pixels = self._read_pixels(dataset, window, shrink)
                if not self._skip_fill_detection:
                    clear_fill(pixels, start // shrink, self._create_grid(dataset, shrink))
        except UnreadableError as error:
            # An open dataset would keep serving the corrupt block from its cache.
            self._datasets.pop(overview).close()
            self._jpeg_tiles.pop(dataset, None)
            if isinstance(error, OutageError) and not self.raster.members:
                self._persistent_error = error
            raise self._member_validator.localise_error(dataset, window, error) from None
        return pixels, np.column_stack([np.diag(scale), -start]) / shrink

    def _open_dataset(self, overview: int) -> DatasetReader:
        if overview not in self._datasets:
            raster = self.raster
            options: dict[str, object] = {
                "driver": raster.driver,
                **dict(raster.open_arguments.options),
            }
            if overview > 1:
                options["overview_level"] = raster.header.overviews.index(overview)
            if raster.driver in _SKIP_GEOREFERENCING_DRIVERS:
                options["georef_sources"] = "NONE"
            try:
                dataset = self.enter_context(open_raster(raster.open_arguments.path, **options))
            except UnreadableError as error:
                self._persistent_error = error
                raise
            self._datasets[overview] = dataset
            if overview == 1 and raster.has_jpeg_tiles and raster.bands.colours == (1, 2, 3):
                self._jpeg_tiles[dataset] = JpegTiles(dataset)
        return self._datasets[overview]

    def _create_grid(self, dataset: DatasetReader, shrink: int) -> Grid:
        size = np.array([dataset.width, dataset.height])

        def read(box: np.ndarray) -> np.ndarray:
            start, stop = np.minimum(box.reshape(2, 2) * shrink, size)
            window = Window(*start.tolist(), *(stop - start).tolist())
            self._member_validator.validate_window(dataset, window)
            return self._read_pixels(dataset, window, shrink)

        factor = shrink * self._size[0] / size[0]
        return Grid(-(-size // shrink), lambda: factor * self.raster.header.pixel_metres, read)

    def _read_pixels(self, dataset: DatasetReader, window: Window, shrink: int) -> np.ndarray:
        """Return the RGBA pixels of `window`, with declared nodata set to 0."""
        bands, tiles = self.raster.bands, self._jpeg_tiles.get(dataset)
        can_decode_directly = tiles and (
            shrink == 1 or (tiles.can_downsample(shrink) and not bands.masked)
        )
        if tiles and can_decode_directly and (pixels := tiles.read(window, shrink)) is not None:
            missing = bands.compute_missing_mask(dataset, window, pixels.transpose(2, 0, 1)[:3])
        elif shrink == 1:
            pixels, missing = self._decode_window(dataset, window)
        else:
            return self._read_downsampled(dataset, window, shrink)
        if missing is not None:
            pixels[missing] = 0
        return pixels

    def _read_downsampled(self, dataset: DatasetReader, window: Window, shrink: int) -> np.ndarray:
        """Read and downsample `window` in strips, since it may not fit in memory."""
        strip_height = shrink * max(1, _STRIP_PIXELS // (window.width * shrink))
        strips = []
        for top in range(0, window.height, strip_height):
            height = min(strip_height, window.height - top)
            strip = Window(window.col_off, window.row_off + top, window.width, height)
            padding = (0, -height % shrink), (0, -window.width % shrink), (0, 0)
            pixels = self._read_pixels(dataset, strip, 1)
            pixels = np.pad(pixels, padding, "edge") if np.any(padding) else pixels
            size = pixels.shape[1] // shrink, pixels.shape[0] // shrink
            strips.append(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        return np.vstack(strips)

    def _decode_window(
        self, dataset: DatasetReader, window: Window
    ) -> tuple[np.ndarray, np.ndarray | None]:
        bands = self.raster.bands
        values = dataset.read(bands.colours, window=window)
        missing = bands.compute_missing_mask(dataset, window, values)
        if bands.palette:
            entries = dataset.colormap(bands.colours[0])
            table = np.array([entries[index] for index in range(len(entries))], np.uint8)
            table[table[:, 3] == 0] = 0
            return table.take(values[0], axis=0, mode="clip"), missing
        planes = list(values if values.dtype == np.uint8 else map(self.stretch.apply, values))
        opaque = np.full_like(planes[0], 255)
        return cv2.merge([*planes * (3 // len(planes)), opaque]), missing
