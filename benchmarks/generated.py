"""Synthetic imagery and footprints of any size, for timing only, not for measuring accuracy."""

import os
from pathlib import Path

import cv2
import geopandas
import numpy as np
import rasterio
import shapely
from rasterio.transform import Affine

from benchmarks.scenes import Scene
from roofcl.rendering.town import render_town

CRS = "EPSG:25832"
JPEG = {
    "tiled": True,
    "blockxsize": 512,
    "blockysize": 512,
    "compress": "jpeg",
    "photometric": "ycbcr",
}
_WEST, _NORTH = 400_000, 5_800_000
_ROOF_COLOURS = (200, 110, 80), (40, 40, 50), (215, 215, 210)


def generate_scene(
    directory: Path,
    raster_count: int,
    raster_size: int,
    pixel_size: float,
    building_count: int,
    suffix: str = ".tif",
    **layout: object,
) -> Scene:
    """Write a scene to `directory`: a grid of `raster_count` rasters, with random houses inside.

    Each raster is `raster_size` pixels square, at `pixel_size` metres per pixel. `layout` holds
    rasterio's creation options.
    """
    scene = Scene(directory)
    scene.imagery.mkdir(parents=True)
    photo = render_town(36).image
    photo = cv2.resize(photo, None, fx=0.2 / pixel_size, fy=0.2 / pixel_size)
    repeats = -(-raster_size // min(photo.shape[:2]))
    extent_metres = raster_size * pixel_size
    photo = np.tile(photo, (repeats, repeats, 1))[:raster_size, :raster_size].copy()
    # Draw a roof for each footprint: footprints that match nothing would be rejected.
    for index, ring in enumerate(
        _generate_house_corners(extent_metres, -(-building_count // raster_count))
    ):
        outline = np.rint(ring * [1, -1] / pixel_size).astype(np.int32)
        cv2.fillConvexPoly(photo, outline, _ROOF_COLOURS[index % len(_ROOF_COLOURS)])
    pixels = photo.transpose(2, 0, 1)
    corners = np.stack(
        np.divmod(np.arange(raster_count), int(np.ceil(np.sqrt(raster_count))))[::-1], 1
    ) * [
        extent_metres,
        -extent_metres,
    ] + [_WEST, _NORTH]
    content = b""
    for index, (west, north) in enumerate(corners.tolist()):
        path = scene.imagery / f"{index}{suffix}"
        transform = Affine(pixel_size, 0, west, 0, -pixel_size, north)
        if content:  # encoding the same pixels again would take longer than the benchmark
            path.write_bytes(content)
            with (
                rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
                rasterio.open(path, "r+") as file,
            ):
                file.transform = transform
            continue
        with rasterio.open(
            path,
            "w",
            width=raster_size,
            height=raster_size,
            count=3,
            dtype="uint8",
            crs=CRS,
            transform=transform,
            **layout,
        ) as file:
            file.write(pixels)
        content = path.read_bytes()
    write_houses(scene.footprints, corners, extent_metres, building_count)
    os.sync()
    return scene


def _generate_house_corners(extent_metres: float, count: int) -> np.ndarray:
    """Return house corners (count, 4, 2), in metres east and north of a raster's upper left."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(12, extent_metres - 12, (count, 2)) * [1, -1]
    half_sizes = rng.uniform([5, 4], [8, 5], (count, 2))
    rings = (half_sizes[:, :1] * [1, -1, -1, 1] + 1j * half_sizes[:, 1:] * [1, 1, -1, -1]) * np.exp(
        1j * rng.uniform(0, np.pi, (count, 1))
    )
    return np.stack([rings.real, rings.imag], 2) + centres[:, None]


def write_houses(path: Path, corners: np.ndarray, extent_metres: float, count: int) -> None:
    rng = np.random.default_rng(0)
    rings = corners[:, None, None] + _generate_house_corners(
        extent_metres, -(-count // len(corners))
    )
    polygons = shapely.polygons(rings.reshape(-1, 4, 2)[:count])
    polygons = shapely.segmentize(polygons, 4)  # about 14 corners, as a cadastre's outlines have
    columns = {"building": np.arange(count), "use": rng.choice(["home", "shop", "shed"], count)}
    geopandas.GeoDataFrame(columns, geometry=polygons, crs=CRS).to_file(path, layer="buildings")
