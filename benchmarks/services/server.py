"""Serve a raster as an XYZ service, a WMTS and a WMS, on loopback. GDAL renders every image."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import cv2
import numpy as np
import rasterio
from pyproj import CRS
from rasterio.transform import from_bounds
from rasterio.warp import Resampling, reproject, transform_bounds

EQUATOR_METRES = 40_075_016.68557849
ZOOMS = range(15, 23)
HttpResponse = tuple[int, dict[str, str], bytes]


@dataclass
class TileServer:
    """The server's settings and request log. Fields may be changed while it runs."""

    raster: Path
    delay: float = 0.0  # seconds
    tile_size: int = 256
    suffix: str = ".png"
    crs: str = "EPSG:3857"  # of the WMS and the WMTS
    layers: tuple[str, ...] = ("ortho",)
    wms_version: str = "1.3.0"
    intercept: Callable[[str], HttpResponse | None] = lambda path: None
    url: str = ""
    requested_paths: list[str] = field(default_factory=list)  # the path of each request
    user_agents: set[str] = field(default_factory=set)
    active_requests: list[None] = field(default_factory=list)
    max_concurrent_requests: int = 0

    def __post_init__(self) -> None:
        with rasterio.open(self.raster) as file:
            self.pixels = np.vstack([file.read((1, 2, 3)), file.dataset_mask()[None]])
            self.source_georeference = {"src_transform": file.transform, "src_crs": file.crs}
            self.extent = transform_bounds(file.crs, "EPSG:4326", *file.bounds)
        self.picture = cache(self._render_image)

    @property
    def service_urls(self) -> dict[str, str]:
        return {
            "XYZ": f"{self.url}/tiles/{{z}}/{{x}}/{{y}}{self.suffix}",
            "WMTS": f"{self.url}/wmts?SERVICE=WMTS&REQUEST=GetCapabilities",
            "WMS": f"{self.url}/ows?SERVICE=WMS",
        }

    def handle_request(self, path: str) -> HttpResponse:
        url = urlsplit(path)
        query = {name.upper(): value for name, value in parse_qsl(url.query)}
        request_type = query.get("REQUEST")
        if url.path.endswith(".xml") or request_type == "GetCapabilities":
            is_wms = query.get("SERVICE") == "WMS"
            return (
                200,
                {},
                (
                    self._build_wms_capabilities()
                    if is_wms
                    else self._build_wmts_capabilities(not request_type)
                ).encode(),
            )
        if request_type == "GetMap":
            box = list(map(float, query["BBOX"].split(",")))
            if "CRS" in query and self._is_north_first:
                box = [box[1], box[0], box[3], box[2]]
            crs = query.get("CRS") or query["SRS"]
            return 200, {}, self.picture(crs, tuple(box), int(query["WIDTH"]), self.suffix)[0]
        if request_type == "GetTile":
            tile_coordinates = [query[name] for name in ("TILEMATRIX", "TILECOL", "TILEROW")]
        else:
            tile_coordinates = url.path.removesuffix(self.suffix).split("/")[-3:]
        zoom, column, row = (int(text.removeprefix("grid:")) for text in tile_coordinates)
        content = self.get_tile(zoom, column, row, "EPSG:3857" if "/tiles/" in path else self.crs)
        return 200 if content else 404, {}, content

    def get_tile(self, zoom: int, column: int, row: int, crs: str = "EPSG:3857") -> bytes:
        """Return the encoded tile, or empty bytes if it has no valid pixel or `zoom` is invalid."""
        world_size = _get_world_size(crs)
        west, north = world_size * (column / 2**zoom - 0.5), world_size * (0.5 - row / 2**zoom)
        box = west, north - world_size / 2**zoom, west + world_size / 2**zoom, north
        content, has_data = self.picture(crs, box, self.tile_size, self.suffix)
        return content if has_data and zoom in ZOOMS else b""

    def _render_image(self, crs: str, box: tuple, side: int, suffix: str) -> tuple[bytes, bool]:
        pixels = np.zeros((4, side, side), np.uint8)
        target = {"dst_transform": from_bounds(*box, side, side), "dst_crs": crs}
        reproject(
            self.pixels, pixels, **self.source_georeference, **target, resampling=Resampling.cubic
        )
        image = cv2.cvtColor(pixels.transpose(1, 2, 0), cv2.COLOR_RGBA2BGRA)
        if suffix == ".jpg":
            image = np.where(image[..., 3:] > 127, image[..., :3], 255).astype(np.uint8)
        return cv2.imencode(suffix, image)[1].tobytes(), bool(pixels[3].any())

    @property
    def _is_north_first(self) -> bool:
        return CRS(self.crs).axis_info[0].direction == "north"

    @property
    def _format(self) -> str:
        return "image/jpeg" if self.suffix == ".jpg" else "image/png"

    def _build_wms_capabilities(self) -> str:
        west, south, east, north = self.extent
        extent_xml = f"""<CRS>{self.crs}</CRS><EX_GeographicBoundingBox>
            <westBoundLongitude>{west}</westBoundLongitude>
            <eastBoundLongitude>{east}</eastBoundLongitude>
            <southBoundLatitude>{south}</southBoundLatitude>
            <northBoundLatitude>{north}</northBoundLatitude></EX_GeographicBoundingBox>"""
        root, namespace = "WMS_Capabilities", 'xmlns="http://www.opengis.net/wms"'
        if self.wms_version < "1.3":
            root, namespace = "WMT_MS_Capabilities", ""
            extent_xml = f"""<SRS>{self.crs}</SRS>
                <LatLonBoundingBox minx="{west}" miny="{south}" maxx="{east}" maxy="{north}"/>"""
        layers = "".join(f"<Layer><Name>{name}</Name></Layer>" for name in self.layers)
        return f"""<{root} {namespace} version="{self.wms_version}"><Capability>
            <Request><GetMap><Format>{self._format}</Format></GetMap></Request>
            <Layer>{extent_xml}{layers}</Layer></Capability></{root}>"""

    def _build_wmts_capabilities(self, is_restful: bool) -> str:
        half = _get_world_size(self.crs) / 2
        corner = f"{half} {-half}" if self._is_north_first else f"{-half} {half}"
        scale_at_zoom_0 = EQUATOR_METRES / self.tile_size / 0.00028
        matrices = "".join(
            f"""<TileMatrix><ows:Identifier>grid:{zoom}</ows:Identifier>
            <ScaleDenominator>{scale_at_zoom_0 / 2**zoom}</ScaleDenominator>
            <TopLeftCorner>{corner}</TopLeftCorner>
            <TileWidth>{self.tile_size}</TileWidth><TileHeight>{self.tile_size}</TileHeight>
            <MatrixWidth>{2**zoom}</MatrixWidth><MatrixHeight>{2**zoom}</MatrixHeight>
            </TileMatrix>"""
            for zoom in ZOOMS
        )
        resource = f"""<ResourceURL format="{self._format}" resourceType="tile" template=
            "{self.url}/rest/{{Style}}/{{TileMatrix}}/{{TileCol}}/{{TileRow}}{self.suffix}"/>"""
        layers = "".join(
            f"""<Layer><ows:Identifier>{name}</ows:Identifier><Format>{self._format}</Format>
            <Style isDefault="true"><ows:Identifier>plain</ows:Identifier></Style>
            <TileMatrixSetLink><TileMatrixSet>grid</TileMatrixSet></TileMatrixSetLink>
            {resource * is_restful}</Layer>"""
            for name in self.layers
        )
        return f"""<Capabilities xmlns="http://www.opengis.net/wmts/1.0" version="1.0.0"
            xmlns:ows="http://www.opengis.net/ows/1.1"><Contents>{layers}<TileMatrixSet>
            <ows:Identifier>grid</ows:Identifier>
            <ows:SupportedCRS>urn:ogc:def:crs:{self.crs.replace(":", "::")}</ows:SupportedCRS>
            {matrices}</TileMatrixSet></Contents></Capabilities>"""


def _get_world_size(crs: str) -> float:
    return 360 if CRS(crs).is_geographic else EQUATOR_METRES


@contextmanager
def serve_tiles(raster: Path) -> Iterator[TileServer]:
    server = TileServer(raster)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            server.requested_paths.append(self.path)
            server.user_agents.add(self.headers["User-Agent"])
            server.active_requests.append(None)
            server.max_concurrent_requests = max(
                server.max_concurrent_requests, len(server.active_requests)
            )
            time.sleep(server.delay)
            status, headers, content = server.intercept(self.path) or server.handle_request(
                self.path
            )
            server.active_requests.pop()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(content))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *arguments: object) -> None:
            pass

    class Listener(ThreadingHTTPServer):
        request_queue_size = 64

    with Listener(("127.0.0.1", 0), Handler) as http_server:
        server.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            http_server.shutdown()
