"""Imagery as distributed: fill, duplicates, unusual bands, archives and multi-raster files."""

import os
import shutil
import zipfile
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.transform import Affine

import roofcl
from tests.factories import (
    CRS,
    capture_messages,
    make_footprint,
    make_texture,
    make_transform,
    run_sql,
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tests.tiles.test_imagery_formats import (
    HOUSES,
    RGB,
    make_scene,
    write_warped,
    write_with_world_file,
)
from tiles.imagery.mosaic import open_mosaic

JPEG = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True}


@pytest.fixture
def houses():
    return write_footprints("houses.gpkg", HOUSES)


@pytest.fixture
def clean(houses):
    return tile_and_read_chips(write_raster("clean.tif", make_scene()), houses, workdir="clean")


def make_background():
    """Return a textured image of 200 m by 200 m."""
    return cv2.resize(make_texture(50, 50), (800, 800))


# Grey value and rectangle: left, top, right and bottom in pixels
FILLS = {
    "a bay in one side": [(0, (0, 300, 450, 420))],
    "a white bay": [(255, (380, 330, 460, 800))],
    "white inside black": [(255, (0, 0, 500, 800)), (0, (0, 0, 60, 800))],
    "white that only black joins to the edge": [(0, (0, 0, 800, 200)), (255, (300, 200, 500, 450))],
    "a bay round a bend": [(0, (100, 0, 140, 400)), (0, (100, 330, 460, 400))],
}


@pytest.mark.parametrize("layout", [{}, JPEG], ids=["plain", "jpeg"])
@pytest.mark.parametrize("form", FILLS)
def test_fill_touching_edge_is_masked_in_every_window(form, layout):
    pixels, expected = make_background(), np.zeros((800, 800), bool)
    for grey, (left, top, right, bottom) in FILLS[form]:
        pixels[top:bottom, left:right], expected[top:bottom, left:right] = grey, True
    source = open_mosaic([write_raster("a.tif", pixels, **layout)]).sources[0]
    for box in np.array([[0, 0, 800, 800], [370, 310, 470, 430], [400, 350, 430, 380]]):
        with source.open(box[None]) as reader:
            actual, matrix = reader.read(box, 1, 1)
        left, top = -matrix[:, 2].astype(int)
        mismatches = (actual[..., 3] == 0) != expected[top:, left:][
            : len(actual), : actual.shape[1]
        ]
        assert mismatches.mean() <= (0.04 if layout else 0)


def test_white_fill_inside_declared_nodata_is_missing():
    pixels = make_background()
    pixels[:, :500], pixels[:, :60] = 255, 0
    footprints = write_footprints("a.gpkg", [make_footprint(90, 100), make_footprint(160, 100)])
    assert tile_and_read_statuses(write_raster("a.tif", pixels, nodata=0), footprints) == [
        "no_data",
        "ok",
    ]


@pytest.mark.parametrize("grey", [0, 255])
def test_saturated_small_roof_on_seam_and_large_interior_roof_are_not_fill(grey):
    pixels = make_background()
    pixels[84:116, 376:424] = pixels[400:560, 80:320] = grey
    write_raster("left.tif", pixels[:, :400])
    write_raster("right.tif", pixels[:, 400:], make_transform() * Affine.translation(400, 0))
    footprints = write_footprints(
        "a.gpkg", [make_footprint(100, 25), make_footprint(50, 120, 60, 40)]
    )
    assert tile_and_read_statuses(["left.tif", "right.tif"], footprints) == ["ok", "ok"]


@pytest.mark.parametrize("grey", [0, 255])
@pytest.mark.parametrize("off", [0, 6])  # metres
def test_saturated_large_roof_on_seam_is_restored_but_fill_is_not(grey, off):
    pixels = make_background()
    pixels[400:560, 300:540] = pixels[:300, 300:540] = grey
    write_raster("left.tif", pixels[:, :400])
    write_raster("right.tif", pixels[:, 400:], make_transform() * Affine.translation(400, 0))
    buildings = [
        make_footprint(105 + off, 120, 60, 40),
        make_footprint(105, 30, 40, 30),
        make_footprint(85, 40, 40, 30),
    ]
    footprints = write_footprints("a.gpkg", buildings)
    rasters = ["left.tif", "right.tif"]
    assert tile_and_read_statuses(rasters, footprints, align=False) == ["ok", "no_data", "no_data"]
    expected = tile_and_read_chips(write_raster("whole.tif", pixels), footprints, align=False)
    assert abs(tile_and_read_chips(rasters, footprints, align=False) - expected).max() <= 2


def write_with_descriptions(pixels, *names, **options):
    with rasterio.open(write_raster("a.tif", pixels, **options), "r+") as file:
        file.descriptions = names
    return "a.tif"


