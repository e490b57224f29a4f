"""Changed imagery invalidates the chips, and read failures are never treated as valid pixels."""

import logging
import os
import shutil
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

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
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tests.tiles.mock_server import serve_files, set_server_rules
from tiles.cells import plan_cells
from tiles.extraction import extract_chips
from tiles.framing import ChipSpec
from tiles.imagery import remote
from tiles.imagery.mosaic import Mosaic, open_mosaic
from tiles.imagery.source import Header
from tiles.outlines import Outlines

HOUSES = [make_footprint(east, south, 8, 6) for east in (10, 22, 42, 54) for south in (12, 32, 52)]
RIGHT_UNREADABLE_STATUSES = ["ok"] * 6 + ["unreadable"] * 6


@pytest.fixture
def houses():
    return write_footprints("houses.gpkg", HOUSES)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_DELAY", 0.002)
    with serve_files() as url:
        yield url


def write_vrt(path, *rasters, width=128):
    """Write a VRT that arranges `rasters` from left to right."""
    source = """<SimpleSource><SourceFilename relativeToVRT="{}">{}</SourceFilename>
        <SourceBand>{}</SourceBand><SourceProperties RasterXSize="{width}" RasterYSize="256"
        DataType="Byte" BlockXSize="{width}" BlockYSize="16"/>
        <SrcRect xOff="0" yOff="0" xSize="{width}" ySize="256"/>
        <DstRect xOff="{}" yOff="0" xSize="{width}" ySize="256"/></SimpleSource>"""
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}">'
        + "".join(
            source.format(int("://" not in raster), raster, band, width * index, width=width)
            for index, raster in enumerate(rasters)
        )
        + "</VRTRasterBand>"
        for band in (1, 2, 3)
    )
    terms = ",".join(map(str, make_transform().to_gdal()))
    Path(path).write_bytes(
        os.fsencode(
            f'<VRTDataset rasterXSize="{width * len(rasters)}" rasterYSize="256"><SRS>{CRS}</SRS>'
            f"<GeoTransform>{terms}</GeoTransform>{bands}</VRTDataset>"
        )
    )
    return path


def write_halves(**options):
    write_raster("left.tif", make_texture()[:, :128], **options)
    write_raster(
        "right.tif",
        make_texture()[:, 128:],
        make_transform() * Affine.translation(128, 0),
        **options,
    )


def invert_pixels(path):
    """Invert a few pixels of the last house, in place."""
    with rasterio.open(path, "r+") as file:
        window = rasterio.windows.Window(file.width - 42, 207, 2, 1)
        file.write(255 - file.read(window=window), window=window)


def test_source_protocol_needs_no_file_or_gdal():
    @dataclass
    class Grey:
        header = Header("grey", CRS, make_transform()[:6], 256, 256, (256, 256), ())

        def open(self, boxes):
            return nullcontext(self)

        def read(self, box, overview, shrink):
            return np.full((256, 256, 4), (90, 90, 90, 255), np.uint8), np.eye(2, 3)

    plan = plan_cells(
        Outlines.from_polygons(np.array(HOUSES), CRS), Mosaic([Grey()], [], []), ChipSpec()
    )
    chips = extract_chips(plan.get_cell(0)).chips
    assert len(chips) == len(HOUSES) and (chips.colours == 90).all()


@pytest.mark.parametrize("dated", [True, False])
def test_chips_are_reused_until_remote_content_changes(dated, server, houses):
    set_server_rules(dated=dated)
    write_raster("a.tif", make_texture())
    before = tile_and_read_chips(f"{server}/a.tif", houses)
    assert roofcl.tile(f"{server}/a.tif", houses).reused
    invert_pixels("a.tif")
    after = tile_and_read_chips(f"{server}/a.tif", houses)
    assert (after != before).any() and (after == tile_and_read_chips("a.tif", houses)).all()


def test_fingerprint_depends_on_content_not_api_key(server, houses):
    write_raster("a.tif", make_texture())
    write_raster("b.tif", 255 - make_texture())
    first_url, new_key_url, other_url = (
        f"{server}/a.tif?{query}" for query in ("k=1", "k=2", "file=b.tif")
    )
    assert (tile_and_read_chips(first_url, houses) != tile_and_read_chips(other_url, houses)).any()
    fingerprints = [
        open_mosaic([name]).get_fingerprint()
        for name in ("a.tif", first_url, new_key_url, other_url)
    ]
    assert fingerprints[0] == fingerprints[1] == fingerprints[2] != fingerprints[3]


def test_replacement_with_same_size_and_mtime_is_detected(houses):
    roofcl.tile(write_raster("a.tif", make_texture()), houses)
    shutil.copystat("a.tif", write_raster("b.tif", 255 - make_texture()))
    os.replace("b.tif", "a.tif")
    assert not roofcl.tile("a.tif", houses).reused


@pytest.mark.parametrize("way", ["nested", "remote"])
def test_vrt_member_change_is_detected(way, server, houses):
    write_halves()
    write_vrt("inner.vrt", "right.tif")
    right = {"nested": "inner.vrt", "remote": f"/vsicurl/{server}/right.tif"}[way]
    before = tile_and_read_chips(write_vrt("a.vrt", "left.tif", right), houses)
    assert roofcl.tile("a.vrt", houses).reused
    invert_pixels("right.tif")
    assert (tile_and_read_chips("a.vrt", houses) != before).any()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("failure", [os.remove, lambda path: Path(path).write_bytes(b"II*\0")])
