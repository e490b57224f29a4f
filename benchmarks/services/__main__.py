"""The table of services: a scene's GeoTIFF served on loopback, with 50 ms of delay."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pandas as pd
import requests

import roofcl
from benchmarks.alignment import compute_class_agreement
from benchmarks.scenes import Scene, read_attributes
from benchmarks.services.server import serve_tiles
from roofcl.options import InputOptions
from roofcl.scene.buildings import Buildings
from roofcl.workspace.cache import CACHE_VARIABLE, get_cache_directory
from tiles.imagery.services.zoom_selection import open_service
from tiles.outlines import Outlines

DELAY = 0.05
COLUMNS = [
    "Service",
    "Same class",
    "Requests",
    "Sequential, s",
    "roofcl, s",
    "Lead",
    "`tile`, s",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", type=Path, required=True, help="a scene with an ortho.tif")
    parser.add_argument("--model", type=Path, required=True)
    arguments = parser.parse_args()
    raster, footprints = arguments.scene / "ortho.tif", Scene(arguments.scene).footprints
    expected = predict(str(raster), footprints, arguments.model)
    outlines = Buildings(footprints, InputOptions()).outlines
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    with serve_tiles(raster) as server:
        for service_type, url in server.service_urls.items():
            server.delay = 0  # this run also fills the server's image cache
            agreement = compute_class_agreement(expected, predict(url, footprints, arguments.model))
            server.delay = DELAY
            server.requested_paths.clear()
            roofcl_seconds = time_job(fetch_tiles, url, outlines)
            paths = server.requested_paths.copy()
            sequential_seconds = time_job(fetch_sequentially, server.url, paths)
            tiling_seconds = time_job(tile, url, footprints)
            times = (
                f"{sequential_seconds:.1f} | {roofcl_seconds:.1f} | "
                f"{sequential_seconds / roofcl_seconds:.1f}x | {tiling_seconds:.1f}"
            )
            print(f"| {service_type} | {agreement:.3f} | {len(paths)} | {times} |", flush=True)


@contextmanager
def use_empty_cache() -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.dict(os.environ, {CACHE_VARIABLE: directory}),
    ):
        yield Path(directory)


def predict(imagery: str, footprints: Path, model: Path) -> pd.DataFrame:
    with use_empty_cache() as directory:
        output = directory / "roofs.gpkg"
        roofcl.predict(imagery, footprints, model=model, workdir=directory, output=output)
        return read_attributes(output)


def time_job(job: Callable[..., None], *arguments: object) -> float:
    with use_empty_cache():
        start_time = time.perf_counter()
        job(*arguments)
        return time.perf_counter() - start_time


def fetch_tiles(address: str, outlines: Outlines) -> None:
    """Open the service at `url`, and read every tile under `outlines`."""
    service = open_service(address, outlines, None, get_cache_directory())
    tile_urls = service.get_tile_urls(service.find_tiles_near(outlines, 2))
    service.downloads.prefetch(tile_urls)
    for tile_url in tile_urls:
        service.downloads.read(tile_url)


def fetch_sequentially(base_url: str, paths: list[str]) -> None:
    with requests.Session() as session:
        for path in paths:
            session.get(base_url + path)


def tile(address: str, footprints: Path) -> None:
    roofcl.tile(address, footprints, workdir=get_cache_directory())


if __name__ == "__main__":
    main()