@pytest.mark.parametrize(
    ("order", "names"),
    [
        ([2, 1, 0], ["blue", "green", "red"]),
        ([2, 1, 0], ["B", "G", "R"]),
        ([1, 0, 1, 2], ["Nahes Infrarot", "Rot", "Grün", "Blau"]),
        (
            [0, 2, 0, 1, 1, 0],
            ["Coastal Blue", "B2 (blue)", "Green I", "Green", "RedEdge", "b4_red"],
        ),
        ([0, 1, 2], ["B4", "B3", "B2"]),
    ],
)
def test_band_order_follows_descriptions(order, names, houses, clean):
    np.testing.assert_array_equal(
        tile_and_read_chips(write_with_descriptions(make_scene()[..., order], *names), houses),
        clean,
    )


def test_described_infrared_is_not_alpha_and_false_colour_warns(houses, clean):
    dark = np.dstack([make_scene(), np.zeros((256, 256), np.uint8)])
    imagery = write_with_descriptions(dark, *RGB, "NIR", tags=[*RGB, "alpha"])
    np.testing.assert_array_equal(tile_and_read_chips(imagery, houses), clean)
    with capture_messages() as messages:
        roofcl.tile(write_with_descriptions(make_scene(), "NIR", "Red", "Green"), houses)
    assert "false colour" in messages[0]


@pytest.mark.parametrize("twin", ["a_cir.tif", "a.tif", "finer", "grey"])
def test_false_colour_duplicate_is_excluded_with_warning(twin, houses, clean):
    os.mkdir("sheets")
    write_raster("sheets/b.tif", make_scene())
    false_colour = np.dstack([255 - make_scene()[..., 2], 0.8 * make_scene()[..., :2] + 9]).astype(
        np.uint8
    )
    if twin == "finer":
        write_raster("sheets/a.tif", false_colour.repeat(2, 0).repeat(2, 1), make_transform(0.125))
    else:
        name = twin.replace("grey", "a.tif")
        write_raster(f"sheets/{name}", false_colour[..., : 1 if twin == "grey" else 3])
    with capture_messages() as messages:
        np.testing.assert_array_equal(tile_and_read_chips("sheets", houses), clean)
    assert "false colour" in messages[0] and "(for b.tif)" in messages[0]


def test_same_extent_warning_names_visible_raster(houses, clean):
    rasters = [write_raster("2021.tif", make_scene()), write_raster("2024.tif", make_texture())]
    with capture_messages() as messages:
        np.testing.assert_array_equal(tile_and_read_chips(rasters, houses), clean)
    assert "2021.tif hides 2024.tif" in messages[0]


def test_rasters_in_different_zones_are_not_duplicates():
    rasters = [
        write_raster("a.tif", make_scene()),
        write_raster("cir.tif", make_texture(), crs="EPSG:25833"),
    ]
    assert len(open_mosaic(rasters).sources) == 2


def write_zip(archive, *files):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for file in files:
            zip_file.write(file, f"dop/{file}")
            zip_file.writestr(f"__MACOSX/dop/._{file}", "")
            os.remove(file)
    return archive


def write_tile_tables(*names, path="in/photos.gpkg"):
    for name in names:
        pixels = make_scene() if name == names[-1] else 255 - make_scene()
        options = {"tile_format": "PNG", "raster_table": name, "append_subdataset": "YES"}
        write_raster(path, pixels, driver="GPKG", **options)
    return path


def write_multipage_tiff():
    write_raster("in/a.tif", 255 - make_scene())
    return write_raster("in/a.tif", make_scene(), append_subdataset="YES")


def write_zipped_halves():
    write_zip("in/left.zip", write_raster("left.tif", make_scene()[:, :130], tiled=True))
    right = write_raster(
        "right.tif", make_scene()[:, 130:], make_transform() * Affine.translation(130, 0)
    )
    write_zip("in/RIGHT.ZIP", right)
    write_zip("in/notes.zip", write_footprints("other.geojson", HOUSES))
    return "in"


def write_mbtiles():
    rasterio.shutil.copy(write_warped("source.tif", "EPSG:3857"), "in/a.mbtiles", "MBTiles")
    return "in/a.mbtiles"


def write_geopackage_directory():
    write_footprints("in/houses.gpkg", HOUSES)
    return os.path.dirname(write_tile_tables("dop"))


