"""File-to-file benchmark jobs: chip extraction, prediction and writing."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import geopandas
import numpy as np
import rasterio

import roofcl
from benchmarks.contestants.window_loop import SIZE, read_window_chips
from benchmarks.scenes import Scene
from benchmarks.timing import Job
from roofcl.parallel import get_cpu_count

_CLASSES = ["flat", "gabled", "hipped"]


def time_in_temporary_directory(job: Callable[[Path], object]) -> Job:
    """Wrap `job` to run with an empty temporary directory, whose removal is not timed."""

    def run_timed() -> float:
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            job(Path(directory))
            return time.perf_counter() - start_time

    return run_timed


def make_tiling_job(scene: Scene) -> Job:
    tile = roofcl.tile
    return time_in_temporary_directory(
        lambda directory: tile(scene.imagery, scene.footprints, workdir=directory)
    )


def make_window_loop_job(scene: Scene) -> Job:
    """Return a job that extracts and discards chips. roofcl's time also includes storing them."""
    return lambda: sum(
        1 for _ in read_window_chips(scene.imagery, geopandas.read_file(scene.footprints))
    )


def make_decoding_job(scene: Scene) -> Job:
    """Return a job that reads every raster in full with GDAL, on up to one thread per core."""

    def read_raster(path: Path) -> None:
        with rasterio.open(path) as raster:
            raster.read()

    return lambda: list(
        ThreadPoolExecutor(get_cpu_count()).map(read_raster, scene.imagery.iterdir())
    )


def make_torchgeo_job(scene: Scene, sample_count: int = 1000) -> Job:
    """Return a job that times the first `sample_count` buildings and extrapolates to all."""
    from torchgeo.datasets import RasterDataset

    def job() -> float:
        dataset = RasterDataset(str(scene.imagery))
        bounds = geopandas.read_file(scene.footprints).bounds
        start_time = time.perf_counter()
        for left, bottom, right, top in bounds.to_numpy()[:sample_count]:
            x = (left + right) / 2
            y = (bottom + top) / 2
            half_size = max(right - left, top - bottom) * 0.575
            dataset[
                x - half_size : x + half_size : 2 * half_size / SIZE,
                y - half_size : y + half_size : 2 * half_size / SIZE,
            ]
        return (time.perf_counter() - start_time) * len(bounds) / min(sample_count, len(bounds))

    return job


def make_subprocess_job(*arguments: object) -> Job:
    """Return a job that runs Python with `arguments` in an empty directory, start-up included."""
    command = [sys.executable, *map(str, arguments)]
    return time_in_temporary_directory(
        lambda directory: subprocess.run(command, cwd=directory, check=True, capture_output=True)
    )


def make_baseline_prediction_job(scene: Scene) -> Job:
    """Return a job that feeds the window loop to a batched float32 ResNet-18, imports included."""

    def job(directory: Path) -> None:
        import torch
        import torchvision

        network = (
            torchvision.models.resnet18(num_classes=3).eval().to(memory_format=torch.channels_last)
        )
        buildings = geopandas.read_file(scene.footprints)
        chips = read_window_chips(scene.imagery, buildings)
        classes = np.zeros(len(buildings), int)
        while batch := list(islice(chips, 64)):
            rows, images = map(np.array, zip(*batch, strict=True))
            with torch.inference_mode():
                classes[rows] = network(torch.from_numpy(images) / 255).argmax(1).numpy()
        buildings.assign(roof_class=classes).to_file(directory / "roofs.gpkg")

    return time_in_temporary_directory(job)


def make_writing_job(footprints: Path, count: int, use_roofcl: bool) -> Job:
    """Return a job that writes `footprints` and `count` in-memory predictions to a GeoPackage.

    It uses roofcl's writer if `use_roofcl` is true, else geopandas.
    """
    from roofcl.data.checks import CheckStore
    from roofcl.data.inputs import ImageryId
    from roofcl.options import InputOptions
    from roofcl.output.columns import Results, build_check_columns
    from roofcl.output.write import GeoPackageWriter
    from roofcl.scene.buildings import Buildings
    from roofcl.workspace.workspace import Workspace

    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), count)
    names = np.array(_CLASSES, object)[probabilities.argmax(1)]
    order = np.arange(1, count + 1)
    statuses, blank = (np.full(count, text, object) for text in ("ok", ""))
    columns = {
        "class": names,
        "confidence": probabilities.max(1),
        "status": statuses,
        "review": order,
        "final": names,
        "source": names,
    }
    columns |= {f"p_{name}": values for name, values in zip(_CLASSES, probabilities.T, strict=True)}
    added_columns = {f"roof_{name}": values for name, values in columns.items()}
    if use_roofcl:
        buildings = Buildings(footprints, InputOptions())
        # Not timed: at this point predict has already read the outlines and the checks.
        checks = build_check_columns(
            CheckStore(Workspace(footprints.parent)), "roof", buildings, None
        )
        status_columns = {"roof_status": added_columns.pop("roof_status")}
        results = Results(
            "roof", _CLASSES, added_columns, status_columns, checks, np.zeros(count, bool)
        )
        writer = GeoPackageWriter(buildings, ImageryId("", ""), results, overwrite=False)
        return time_in_temporary_directory(
            lambda directory: writer.create(directory / "roofs.gpkg")
        )
    added_columns["roof_checked"] = blank
    return time_in_temporary_directory(
        lambda directory: (
            geopandas.read_file(footprints)
            .assign(**added_columns)
            .to_file(directory / "roofs.gpkg")
        )
    )
