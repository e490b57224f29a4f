"""The same scene produces the same chips in every raster format."""

import os
from pathlib import Path

import cv2
import numpy as np
import pyproj
import pytest
import rasterio
import rasterio.shutil
from rasterio.transform import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

import roofcl
from tests.cli_runner import run_cli
from tests.factories import (
    CRS,
    capture_messages,
    make_footprint,
    make_transform,
    read_column,
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tests.tiles.mock_server import serve_files

HOUSES = [
    make_footprint(18, 18, degrees=20),
    make_footprint(44, 20, 14, 9, 75),
    make_footprint(32, 44, 20, 10, -30),
]


def make_scene():
    """Return a smooth image, which resampling barely changes, with one all-black roof."""
    coarse = np.random.default_rng(1).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    pixels = cv2.resize(coarse, (256, 256), interpolation=cv2.INTER_LINEAR).clip(20, 250)
    pixels[64:80, 60:84] = 0
    return pixels


def add_infrared_band(pixels):
    return np.dstack([pixels, np.maximum(pixels[..., 1], 128) - 128])


def write_with_world_file(name, world_path, prj_path=None):
    cv2.imwrite(name, make_scene()[..., ::-1])
    centred = make_transform() * Affine.translation(0.5, 0.5)
    Path(world_path).write_text(
        "\r\n".join(str(term) for term in np.array(centred)[[0, 3, 1, 4, 2, 5]])
    )
    if prj_path:
        Path(prj_path).write_text(pyproj.CRS(CRS).to_wkt("WKT1_ESRI"))
    return name


def write_warped(name, crs=CRS, transform=None, size=None, part=slice(None)):
    pixels = make_scene()[:, part]
    source = make_transform() * Affine.translation(part.start or 0, 0)
    if transform is None:
        bounds = rasterio.transform.array_bounds(*pixels.shape[:2], source)
        transform, *size = calculate_default_transform(CRS, crs, 2 * pixels.shape[1], 512, *bounds)
    target = np.zeros((3, size[1], size[0]), np.uint8)
    reproject(
        pixels.transpose(2, 0, 1),
        target,
        source,
        src_crs=CRS,
        dst_transform=transform,
        dst_crs=crs,
        resampling=Resampling.bilinear,
    )
    return write_raster(name, target.transpose(1, 2, 0), transform, crs)


def write_converted(name, driver, **options):
    rasterio.shutil.copy(write_raster("source.tif", make_scene()), name, driver, **options)
    return name


def write_mixed_directory():
    directory = Path("Befliegung [2024] é/Süd")
    directory.mkdir(parents=True)
    write_raster(directory / "LEFT (1).TIF", make_scene()[:, :130])
    write_raster(
        directory.parent / "right.Tiff",
        make_scene()[:, 130:],
        make_transform() * Affine.translation(130, 0),
    )
    cv2.imwrite("thumbnail.jpg", make_scene())
    os.rename("thumbnail.jpg", directory / "thumbnail.jpg")
    for name in ("readme.txt", "LEFT (1).TIF.aux.xml", "._LEFT (1).TIF"):
        (directory / name).write_text("<PAMDataset/>")
    return directory.parent


def write_12_bit_halves():
    left = write_raster("left.tif", make_scene()[:, :130].astype(np.uint16) * 16)
    right = make_scene()[:, 130:].astype(np.uint16) * 16
    return [left, write_raster("right.tif", right, make_transform() * Affine.translation(130, 0))]


ROTATED = (
    make_transform(0.2)
    * Affine.translation(160, 160)
    * Affine.rotation(25)
    * Affine.translation(-240, -240)
)
SOUTH_UP = make_transform() * Affine.translation(0, 256) * Affine.scale(1, -1)
RGB = ["red", "green", "blue"]
FORMAT_WRITERS = {
    "tiled": lambda: write_raster("a.tif", make_scene(), tiled=True, compress="lzw"),
    "cog": lambda: write_converted("a.tif", "COG", blocksize=128),
    "jpeg 2000": lambda: write_converted("a.jp2", "JP2OpenJPEG", quality=100, reversible=True),
    "vrt": lambda: write_converted("a.vrt", "VRT"),
    "png with world file and prj": lambda: write_with_world_file("a.png", "a.pgw", "a.prj"),
    "jpeg with world file": lambda: (write_with_world_file("a.jpg", "a.jgw"), {"raster_crs": CRS}),
    "wrong crs": lambda: (
        write_raster("a.tif", make_scene(), crs="EPSG:25833"),
        {"raster_crs": 25832},
    ),
    "tagged bgr": lambda: write_raster(
        "a.tif", make_scene()[..., ::-1], tags=RGB[::-1], photometric="minisblack"
    ),
    "untagged bgr": lambda: (write_raster("a.tif", make_scene()[..., ::-1]), {"bands": (3, 2, 1)}),
    "rgba": lambda: write_raster(
        "a.tif", np.dstack([make_scene(), np.full((256, 256), 255, np.uint8)])
    ),
    "infrared tagged as alpha": lambda: write_raster(
        "a.tif", add_infrared_band(make_scene()), tags=[*RGB, "alpha"]
    ),
    "five bands": lambda: write_raster(
        "a.tif", add_infrared_band(add_infrared_band(make_scene())), photometric="minisblack"
    ),
    "16 bits": lambda: write_raster("a.tif", make_scene().astype(np.uint16) * 257),
    "11 bits": lambda: write_raster("a.tif", make_scene().astype(np.uint16) * 8),
    "12 bits in two sheets": write_12_bit_halves,
    "float to 1": lambda: write_raster("a.tif", make_scene().astype(np.float32) / 255),
    "float to 255": lambda: write_raster("a.tif", make_scene().astype(np.float64), nodata=-9999),
    "south-up": lambda: write_raster("a.tif", make_scene()[::-1], SOUTH_UP),
    "rotated": lambda: write_warped("a.tif", CRS, ROTATED, (480, 480)),
    "degrees": lambda: write_warped("a.tif", "EPSG:4326"),
    "feet": lambda: write_warped("a.tif", "+proj=utm +zone=32 +ellps=GRS80 +units=us-ft"),
    "web mercator": lambda: write_warped("a.tif", "EPSG:3857"),
    "compound crs": lambda: write_raster("a.tif", make_scene(), crs="EPSG:25832+7837"),
    "sheets of two crss that overlap": lambda: [
        write_warped("a.tif", "EPSG:3857", part=slice(0, 140)),
        write_raster("b.tif", make_scene()[:, 110:], make_transform() * Affine.translation(110, 0)),
    ],
    "messy folder": write_mixed_directory,
    "glob with brackets": lambda: str(write_mixed_directory() / "**" / "*"),
}


@pytest.fixture
def houses():
    return write_footprints("houses.gpkg", HOUSES)


@pytest.fixture
def clean(houses):
    return tile_and_read_chips(write_raster("clean.tif", make_scene()), houses, workdir="clean")


@pytest.mark.parametrize("form", FORMAT_WRITERS)
def test_format_matches_reference_chips_and_probabilities(form, houses, clean, model):
    inputs = FORMAT_WRITERS[form]()
    imagery, options = inputs if isinstance(inputs, tuple) else (inputs, {})
    difference = abs(tile_and_read_chips(imagery, houses, **options) - clean)
    assert difference[..., :3].mean() < 2
    assert roofcl.status().tile.statuses == {"ok": 3}
    roofcl.predict(imagery, houses, model=model, exact=True, **options)
    roofcl.predict("clean.tif", houses, model=model, exact=True, output="clean.gpkg")
    actual, expected = (
        read_column("roof_p_gabled", name, "houses", "fid") for name in ("roofs.gpkg", "clean.gpkg")
    )
    assert actual == pytest.approx(expected, abs=0.2)  # not real roofs, so the class is arbitrary


def test_greyscale_and_palette_match_rgb(houses):
    grey = make_scene()[..., :1]
    expected = tile_and_read_chips(write_raster("three.tif", grey.repeat(3, axis=2)), houses)
    np.testing.assert_array_equal(
        tile_and_read_chips(write_raster("grey.tif", grey), houses), expected
    )
    with rasterio.open(write_raster("palette.tif", 255 - grey), "r+") as file:
        file.write_colormap(1, {index: (255 - index,) * 3 + (255,) for index in range(256)})
    np.testing.assert_array_equal(tile_and_read_chips("palette.tif", houses), expected)


def test_mosaic_shares_one_stretch():
    ramp = np.linspace(0.2, 1, 256)[None, :, None] * np.ones((256, 1, 3))
    rasters = [
        write_raster(
            f"{max_value}.tif",
            (ramp * max_value).astype(np.uint16),
            make_transform() * Affine.translation(0, 256 * row),
        )
        for row, max_value in enumerate((4000, 1000))
    ]
    bright, dark = tile_and_read_chips(
        rasters, write_footprints("two.gpkg", [make_footprint(32, 32), make_footprint(32, 96)])
    )
    assert bright[..., :3].mean() / dark[..., :3].mean() == pytest.approx(4, rel=0.05)


def write_with_nodata(encoding):
    """Write the scene with its lower 45%, which contains the third house, marked as missing."""
    pixels, valid = make_scene().clip(1), np.full((256, 256), 255, np.uint8)
    pixels[64:80, 60:84] = (0, 9, 0) if encoding == "nodata" else 0
    valid[140:] = 0
    if encoding == "alpha":
        return write_raster("a.tif", np.dstack([pixels, valid]), tags=[*RGB, "alpha"])
    if encoding == "mask":
        with rasterio.open(write_raster("a.tif", pixels), "r+") as file:
            file.write_mask(valid)
        return "a.tif"
    if encoding == "nan":
        return write_raster("a.tif", np.where(valid[..., None], pixels, np.nan).astype(np.float32))
    pixels[140:] = 255 if encoding == "white collar" else 0
    options = {"nodata": {"nodata": 0}, "jpeg collar": {"compress": "jpeg", "photometric": "ycbcr"}}
    return write_raster("a.tif", pixels, **options.get(encoding, {}))


@pytest.mark.parametrize(
    "kind", ["nodata", "nan", "alpha", "mask", "black collar", "white collar", "jpeg collar"]
)
def test_nodata_is_masked_but_black_roof_is_not(kind):
    footprints = write_footprints(
        "a.gpkg", [make_footprint(18, 18, 6, 4), make_footprint(44, 33), make_footprint(32, 46)]
    )
    assert tile_and_read_statuses(write_with_nodata(kind), footprints) == [
        "ok",
        "partial",
        "no_data",
    ]
    assert roofcl.open_chips()[0][40:56, 40:56, :3].max() < 15


def test_remote_cog_is_read_and_outputs_omit_token(houses, clean, model):
    with serve_files() as server:
        url = f"{server}/{write_converted('a.tif', 'COG')}?token=hush"
        assert run_cli("tile", url, houses)[0] == 0
        assert run_cli("predict", "--model", model, url, houses)[0] == 0
    np.testing.assert_array_equal(roofcl.open_chips()[2], clean[2])
    assert b"hush" not in Path("roofs.gpkg").read_bytes() + roofcl.report().read_bytes()


def test_corrupt_raster_is_reported_and_others_are_processed(houses, model):
    os.mkdir("sheets")
    write_raster("sheets/left.tif", make_scene()[:, :128])
    Path("sheets/right.tif").write_bytes(b"II*\0 cut short")
    for step in (["tile", "--size", 48], ["predict", "--model", model]):
        exit_code, stdout, _ = run_cli(*step, "sheets", houses)
        assert (
            exit_code == 3
            and "right.tif" in stdout
            and "ok 1" in stdout
            and "outside" not in stdout
        )


def test_ungeoreferenced_image_in_directory_is_skipped_with_warning(houses):
    with capture_messages() as messages:
        roofcl.tile(write_mixed_directory(), houses)
    assert "thumbnail.jpg" in messages[0]


def write_invalid_file(name):
    Path(name).write_bytes(b"not imagery")
    return name


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: write_invalid_file("a.ecw"), "ECW.*gdal_translate"),
        (lambda: write_invalid_file("a.SID"), "MrSID.*gdal_translate"),
        (lambda: write_invalid_file("a.tif"), "a.tif cannot be opened"),
        (lambda: write_with_world_file("a.png", "a.pgw"), "a.png.*--raster-crs"),
        (lambda: write_with_world_file("a.png", "elsewhere.pgw"), "not georeferenced.*world file"),
        (
            lambda: write_raster("a.tif", make_scene(), crs="EPSG:25833"),
            "span x 500.*25832.*spans x 500.*25833",
        ),
        (lambda: write_raster("a.tif", make_scene()[:8, :8], make_transform(10)), "3 too_small"),
        (
            lambda: [
                write_raster("a.tif", make_scene()),
                write_raster("dsm.tif", np.ones((9, 9, 1), "f4")),
            ],
            "dsm.tif.*elevation",
        ),
    ],
)
def test_unusable_imagery_error_reports_cause(make, cause, houses):
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.tile(make(), houses)