CONTAINER_WRITERS = {
    "a zip": lambda: write_zip("in/a.zip", write_raster("a.tif", make_scene())),
    "a folder of zips": write_zipped_halves,
    "a glob of zips": lambda: write_zipped_halves() + "/*",
    "a zip with world file and prj": lambda: write_zip(
        "in/a.zip", write_with_world_file("a.png", "a.pgw", "a.prj"), "a.pgw", "a.prj"
    ),
    "a sheet of a zip": lambda: (
        write_zip("in/a.zip", write_raster("a.tif", make_scene())) + "/dop/a.tif"
    ),
    "gdal's name for that": lambda: "/vsizip/" + CONTAINER_WRITERS["a sheet of a zip"](),
    "a geopackage": lambda: write_tile_tables("dop"),
    "a geopackage in a folder": write_geopackage_directory,
    "one of its tables": lambda: write_tile_tables("old", "new") + "/new",
    "gdal's name for the table": lambda: f"GPKG:{write_tile_tables('old', 'new')}:new",
    "a page of a tiff": lambda: write_multipage_tiff() + "/2",
    "mbtiles": write_mbtiles,
}


@pytest.mark.parametrize("form", CONTAINER_WRITERS)
def test_container_matches_reference_chips_and_creates_no_files(form, houses, clean, model):
    os.mkdir("in")
    imagery = CONTAINER_WRITERS[form]()
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    assert abs(tile_and_read_chips(imagery, houses) - clean)[..., :3].mean() < 2
    assert roofcl.tile(imagery, houses).reused and not roofcl.status().out_of_date
    assert roofcl.predict(model=model).statuses == {"ok": 3}  # re-extracts at another size
    assert before == {path: path.read_bytes() for path in Path("in").iterdir()}


def test_zoom_selects_mbtiles_level(houses):
    os.mkdir("in")
    with rasterio.open(write_mbtiles(), "r+") as file:
        file.build_overviews([2, 4])
    max_zoom = run_sql("in/a.mbtiles", "SELECT max(zoom_level) FROM tiles")[0][0]
    pixel_sizes = [
        open_mosaic(["in/a.mbtiles"], zoom=zoom).headers[0].transform[0]
        for zoom in (None, max_zoom - 1)
    ]
    assert pixel_sizes[1] == pytest.approx(2 * pixel_sizes[0])
    with pytest.raises(roofcl.RoofclError, match=f"no zoom level {max_zoom + 1}.*{max_zoom}"):
        roofcl.tile("in/a.mbtiles", houses, zoom=max_zoom + 1)


def test_geopackage_can_contain_imagery_and_footprints(clean, model):
    geopackage = write_tile_tables("dop", path="both.gpkg")
    geopandas.GeoDataFrame({"kind": ["a"] * 3}, geometry=HOUSES, crs=CRS).to_file(
        geopackage, layer="h"
    )
    np.testing.assert_array_equal(tile_and_read_chips(geopackage, geopackage), clean)
    roofcl.predict(model=model)
    run_sql(geopackage, "UPDATE h SET kind = hex(randomblob(9000))")
    assert roofcl.tile(geopackage, geopackage).reused
    assert roofcl.predict(geopackage, geopackage, model=model).statuses == {"ok": 3}


def write_utf16_sidecar(name):
    write_with_world_file("a.png", "a.pgw", "a.prj")
    Path(name).write_text(Path(name).read_text(), "utf-16")
    return "a.png"


def truncate_file(path):
    os.truncate(path, os.path.getsize(path) // 2)
    return path


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: write_tile_tables("old", "new"), "several rasters.*photos.gpkg/old.*new, old"),
        (lambda: write_tile_tables("old", "new") + "/newer", 'no raster "newer".*new, old'),
        (write_multipage_tiff, "several rasters.*a.tif/2"),
        (lambda: write_raster("a.tif", make_scene()) + "/2", "single raster"),
        (lambda: shutil.copy("houses.gpkg", "other.gpkg"), "other.gpkg contains vector data"),
        (
            lambda: truncate_file(CONTAINER_WRITERS["a zip"]()),
            "a.zip is a truncated or corrupt ZIP",
        ),
        (lambda: CONTAINER_WRITERS["a zip"]() + "/b.tif", "b.tif cannot be opened"),
        (lambda: shutil.make_archive("in/a", "gztar", "in") and "in", "Extract a.tar.gz"),
        (lambda: shutil.make_archive("a", "tar", "in"), "a.tar is .*archive format.*Extract"),
        (lambda: write_utf16_sidecar("a.pgw"), "a.pgw is not a world file.*plain text"),
        (
            lambda: write_utf16_sidecar("a.prj"),
            r"\.prj file contains no plain-text CRS.*--raster-crs",
        ),
    ],
)
def test_error_reports_cause_and_remedy(make, cause, houses):
    os.mkdir("in")
    with pytest.raises(roofcl.RoofclError, match=cause):
        roofcl.tile(make(), houses)
