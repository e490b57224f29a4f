"""Save a synthetic town as a GeoTIFF and a GeoPackage of footprints."""

from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.transform import Affine

from roofcl.rendering.town import Town
from tiles.atomic import atomic_write

CRS = "EPSG:25832"
_WEST = 400_000.0
_NORTH = 6_030_000.0


def save_town(town: Town, imagery: Path, footprints: Path, labelled: float) -> None:
    """Write `town` to the files `imagery` and `footprints`.

    Column `roof_type` holds the shapes of the fraction `labelled` of the buildings; `truth` holds
    all.
    """
    height, width, _ = town.image.shape
    transform = Affine(town.metres_per_pixel, 0, _WEST, 0, -town.metres_per_pixel, _NORTH)
    profile = {"width": width, "height": height, "count": 3, "dtype": "uint8", "tiled": True}
    with (
        atomic_write(imagery) as temporary_path,
        rasterio.open(
            temporary_path,
            "w",
            "GTiff",
            crs=CRS,
            transform=transform,
            compress="deflate",
            **profile,
        ) as file,
    ):
        file.write(town.image.transpose(2, 0, 1))
    label_mask = np.random.default_rng(1).permutation(len(town.shapes)) < labelled * len(
        town.shapes
    )
    columns = {
        "building": np.arange(1, len(label_mask) + 1),
        "roof_type": [
            shape if is_labelled else None
            for shape, is_labelled in zip(town.shapes, label_mask, strict=True)
        ],
        "truth": town.shapes,
    }
    polygons = [shapely.Polygon(corners * [1, -1] + [_WEST, _NORTH]) for corners in town.footprints]
    with atomic_write(footprints) as temporary_path:
        frame = geopandas.GeoDataFrame(columns, geometry=polygons, crs=CRS)
        frame.to_file(temporary_path, layer="buildings", VERSION="1.2")