def test_missing_vrt_member_is_unreadable_until_restored(failure, nested, houses):
    write_halves()
    vrt = write_vrt("a.vrt", "left.tif", "right.tif")
    vrt = write_vrt("outer.vrt", vrt, width=256) if nested else vrt
    shutil.copy("right.tif", "kept.tif")
    failure("right.tif")
    with rasterio.open(write_vrt("other.vrt", "left.tif")) as other:
        other.read()  # while any VRT is in use, GDAL caches which sources failed
        assert tile_and_read_statuses(vrt, houses) == RIGHT_UNREADABLE_STATUSES
        assert roofcl.status().tile.unreadable == ["right.tif"]
        os.replace("kept.tif", "right.tif")
        assert tile_and_read_statuses(vrt, houses) == ["ok"] * 12


@pytest.mark.parametrize("failure", [{"status": 403}, {"status": 503}])
def test_failing_remote_vrt_member_is_unreadable_until_restored(failure, server, houses):
    write_halves()
    write_vrt("a.vrt", "left.tif", f"/vsicurl/{server}/right.tif?key=hush")
    set_server_rules(name="right.tif", **failure)
    assert tile_and_read_statuses("a.vrt", houses) == RIGHT_UNREADABLE_STATUSES
    assert roofcl.status().tile.unreadable == ["right.tif"]
    set_server_rules()
    assert tile_and_read_statuses("a.vrt", houses) == ["ok"] * 12


@pytest.mark.parametrize("where", [{}, {"beyond": 20_000}])
@pytest.mark.parametrize("status", [429, 502, 503])
def test_transient_http_errors_are_retried(status, where, server, houses):
    write_raster("a.tif", make_texture(), tiled=True, blockxsize=64, blockysize=64)
    set_server_rules(name="a.tif", status=status, times=3, **where)
    assert (
        tile_and_read_chips(f"{server}/a.tif", houses) == tile_and_read_chips("a.tif", houses)
    ).all()


@pytest.mark.parametrize("as_vrt", [False, True])
def test_server_failure_during_read_marks_buildings_unreadable(as_vrt, server, houses, caplog):
    write_halves()
    imagery = ["left.tif", f"{server}/right.tif?key=hush"]
    imagery = write_vrt("a.vrt", "left.tif", f"/vsicurl/{imagery[1]}") if as_vrt else imagery
    set_server_rules(name="right.tif", status=503, beyond=20_000)
    statuses = tile_and_read_statuses(imagery, houses)
    assert set(statuses) <= {"ok", "unreadable"} and statuses[-1] == "unreadable"
    assert statuses[:6] == ["ok"] * 6
    assert "503" in caplog.text and "hush" not in caplog.text
    set_server_rules()
    assert tile_and_read_statuses(imagery, houses) == ["ok"] * 12


@pytest.mark.parametrize(
    ("status", "cause"),
    [(403, "refused.*403.*key"), (404, "not found.*404"), (200, "range.*Download"), (503, "503")],
)
def test_http_error_reports_cause_without_api_key(status, cause, server, houses):
    write_halves()
    set_server_rules(name="right.tif", status=status)
    url = f"{server}/right.tif?key=hush".replace("//", "//me:hush@")
    with pytest.raises(roofcl.RoofclError, match=f"right.tif.*{cause}") as exception_info:
        roofcl.tile(url, houses)
    with capture_messages() as messages:
        assert tile_and_read_statuses(["left.tif", url], houses) == RIGHT_UNREADABLE_STATUSES
    assert messages[0] == str(exception_info.value) and "hush" not in messages[0]


@pytest.mark.parametrize("as_vrt", [False, True])
@pytest.mark.parametrize("silence", ["level", "disable"])
def test_corrupt_jpeg_block_is_detected_with_logging_disabled(silence, as_vrt, houses, caplog):
    write_halves(compress="jpeg", tiled=True, blockxsize=128, blockysize=256)
    with open("right.tif", "r+b") as file:
        file.seek(-9999, os.SEEK_END)
        file.write(b"\xff\xd9" * 9)
    rasters = ["left.tif", "right.tif"]
    caplog.set_level(logging.ERROR, "rasterio")
    logging.disable(logging.CRITICAL if silence == "disable" else logging.NOTSET)
    try:
        assert (
            tile_and_read_statuses(write_vrt("a.vrt", *rasters) if as_vrt else rasters, houses)
            == RIGHT_UNREADABLE_STATUSES
        )
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("name", ["!new/a.tif", "new!/a!.tif", "zip:/a#1.tif", "50%/a?b.tif"])
def test_special_characters_in_path_are_literal(name, houses):
    for path, pixels in (("new/a.tif", 255 - make_texture()), (name, make_texture())):
        Path(path).parent.mkdir()
        write_raster(os.path.abspath(path), pixels)
    expected = tile_and_read_chips(write_raster("plain.tif", make_texture()), houses)
    for imagery in (name, Path(name).parent):
        assert (tile_and_read_chips(imagery, houses) == expected).all()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
@pytest.mark.parametrize("way", ["file", "folder", "vrt"])
def test_non_utf8_path_raises_ascii_error(way, houses):
    os.mkdir("ortho")
    os.rename(write_raster("a.tif", make_texture()), name := os.fsdecode(b"ortho/S\xfcd.tif"))
    imagery = {"file": name, "folder": "ortho", "vrt": write_vrt("a.vrt", name, width=256)}[way]
    with pytest.raises(roofcl.RoofclError, match=r"not valid UTF-8.*Rename") as exception_info:
        roofcl.tile(imagery, houses)
    assert str(exception_info.value).isascii()


def test_vrt_error_names_missing_sole_member(houses):
    rasterio.shutil.copy(write_raster("gone.tif", make_texture()), "a.vrt", "VRT")
    os.remove("gone.tif")
    with pytest.raises(
        roofcl.RoofclError, match=r"a\.vrt has a single source raster, and gone\.tif cannot be"
    ):
        roofcl.tile("a.vrt", houses)
