import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rasterio.transform import Affine

import roofcl
from roofcl.scene import chip_writer
from tests.factories import (
    make_footprint,
    make_texture,
    make_transform,
    read_raster,
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tiles import cells, windows
from tiles.imagery import mosaic
from tiles.imagery.sheets import handle_pool
from tiles.imagery.sheets.jpeg_tiles import JpegTiles

shared_directory_settings = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12
)


def write_jpeg_copy(town, **blocks):
    pixels, transform = read_raster(town.imagery)
    return write_raster("a.tif", pixels, transform, compress="jpeg", photometric="ycbcr", **blocks)


def write_position_raster():
    """Write a raster of 25 cm pixels whose red value is the column and green value the row."""
    row, column = np.indices((256, 256))
    return write_raster("position.tif", np.dstack([column, row, 0 * row + 99]).astype(np.uint8))


@shared_directory_settings
@given(st.floats(22, 42), st.floats(22, 42), st.floats(9, 26), st.floats(3, 8), st.floats(-70, 70))
def test_chip_pixels_match_ground_coordinates(east, south, length, width, degrees):
    footprints = write_footprints("one.gpkg", [make_footprint(east, south, length, width, degrees)])
    [chip] = tile_and_read_chips(write_position_raster(), footprints)
    down, right = (np.indices((96, 96)) + 0.5) / 96 - 0.5
    along, across = right * (1.15 * length + 0.6), down * (1.15 * width + 0.6)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    expected = (
        np.dstack([east + along * cos + across * sin, south - along * sin + across * cos]) / 0.25
        - 0.5
    )
    assert abs(chip[..., :2] - expected).max() < 0.8
    assert abs((chip[..., :2] - expected).mean(axis=(0, 1))).max() < 0.15  # no half-pixel shift
    inside = (abs(along) < length / 2) & (abs(across) < width / 2)
    assert ((chip[..., 3] > 0) != inside).mean() < 0.05


def test_north_up_chips_are_unrotated_with_square_pixels():
    footprints = write_footprints("one.gpkg", [make_footprint(32, 32, 20, 6, degrees=60)])
    [chip] = tile_and_read_chips(write_position_raster(), footprints, framing="north-up", size=64)
    assert chip.shape == (64, 64, 4)
    assert np.ptp(chip[..., 0], axis=0).max() <= 1
    assert chip[0, -1, 0] - chip[0, 0, 0] == pytest.approx(chip[-1, 0, 1] - chip[0, 0, 1], abs=1)
    assert chip[0, -1, 0] > chip[0, 0, 0]


@shared_directory_settings
@given(st.integers(100, 150), st.integers(100, 150), st.integers(0, 9), st.floats(0, 180))
def test_chip_spanning_four_rasters_is_complete(x, y, overlap, degrees):
    pixels, footprints = (
        make_texture(),
        write_footprints("one.gpkg", [make_footprint(31, 31, 20, 14, degrees)]),
    )
    rasters = [
        write_raster(
            f"{left}-{top}.tif",
            pixels[top:bottom, left:right],
            make_transform() * Affine.translation(left, top),
        )
        for left, right in ((0, x + overlap), (x, 256))
        for top, bottom in ((0, y + overlap), (y, 256))
    ]
    expected = tile_and_read_chips(write_raster("whole.tif", pixels), footprints)
    difference = abs(tile_and_read_chips(rasters, footprints) - expected)
    # Where one raster ends on top of another, its last pixel is blended in.
    assert difference.max() <= 2 if overlap == 0 else difference.mean() < 0.6
    assert tile_and_read_statuses(rasters, footprints) == ["ok"]


def test_high_frequency_patterns_do_not_alias():
    checkerboard = 255 * (np.indices((1200, 1200)).sum(axis=0) % 2).astype(np.uint8)
    imagery = write_raster("fine.tif", np.dstack([checkerboard] * 3), make_transform(0.05))
    [chip] = tile_and_read_chips(
        imagery, write_footprints("one.gpkg", [make_footprint(30, 30, 37, 29)])
    )
    assert chip[..., :3].std() < 12


