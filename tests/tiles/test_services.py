"""Tile services: chips match the served file, requests are minimal, and keys never leak."""

import os
import pickle
import re
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pyproj
import pytest
import shapely

import roofcl
from benchmarks.services.server import EQUATOR_METRES, serve_tiles
from tests.cli_runner import run_cli
from tests.factories import (
    CRS,
    FAST_TRAINING_OPTIONS,
    capture_messages,
    make_footprint,
    make_texture,
    make_transform,
    tile_and_read_chips,
    tile_and_read_statuses,
    write_footprints,
    write_raster,
)
from tiles.imagery import remote
from tiles.imagery.services.tile_cache import get_url_cache_key
from tiles.imagery.services.zoom_selection import open_service
from tiles.outlines import Outlines

# Two groups, 100 m apart
HOUSES = [
    make_footprint(east, south, degrees=east) for east in (20, 45, 155, 180) for south in (20, 50)
]
ZOOM = 19  # pixels of 0.19 m, at 51 degrees north
FAR_MISSING_STATUSES = ["ok"] * 4 + ["no_data"] * 4
FAR_UNREADABLE_STATUSES = ["ok"] * 4 + ["unreadable"] * 4


@pytest.fixture
def houses():
    return write_footprints("houses.gpkg", HOUSES)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_DELAY", 0.002)
    pixels = cv2.resize(make_texture(18, 50), (1000, 360), interpolation=cv2.INTER_CUBIC)
    with serve_tiles(
        write_raster("ortho.tif", pixels.clip(20, 235), make_transform(0.2))
    ) as server:
        server.xyz = server.service_urls["XYZ"]
        yield server


@pytest.fixture
def clean(server, houses):
    return tile_and_read_chips("ortho.tif", houses, workdir="clean")


def find_tiles_under(polygons, margin=0.0, zoom=ZOOM):
    to_mercator = pyproj.Transformer.from_crs(CRS, 3857, always_xy=True).transform
    tiles = set()
    for west, south, east, north in shapely.bounds(shapely.buffer(polygons, margin)):
        x, y = np.array(to_mercator([west, east], [north, south])) / EQUATOR_METRES
        (left, right), (top, bottom) = (2**zoom * np.array([0.5 + x, 0.5 - y])).astype(int).tolist()
        tiles |= {(zoom, x, y) for x in range(left, right + 1) for y in range(top, bottom + 1)}
    return tiles


def parse_tile_index(path):
    return tuple(map(int, re.findall(r"\d+", path.partition("?")[0])[-3:]))


def make_far_tile_interceptor(response):
    far_tiles = find_tiles_under(HOUSES[4:], 8)
    return lambda path: response if parse_tile_index(path) in far_tiles else None


def is_close(chips, expected):
    return abs(chips - expected)[..., :3].mean() < 1.5


