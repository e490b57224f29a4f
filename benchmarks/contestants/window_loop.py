"""Baseline chip extraction: one resampled rasterio window per building."""

from collections.abc import Iterator
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.enums import Resampling
from rasterio.windows import from_bounds

SIZE = 96


def read_window_chips(
    imagery: Path, buildings: geopandas.GeoDataFrame
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each building's row index and north-up chip (3, 96, 96).

    For a fair comparison, each raster is opened once and its buildings are read from north to
    south. Seams, other CRSs and missing pixels are ignored, which only saves time.
    """
    bounds = buildings.bounds.to_numpy()
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    half_sizes = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) * 1.15 / 2
    index = shapely.STRtree(shapely.points(centres))
    for path in sorted(imagery.iterdir()):
        with rasterio.open(path) as raster:
            rows = index.query(shapely.box(*raster.bounds))
            for row in rows[np.argsort(-centres[rows, 1])]:
                window = from_bounds(
                    *centres[row] - half_sizes[row],
                    *centres[row] + half_sizes[row],
                    raster.transform,
                )
                yield (
                    row,
                    raster.read(
                        (1, 2, 3),
                        window=window,
                        out_shape=(3, SIZE, SIZE),
                        resampling=Resampling.bilinear,
                    ),
                )
