"""Tests of ridges, planes and colours against known geometry."""

import cv2
import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from rasterio.transform import Affine

from roofcl.inference.views import ADDITIONAL_VIEWS
from roofcl.planes.colour import estimate_roof_colours
from roofcl.planes.slopes import Slopes
from tests.factories import (
    CRS,
    make_footprint,
    make_transform,
    read_column,
    write_footprints,
    write_raster,
)
from tiles.batch import ChipBatch

EASTING_OFFSET = 250_000  # of the central meridian, where the grid convergence is 2.8 degrees
HOUSE_ANGLES = [0, 17, 64, 131]


def write_scene(crs=CRS, rotation=0):
    """Write houses and a uniform grey raster. Return the true azimuth of each long side."""
    houses = [
        make_footprint(EASTING_OFFSET + 30 * n, 0, 14, 8, degrees)
        for n, degrees in enumerate(HOUSE_ANGLES)
    ]
    frame = geopandas.GeoDataFrame({"building": range(4)}, geometry=houses, crs=CRS)
    corners = [shape.exterior.coords for shape in frame.to_crs(4326).geometry]
    true_azimuths = [
        pyproj.Geod(ellps="WGS84").inv(*ring[1], *ring[2])[0] % 180 for ring in corners
    ]
    frame = frame.to_crs(crs)
    frame.to_file("houses.gpkg", layer="buildings")
    west, south, east, north = frame.total_bounds
    centre, pixel_size = (
        Affine.translation((west + east) / 2, (south + north) / 2),
        (east - west) / 400,
    )
    transform = (
        centre
        * Affine.rotation(rotation)
        * Affine.scale(pixel_size, -pixel_size)
        * Affine.translation(-300, -300)
    )
    write_raster("grey.tif", np.full((600, 600, 3), 120, np.uint8), transform, crs)
    return np.array(true_azimuths)


def compute_angle_error(actual, expected, period):
    return abs((np.array(actual, float) - expected + period / 2) % period - period / 2)


@pytest.mark.parametrize(("crs", "turn"), [(CRS, 0), (CRS, 30), ("EPSG:3857", 0), ("EPSG:4326", 0)])
def test_azimuths_use_true_north_in_any_crs_and_grid(crs, turn, predict_with_mock):
    true_azimuths = write_scene(crs, turn)
    predict_with_mock("gabled", "grey.tif", "houses.gpkg", planes=True)
    assert (
        compute_angle_error(list(read_column("roof_ridge").values()), true_azimuths, 180).max()
        < 0.2
    )
    planes = geopandas.read_file("roofs.gpkg", layer="buildings_planes")
    assert planes.building_fid.value_counts().tolist() == [2] * 4
    assert planes["area"].tolist() == pytest.approx([56] * 8, abs=0.5)
    houses = geopandas.read_file("houses.gpkg").to_crs(4326).geometry[planes.building_fid - 1]
    centroids = [
        shapely.get_coordinates(shapely.centroid(geometries.values)).T
        for geometries in (houses, planes.to_crs(4326).geometry)
    ]
    outward = pyproj.Geod(ellps="WGS84").inv(*centroids[0], *centroids[1])[0]
    assert compute_angle_error(planes.azimuth, outward, 360).max() < 0.5


def test_hipped_roof_has_two_triangles_and_two_trapezia(predict_with_mock):
    write_scene()
    predict_with_mock("hipped", "grey.tif", "houses.gpkg", planes=True)
    for _, planes in geopandas.read_file("roofs.gpkg", layer="buildings_planes").groupby(
        "building_fid"
    ):
        assert sorted(planes.count_coordinates() - 1) == [3, 3, 4, 4]
        assert sorted(planes["area"]) == pytest.approx([16, 16, 40, 40], abs=2.5)


def test_ridge_follows_image_when_footprint_is_bounding_box(predict_with_mock):
    row, col = np.indices((1024, 1024)) - 512
    across = row * np.cos(np.radians(14)) + col * np.sin(np.radians(14))
    pixels = np.select([abs(across) > 60, across > 0], [40, 190], 110).astype(np.uint8)
    write_raster(
        "roof.tif", cv2.GaussianBlur(np.dstack([pixels] * 3), (0, 0), 1), make_transform(1 / 16)
    )
    write_footprints("box.gpkg", [make_footprint(32, 32, 14, 11)], building=[1])
    predict_with_mock("gabled", "roof.tif", "box.gpkg")
    assert read_column("roof_ridge", layer="box")[1] == pytest.approx(90 - 14, abs=2)


def make_slopes(shape, codes):
    pixels = np.full((1, 48, 48, 4), 255, np.uint8)
    chips = ChipBatch(pixels, np.array([[12, 8]]), np.array([[[12, 0, -6], [0, -8, 4]]], "f4"))
    codes = np.repeat(codes, 16 // len(codes))[:, None].repeat(16, axis=1)
    probabilities = 0.9 * (codes == np.arange(10)[:, None, None]) + 0.01
    return Slopes(chips, probabilities[None].astype("f4"), np.array([shape]), True, None)


@pytest.mark.parametrize(
    ("shape", "rows", "has_ridge", "flat_share"),
    [
        ("", [8, 4, 1, 1], True, 0.5),
        ("", [4, 4, 4, 4], False, 0),
        ("", [1, 1, 1, 1], False, 1),
        ("gabled", [1, 1, 1, 1], True, 0),
        ("flat", [8, 8, 4, 4], False, 1),
        ("flat", [1, 1, 1, 4], False, 1),
        ("pyramidal", [8, 8, 4, 4], False, 0),
        ("no_roof", [8, 8, 4, 4], False, np.nan),
    ],
)
def test_ridge_and_flat_fraction_are_consistent_with_class(shape, rows, has_ridge, flat_share):
    slopes = make_slopes(shape, rows)
    assert np.isfinite(slopes.compute_ridge_azimuths()[0]) == has_ridge
    np.testing.assert_array_equal(slopes.compute_flat_fractions(), [flat_share])


@pytest.mark.parametrize("view", ADDITIONAL_VIEWS)
def test_slopes_of_augmented_view_are_inverse_transformed(view):
    def compute_slope_maps(heights):
        down, right = np.gradient(-heights)
        steps = np.rint(np.arctan2(down, right) / (np.pi / 4)) % 8
        return (2 + steps == np.arange(10)[:, None, None])[None]

    heights = np.random.default_rng(0).random((9, 9))
    transformed = compute_slope_maps(view.transform(heights))
    np.testing.assert_array_equal(view.invert_maps(transformed), compute_slope_maps(heights))


def test_colour_excludes_shadows_highlights_missing_pixels_and_ground():
    pixels = np.full((1, 96, 96, 4), (250, 250, 250, 0), np.uint8)
    pixels[0, 8:88, 8:88] = 180, 90, 60, 255
    pixels[0, 8:50, 8:88, :3] = 50, 30, 35
    pixels[0, 60:72, 20:32, :3] = 255
    pixels[0, 8:88, 70:88] = 200, 200, 200, 254
    assert estimate_roof_colours(
        ChipBatch.without_frames(pixels, np.ones((1, 2))), None
    ).tolist() == ["#b45a3c"]