def write_pyramid(server, directory, flipped=False):
    for zoom in (18, 19, 20):
        for _, column, row in find_tiles_under(HOUSES, 6, zoom):
            path = Path(directory, f"{zoom}/{column}/{2**zoom - 1 - row if flipped else row}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(server.get_tile(zoom, column, row))
    return directory


SERVICE_VARIANTS = {
    "xyz": ("/tiles/{z}/{x}/{y}.png", {}),
    "xyz of jpeg": ("/tiles/{z}/{x}/{y}.jpg", {"suffix": ".jpg"}),
    "xyz of 512 pixels": ("/tiles/{z}/{x}/{y}.png", {"side": 512}),
    "xyz as a browser copies it": ("/tiles/%7Bz%7D/%7Bx%7D/%7By%7D.png", {}),
    "xyz as JOSM writes it": ("/tiles/{switch:a,b}/{zoom}/{x}/{y}{r}.png", {}),
    "wmts": ("/a?service=wmts", {}),
    "wmts by its document": ("/1.0.0/WMTSCapabilities.xml", {}),
    "wmts in degrees": ("/wmts", {"crs": "EPSG:4326"}),
    "wmts in utm": ("/wmts?LAYER=b", {"crs": CRS, "layers": ("a", "b"), "side": 400}),
    "wms": ("/ows?SERVICE=WMS&REQUEST=GetCapabilities", {}),
    "wms in utm": ("/wms_dop", {"crs": CRS}),
    "wms in degrees": ("/wms?layers=b", {"crs": "EPSG:4326", "layers": ("a", "b")}),
    "wms 1.1.1 in degrees": ("/wms", {"crs": "EPSG:4326", "wms_version": "1.1.1"}),
    "a wms request": ("/a?REQUEST=GetMap&LAYERS=ortho&BBOX=1,2,3,4&WIDTH=9&HEIGHT=9", {}),
}


@pytest.mark.parametrize("form", SERVICE_VARIANTS)
def test_service_chips_match_source_file(form, server, houses, clean):
    path, settings = SERVICE_VARIANTS[form]
    vars(server).update(settings)
    assert is_close(tile_and_read_chips(server.url + path, houses), clean)
    assert max(Counter(server.requested_paths).values()) == 1


def test_geographic_wmts_accepts_longitude_first_corners(server, houses, clean):
    server.crs = "EPSG:4326"
    document = server.handle_request("/wmts.xml")[2].replace(b">180.0 -180.0<", b">-180 180<")
    server.intercept = lambda path: (200, {}, document) if path == "/wmts.xml" else None
    assert b">-180 180<" in document and is_close(
        tile_and_read_chips(f"{server.url}/wmts.xml", houses), clean
    )


def test_gdal_service_syntax_is_accepted(server, houses, clean, model):
    server.layers = "a", "b"
    for url in (f"WMTS:{server.url}/a,layer=b", f"WMS:{server.url}/a?LAYERS=b"):
        assert is_close(tile_and_read_chips(url, houses), clean)
    assert roofcl.predict(model=model).statuses == {"ok": 8}


@pytest.mark.parametrize("flipped", [False, True])
def test_tile_directory_supports_both_row_orders(flipped, server, houses, clean, model):
    directory = write_pyramid(server, "my [tiles]", flipped)
    template = directory + ("/{z}/{x}/{-y}.png" if flipped else "/{z}/{x}/{y}.png")
    for imagery in (template, directory):
        assert is_close(tile_and_read_chips(imagery, houses), clean)
        assert roofcl.predict(model=model).statuses == {"ok": 8}
    assert roofcl.tile(directory, houses).reused and not Path("cache").exists()
    next(Path(directory, "19").glob("*/*")).unlink()
    assert not roofcl.tile(directory, houses).reused
    with pytest.raises(roofcl.RoofclError, match=r"no zoom level 21.*18, 19, 20"):
        roofcl.tile(directory, houses, zoom=21)


def test_quadkey_matches_documented_example(server):
    level = open_service(
        server.xyz, Outlines.from_polygons(np.array(HOUSES), CRS), None, Path("c")
    ).level
    assert type(level)(**vars(level) | {"zoom": 3, "template": "{q}"}).get_tile_url(3, 5) == "213"


def test_fetches_only_needed_tiles_with_limited_concurrency_after_logging_estimate(
    server, houses, model
):
    server.delay, was_logged = 0.02, []
    with capture_messages() as messages:
        server.intercept = lambda path: was_logged.append(bool(messages))
        roofcl.tile(server.xyz, houses, align=False)
    fetched = set(map(parse_tile_index, server.requested_paths))
    assert find_tiles_under(HOUSES) <= fetched <= find_tiles_under(HOUSES, 5)
    assert 1 < server.max_concurrent_requests <= 8 and all(
        "roofcl" in agent for agent in server.user_agents
    )
    estimated_count = re.match(r"About (\d+) tiles.*zoom 19", messages[0])[1]
    assert abs(int(estimated_count) - len(fetched)) <= 2 and all(was_logged[8:])

    server.requested_paths.clear()
    assert roofcl.tile(server.xyz, houses, align=False).reused
    roofcl.predict(server.xyz, houses, model=model, align=False, workdir="other")
    assert not server.requested_paths


@pytest.mark.parametrize(("zoom", "expected"), [(None, 19), (18, 18), (21, 21)])
def test_zoom_selects_level(zoom, expected, server, houses):
    roofcl.tile(server.xyz, houses, zoom=zoom)
    assert {parse_tile_index(path)[0] for path in server.requested_paths} == {expected}


@pytest.mark.parametrize("answer", ["404", "400", "placeholder"])
def test_missing_level_falls_back_to_coarser_level(answer, server, houses, clean):
    grey = cv2.imencode(".png", np.full((256, 256), 200, np.uint8))[1].tobytes()
    response = (200, {}, grey) if answer == "placeholder" else (int(answer), {}, b"")
    server.intercept = lambda path: response if parse_tile_index(path)[0] > 18 else None
    assert is_close(tile_and_read_chips(server.xyz, houses), clean)


def test_missing_tile_is_no_data(server, houses):
    blank = cv2.imencode(".jpg", np.full((256, 256, 3), 255, np.uint8))[1].tobytes()
    for index, response in enumerate([(404, {}, b"gone"), (204, {}, b""), (200, {}, blank)]):
        server.intercept = make_far_tile_interceptor(response)
        assert tile_and_read_statuses(f"{server.xyz}?v={index}", houses) == FAR_MISSING_STATUSES


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_saturated_roof_across_tiles_is_not_fill(suffix, server):
    server.suffix, server.pixels[:3, 80:280, 200:700] = suffix, 255
    hall = write_footprints("hall.gpkg", [make_footprint(90, 36, 100, 40)])
    assert tile_and_read_statuses(server.service_urls["XYZ"], hall) == ["ok"]
    assert roofcl.open_chips()[0][20:76, 20:76].min() > 250


@pytest.mark.parametrize(
    "reply",
    [(500, {}, b""), (403, {}, b""), (200, {}, b"<html>"), (200, {}, b"\xff\xd8 cut short")],
)
def test_failed_tiles_are_unreadable_and_only_they_are_refetched(reply, server, houses, clean):
    server.intercept = make_far_tile_interceptor(reply)
    assert tile_and_read_statuses(server.xyz, houses) == FAR_UNREADABLE_STATUSES
    assert run_cli("tile", server.xyz, houses)[0] == 3
    refetched = []
    server.intercept = lambda path: refetched.append(parse_tile_index(path))
    assert is_close(tile_and_read_chips(server.xyz, houses), clean)
    assert set(refetched) <= find_tiles_under(HOUSES[4:], 8)


def test_retry_after_is_honoured(server, houses, monkeypatch):
    now, request_times = [0.0], []
    clock = type(
        "Clock",
        (),
        {"monotonic": lambda: now[0], "sleep": lambda seconds: now.insert(0, now[0] + seconds)},
    )
    monkeypatch.setattr(remote, "time", clock)
    monkeypatch.setattr(remote, "_retry_after_deadline", {})

    def throttle_requests(path):
        request_times.append(now[0])
        return (429, {"Retry-After": "30"}, b"") if now[0] < 30 else None

    server.intercept = throttle_requests
    assert tile_and_read_statuses(server.xyz, houses) == ["ok"] * 8
    assert (
        not any(0 < timestamp < 30 for timestamp in request_times) and request_times.count(0) <= 8
    )


def test_requests_stop_after_persistent_rate_limiting(server, houses):
    server.intercept = lambda path: (
        (429, {"Retry-After": "86400"}, b"") if len(server.requested_paths) > 8 else None
    )
    with pytest.raises(roofcl.RoofclError, match="8 unreadable"):
        roofcl.tile(server.xyz, houses, zoom=22)
    assert len(server.requested_paths) < 40 < len(find_tiles_under(HOUSES, zoom=22))


def test_cache_is_revalidated_after_one_day_and_evicted_after_one_month(server, houses):
    def set_cache_age(days):
        for marker in Path("cache").glob("tiles/*/checked"):
            os.utime(marker, (time.time() - days * 86_400,) * 2)
        server.requested_paths.clear()

    before = tile_and_read_chips(server.xyz, houses)
    roofcl.tile(server.service_urls["WMS"], houses, workdir="other")
    set_cache_age(2)
    assert roofcl.tile(server.xyz, houses).reused and len(server.requested_paths) == 2
    server.pixels[:3] = 255 - server.pixels[:3]
    server.picture.cache_clear()
    assert roofcl.tile(server.xyz, houses).reused
    set_cache_age(40)
    assert is_close(255 - tile_and_read_chips(server.xyz, houses), before)
    assert len(os.listdir("cache/tiles")) == 1


@pytest.mark.parametrize("path", ["/tiles/hush/{z}/{x}/{y}.png", "/hush/wms", "/hush/wmts.xml"])
def test_api_key_is_sent_but_never_printed_or_stored(path, server, houses, model):
    url = server.url.replace("//", "//me:hush@") + path + "?apikey=hush"
    server.intercept = lambda path: None if "apikey=hush" in path else (401, {}, b"")
    results = [
        run_cli("tile", url, houses),
        run_cli("predict", "--model", model),
        run_cli("status"),
    ]
    assert [exit_code for exit_code, *_ in results] == [0, 0, 0] and "hush" not in str(results)
    files = [Path("roofs.gpkg"), roofcl.report(), *Path("cache").rglob("*")]
    assert not any(
        "hush" in str(file) or (file.is_file() and b"hush" in file.read_bytes()) for file in files
    )


def test_model_file_omits_api_key(town, monkeypatch):
    with serve_tiles(town.imagery) as server:
        roofcl.tile(server.service_urls["WMS"] + "&token=hush", town.footprints, size=32)
    assert (
        b"hush"
        not in roofcl.finetune(labels="roof_type", **FAST_TRAINING_OPTIONS).model.read_bytes()
    )


def test_api_key_is_not_forwarded_to_other_hosts(server, houses):
    with serve_tiles("ortho.tif") as other_server:
        document = other_server.handle_request("/wmts.xml")
        server.intercept = lambda path: document
        roofcl.tile(f"{server.url}/wmts.xml?key=hush", houses)
    assert other_server.requested_paths and "hush" not in str(other_server.requested_paths)


def test_cache_key_ignores_credentials_but_not_layer():
    equivalent_urls = [
        "https://a.org/t?layer=1&key=a",
        "https://me:b@a.org/t?access_token=c&layer=1",
    ]
    assert (
        get_url_cache_key(equivalent_urls[0])
        == get_url_cache_key(equivalent_urls[1])
        != get_url_cache_key("https://a.org/t?layer=2&key=a")
    )


OGC_EXCEPTION = b'<ServiceExceptionReport><ServiceException code="Denied">hush</ServiceException>'


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        ("/tiles/{z}/{x}/{y}.png", (401, {}, b"hush"), "401.*key"),
        ("/tiles/{z}/{x}/{y}.png", (403, {}, b"hush"), "403.*key"),
        ("/tiles/{z}/{x}/{y}.png", (503, {}, b""), "503.*later"),
        ("/tiles/{z}/{x}/{y}.png", (200, {}, b"<html>hush"), "no decodable image"),
        ("/tiles/{z}/{x}/{-y}.png", None, "no tile under the footprints.*--zoom.*--area"),
        ("/tiles/{z}/{x}/{y}.png?k={apikey}", None, "Unsupported placeholder"),
        ("/tiles/19/{x}/{y}.png", None, "must contain all of"),
        ("/wms", (200, {}, OGC_EXCEPTION), r"did not return WMS capabilities \(Denied\)"),
        ("/wms", (200, {}, b"<WMS_Capabilities/>"), "missing or invalid required element"),
        ("/wms", None, "2 layers.*LAYERS=a.*a, b"),
        ("/wmts?layer=c", None, "does not have the requested layer.*LAYER=a.*a, b"),
        ("/wmts?layer=a&tilematrixset=x", None, "TILEMATRIXSET.*tile matrix sets"),
        ("/ows", (200, {}, OGC_EXCEPTION), "SERVICE=WMS"),
    ],
)
def test_service_error_reports_cause_without_api_key(path, reply, cause, server, houses):
    server.intercept, server.layers = (lambda _: reply), ("a", "b")
    exit_code, stdout, error = run_cli(
        "tile", f"{server.url}{path}{'?&'['?' in path]}key=hush", houses
    )
    assert (
        exit_code == 1
        and re.search(cause, " ".join(error.split()))
        and "hush" not in stdout + error
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["{host}/wms?key=hush", "houses.gpkg"],
        ["{host}/hush/{{z}}/{{x}}/{{y}}.png", "houses.gpkg"],
        ["type=xyz&url={url}/%7Bz%7D/%7Bx%7D/%7By%7D.png?key%3Dhush", "houses.gpkg"],
        ["ortho.tif", "{host}/wfs?key=hush"],
        ["ortho.tif", "houses.gpkg", "--area", "{url}/wfs?key=hush"],
        ["ortho.tif", "houses.gpkg", "--labels", "a", "--labels-from", "{url}/a.csv?key=hush"],
    ],
)
def test_error_omits_malformed_or_unexpected_url(arguments, server, houses):
    substitutions = {"url": server.url, "host": server.url.removeprefix("http://")}
    exit_code, stdout, error = run_cli(
        "tile", *(text.format(**substitutions) for text in arguments)
    )
    assert (
        exit_code == 1 and re.search("https://|not a URL", error) and "hush" not in stdout + error
    )


def test_service_fills_raster_gaps_and_is_picklable(server, houses, clean):
    write_raster("near.tif", np.full((360, 400, 3), 90, np.uint8), make_transform(0.2))
    chips = tile_and_read_chips([server.xyz, "near.tif"], houses)
    assert (chips[:4, ..., :3] == 90).all() and is_close(chips[4:], clean[4:])
    service = open_service(
        server.xyz, Outlines.from_polygons(np.array(HOUSES), CRS), None, Path("c")
    )
    _, column, row = min(find_tiles_under(HOUSES))
    box = 256.0 * np.array([column, row, column + 1, row + 1])
    with service.open(box[None]) as reader:
        pixels = reader.read(box, 1, 1)[0]
    with pickle.loads(pickle.dumps(service)).open(box[None]) as reader:
        assert pixels.any() and (reader.read(box, 1, 1)[0] == pixels).all()