def test_overviews_and_downsampled_reads_give_same_chips(monkeypatch):
    row, column = np.indices((2048, 2048)) // 8
    imagery = write_raster("large.tif", np.dstack([column, row, row]).astype(np.uint8), tiled=True)
    footprints = write_footprints(
        "halls.gpkg", [make_footprint(250, 250, 300, 200, 20), make_footprint(40, 40)]
    )
    native = tile_and_read_chips(imagery, footprints, workdir="native")
    with monkeypatch.context() as patch:
        patch.setattr(windows, "CELL_SIDE", 400)
        assert abs(tile_and_read_chips(imagery, footprints, workdir="shrunk") - native).max() <= 1
    with rasterio.open(imagery, "r+") as file:
        file.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
    assert abs(tile_and_read_chips(imagery, footprints, workdir="overviews") - native).max() <= 1


def test_chips_are_independent_of_cell_size(town, monkeypatch):
    expected = tile_and_read_chips(town.imagery, town.footprints, workdir="together")
    monkeypatch.setattr(cells, "CELL_SIDE", 256)
    assert (
        abs(tile_and_read_chips(town.imagery, town.footprints, workdir="apart") - expected).max()
        <= 1
    )


def test_every_geometry_type_gets_expected_status():
    pixels = make_texture(512, 512)
    pixels[300:, 300:] = 0
    (left, bottom, right, top), default_house = (
        make_footprint(90, 30).bounds,
        make_footprint(20, 20),
    )
    expected = [
        (default_house, "ok"),
        (default_house, "ok"),
        (make_footprint(50, 20, 20, 20).difference(make_footprint(50, 20, 8, 8)), "ok"),
        (shapely.MultiPolygon([make_footprint(20, 50), make_footprint(20, 59)]), "ok"),
        (shapely.MultiPolygon([make_footprint(50, 50), make_footprint(900, 900, 3, 3)]), "ok"),
        (shapely.GeometryCollection([make_footprint(20, 90), default_house.centroid]), "ok"),
        (shapely.force_3d(make_footprint(50, 90), 55), "ok"),
        (shapely.Polygon([(left, bottom), (right, top), (right, bottom), (left, top)]), "ok"),
        (make_footprint(2, 110), "partial"),
        (make_footprint(77, 100, 12, 8).union(make_footprint(70, 100)), "partial"),
        (make_footprint(-2, 70), "outside_imagery"),
        (make_footprint(5e4, 5e4), "outside_imagery"),
        (make_footprint(1e12, 1e12), "outside_imagery"),
        (make_footprint(60, 10, 1500, 6), "outside_imagery"),
        (make_footprint(100, 100), "no_data"),
        (make_footprint(100, 55, 20, 0.1), "too_small"),
        (make_footprint(60, 10, 5000, 6), "no_geometry"),
        (default_house.centroid, "no_geometry"),
        (default_house.exterior, "no_geometry"),
        (shapely.Polygon(), "no_geometry"),
        (None, "no_geometry"),
    ]
    shapes, statuses = zip(*expected, strict=True)
    imagery = write_raster("ortho.tif", pixels, nodata=0)
    assert tile_and_read_statuses(imagery, write_footprints("odd.gpkg", shapes)) == list(statuses)
    courtyard = roofcl.open_chips()[2][..., 3]
    assert (courtyard[48, 48], courtyard[48, 20]) == (0, 255)


def test_batch_exposes_frames_footprint_masks_and_missing_pixels():
    footprints = write_footprints(
        "two.gpkg", [make_footprint(4, 30, 12, 8), make_footprint(30, 30, 12, 8)]
    )
    roofcl.tile(write_raster("ortho.tif", make_texture()), footprints)
    chips = roofcl.open_chips()
    batch = chips.take(np.arange(2))
    np.testing.assert_allclose(batch.frames[1], [[14.4, 0, -7.2], [0, -9.8, 4.9]], atol=0.02)
    is_outside = (np.arange(96) + 0.5) / 96 * 14.4 - 7.2 < -4  # the raster's western edge
    assert (batch.missing_masks[0] != is_outside).mean() < 0.02 and not batch.missing_masks[1].any()
    np.testing.assert_array_equal(255 * batch.footprint_masks[0], chips[0][..., 3])
    np.testing.assert_array_equal(batch.colours[0], chips[0][..., :3])


