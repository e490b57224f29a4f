"""Rescale 16-bit and floating-point imagery to 8 bits, consistently across a mosaic."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from tiles.errors import UnreadableError
from tiles.imagery.sheets.gdal import open_raster
from tiles.imagery.sheets.raster import RasterInfo

_MAX_SAMPLED_RASTERS = 24
_SAMPLED_WINDOWS = 96
_WINDOW_SIZE = 96


@dataclass(frozen=True)
class Stretch:
    """The input values that map to 0 and 256."""

    low: float = 0.0
    high: float = 256.0

    def apply(self, values: np.ndarray) -> np.ndarray:
        scaled = (values.astype(np.float32) - self.low) * (256 / (self.high - self.low))
        return np.nan_to_num(scaled, copy=False).clip(0, 255).astype(np.uint8)

    @classmethod
    def from_rasters(cls, rasters: Sequence[RasterInfo]) -> "Stretch":
        sampled_rasters = rasters[:: -(-len(rasters) // _MAX_SAMPLED_RASTERS)]
        windows_per_side = max(2, int(np.sqrt(_SAMPLED_WINDOWS / len(sampled_rasters))))
        samples = [
            values
            for raster in sampled_rasters
            for values in _sample_values(raster, windows_per_side)
        ]
        if not any(values.size for values in samples):
            return cls(0, 1 if rasters[0].dtype.startswith("float") else 2**16)
        low, high = np.percentile(np.concatenate(samples), [0.1, 99.9]).tolist()
        # Scaling by the bit depth (11, 12, 16; 1 or 255 for floats) recovers the 8-bit original.
        ceiling = 2.0 ** np.ceil(np.log2(max(high, 1e-9)))
        if high == low or (low >= 0 and high - low > ceiling / 4):
            return cls(0, float(ceiling))
        return cls(low, high)


def _sample_values(raster: RasterInfo, windows_per_side: int) -> Iterator[np.ndarray]:
    """Yield the valid values of a grid of small windows, stopping at the first read error."""
    fractions = (np.arange(windows_per_side) + 0.5) / windows_per_side
    size = raster.header.width, raster.header.height
    width, height = min(_WINDOW_SIZE, size[0]), min(_WINDOW_SIZE, size[1])
    path, options = raster.open_arguments.path, dict(raster.open_arguments.options)
    with suppress(RasterioError, UnreadableError), open_raster(path, **options) as dataset:
        for y_fraction, x_fraction in product(fractions, fractions):
            left, top = int(x_fraction * (size[0] - width)), int(y_fraction * (size[1] - height))
            window = Window(left, top, width, height)
            values = dataset.read(raster.bands.colours, window=window)
            missing = raster.bands.compute_missing_mask(dataset, window, values)
            values = (values if missing is None else values[:, ~missing]).ravel()
            # Undeclared nodata borders take the extreme values of the data type.
            yield values[(values != 0) & (values != np.int64(65535))].astype(np.float64)