def test_corrupt_block_affects_only_overlapping_buildings():
    layout = {"tiled": True, "blockxsize": 128, "blockysize": 128, "compress": "deflate"}
    imagery = write_raster("ortho.tif", make_texture(), **layout)
    with rasterio.open(imagery) as file:
        offset = int(file.get_tag_item("BLOCK_OFFSET_1_1", "TIFF", bidx=1))
    with open(imagery, "r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 500)
    footprints = write_footprints(
        "four.gpkg", [make_footprint(x, y) for y in (16, 48) for x in (16, 48)] * 8
    )
    assert tile_and_read_statuses(imagery, footprints) == ["ok", "ok", "ok", "unreadable"] * 8
    assert roofcl.status().tile.unreadable == ["ortho.tif"]


def test_sample_is_evenly_distributed_and_includes_labelled_buildings():
    houses = [make_footprint(8 + 12 * x, 8 + 12 * y, 8, 6) for y in range(10) for x in range(10)]
    labels = ["a", "b"] * 2 + [None] * 96
    imagery, footprints = (
        write_raster("ortho.tif", make_texture(512, 512)),
        write_footprints("all.gpkg", houses, kind=labels),
    )
    result = roofcl.tile(imagery, footprints, sample=20, labels="kind")
    fids = roofcl.open_chips().fids
    assert result.buildings == 100 and 20 <= result.chips <= 24
    assert {1, 2, 3, 4} <= set(fids)
    assert len({(fid - 1) // 10 for fid in fids}) == 10


def test_chips_are_picklable_and_reused_until_input_changes(tiled):
    assert not tiled.reused and tiled.contact_sheet.stat().st_size > 10_000
    assert roofcl.tile("town.tif", "town.gpkg", size=48).reused
    chips = roofcl.open_chips()
    assert len(pickle.dumps(chips)) < 1000
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(chips))[5], first := chips[5])
    with rasterio.open("town.tif", "r+") as file:
        file.write(255 - file.read())
    assert not roofcl.tile("town.tif", "town.gpkg", size=48).reused
    assert abs(255 - roofcl.open_chips()[5][..., :3] - first[..., :3].astype(int)).max() <= 1


@pytest.mark.parametrize("blocks", [{"tiled": True}, {"blockysize": 16}])
def test_jpeg_block_decoding_matches_gdal(blocks, town):
    with rasterio.open(write_jpeg_copy(town, **blocks)) as file:
        window = rasterio.windows.Window(130, 300, file.width - 130, file.height - 300)
        expected, actual = file.read(window=window).transpose(1, 2, 0), JpegTiles(file).read(window)
    assert (
        abs(actual[..., :3] - expected.astype(int)).mean() < 0.6 and (actual[..., 3] == 255).all()
    )


def test_corrupt_jpeg_tile_is_reported_unreadable(town):
    with rasterio.open(write_jpeg_copy(town, tiled=True)) as file:
        offset = int(file.get_tag_item("BLOCK_OFFSET_2_2", "TIFF", bidx=1))
    with open("a.tif", "r+b") as file:
        file.seek(offset + 999)
        file.write(b"\xff\xd9" * 9)
    assert 2 <= tile_and_read_statuses("a.tif", town.footprints).count("unreadable") <= 9


def test_shared_jpeg_2000_raster_gives_same_chips_as_tiff(town, monkeypatch):
    monkeypatch.setattr(cells, "CELL_SIDE", 256)
    monkeypatch.setattr(handle_pool, "_MIN_SHARED_WINDOW_PIXELS", 0)
    monkeypatch.setattr(handle_pool, "_MAX_POOLED_RASTERS", 0)
    lossless = {"quality": 100, "reversible": True, "resolutions": 1}
    raster = write_raster("a.jp2", *read_raster(town.imagery), driver="JP2OpenJPEG", **lossless)
    expected = tile_and_read_chips(town.imagery, town.footprints, workdir="tiff")
    assert abs(tile_and_read_chips(raster, town.footprints) - expected).max() <= 1
    assert not handle_pool._active_readers


def test_processes_and_threads_give_same_chips(town, monkeypatch):
    os.mkdir("ortho")
    shutil.copy(town.imagery, "ortho/whole.tif")
    Path("ortho/broken.tif").write_bytes(b"II*\0")
    expected = tile_and_read_chips("ortho", town.footprints, workdir="threads")
    monkeypatch.setattr(mosaic, "PARALLEL_MIN_RASTERS", 1)
    monkeypatch.setattr(chip_writer, "_is_open_time_dominant", lambda plan: True)
    assert (tile_and_read_chips("ortho", town.footprints) == expected).all()
    assert roofcl.status().tile.unreadable == ["broken.tif"]
