"""`make bench`: time roofcl and each alternative in rotation, on the same input and cores."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

import roofcl
from benchmarks.contestants import files
from benchmarks.generated import JPEG, generate_scene, write_houses
from benchmarks.scenes import Scene, compute_macro_f1, read_attributes
from benchmarks.timing import Benchmark, Implementation, print_header, run_benchmark
from roofcl.models.model_file import read_info

BENCHMARK_NAMES = ["start", "tile", "forms", "predict", "write", "scale"]
TASKS = [*BENCHMARK_NAMES, "exact", "training"]
# (raster count, raster size in pixels, metres per pixel, building count), creation options
RASTER_FORMATS = {
    "JPEG 2000": ((1, 10_000, 0.2, 3000), {"suffix": ".jp2", "quality": 10}),
    "stripped TIFF": ((1, 8192, 0.2, 3000), {"compress": "deflate"}),
    "2,000 small sheets": ((2000, 256, 0.2, 6000), JPEG | {"blockxsize": 256, "blockysize": 256}),
    "5 cm": ((1, 12_288, 0.05, 600), JPEG),
    "100 buildings in a huge raster": ((1, 24_576, 0.2, 100), JPEG),
}


@dataclass
class BenchmarkSuite:
    """Each method named in `BENCHMARK_NAMES` creates its inputs and yields its benchmarks."""

    scratch_directory: Path
    real_scene: Path | None
    model_override: Path | None

    @cached_property
    def scene(self) -> Scene:
        if self.real_scene:
            return Scene(self.real_scene.resolve())
        return generate_scene(self.scratch_directory / "scene", 4, 8192, 0.2, 12_000, **JPEG)

    @cached_property
    def model(self) -> Path:
        if self.model_override:
            return self.model_override.resolve()
        return roofcl.demo(folder=self.scratch_directory / "demo", epochs=10).finetune.model

    def start(self) -> Iterator[Benchmark]:
        scene, workdir = self.scene, self.scratch_directory / "workspace"
        roofcl.tile(scene.imagery, scene.footprints, workdir=workdir)
        roofcl.predict(model=self.model, workdir=workdir, output=workdir / "roofs.gpkg")
        yield "--help", 1, {"roofcl": _make_cli_implementation("--help")}
        yield "status", 1, {"roofcl": _make_cli_implementation("status", "--workdir", workdir)}

    def tile(self) -> Iterator[Benchmark]:
        torchgeo = {"torchgeo RasterDataset": partial(files.make_torchgeo_job, self.scene)}
        yield "tile", len(self.scene), _get_tiling_implementations(self.scene) | torchgeo

    def forms(self) -> Iterator[Benchmark]:
        for format_name, (size, layout) in RASTER_FORMATS.items():
            scene = generate_scene(self.scratch_directory / format_name, *size, **layout)
            yield f"tile, {format_name}", len(scene), _get_tiling_implementations(scene)
            shutil.rmtree(scene.directory)

    def predict(self) -> Iterator[Benchmark]:
        planes = {"roofcl --planes": self._make_predict_implementation(self.scene, "--planes")}
        planes = planes if read_info(self.model).has_decoder else {}
        implementations = {
            "roofcl": self._make_predict_implementation(self.scene),
            **planes,
            "window loop, ResNet-18": partial(files.make_baseline_prediction_job, self.scene),
        }
        yield "predict", len(self.scene), implementations

    def write(self) -> Iterator[Benchmark]:
        path, row_count = self.scratch_directory / "million.gpkg", 10**6
        write_houses(path, np.array([[400_000, 5_800_000]]), 30_000, row_count)
        implementations = {
            "roofcl": partial(files.make_writing_job, path, row_count, use_roofcl=True),
            "geopandas": partial(files.make_writing_job, path, row_count, use_roofcl=False),
        }
        yield "write a million rows", row_count, implementations

    def scale(self) -> Iterator[Benchmark]:
        size = read_info(self.model).spec.size
        for count in (10**5, 10**6):
            scene = generate_scene(
                self.scratch_directory / str(count), count // 500, 1024, 0.4, count, **JPEG
            )
            tiling = _make_cli_implementation(
                "tile", scene.imagery, scene.footprints, "--size", size
            )
            yield f"tile {count:,}", count, {"roofcl": tiling}
            yield f"predict {count:,}", count, {"roofcl": self._make_predict_implementation(scene)}

    def score(self, exact: bool) -> float:
        scene, directory = self.scene, self.scratch_directory / f"exact-{exact}"
        paths = {"workdir": directory, "output": directory / "roofs.gpkg"}
        roofcl.predict(scene.imagery, scene.footprints, model=self.model, exact=exact, **paths)
        return compute_macro_f1(scene.read_truth(), read_attributes(paths["output"])["roof_class"])

    def _make_predict_implementation(self, scene: Scene, *options: str) -> Implementation:
        return _make_cli_implementation(
            "predict", scene.imagery, scene.footprints, "--model", self.model, *options
        )


def _make_cli_implementation(*arguments: object) -> Implementation:
    return partial(files.make_subprocess_job, "-m", "roofcl", *arguments)


def _get_tiling_implementations(scene: Scene) -> dict[str, Implementation]:
    return {
        "roofcl": partial(files.make_tiling_job, scene),
        "window loop": partial(files.make_window_loop_job, scene),
        "decoding alone": partial(files.make_decoding_job, scene),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scene", type=Path, help="a real scene; default: a generated one")
    parser.add_argument("--model", type=Path, help="default: one trained on the demo's town")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="default: all but scale")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    tasks = arguments.tasks or [task for task in TASKS if task != "scale"]
    # A benchmark process exits without running exit handlers, so joblib cleans up and warns.
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker"
    print_header()
    with tempfile.TemporaryDirectory() as scratch:
        bench = BenchmarkSuite(Path(scratch), arguments.scene, arguments.model)
        for name in filter(tasks.__contains__, BENCHMARK_NAMES):
            for task, count, implementations in getattr(bench, name)():
                run_benchmark(task, count, implementations, arguments.repeats)
        if "exact" in tasks and arguments.scene and arguments.model:
            print(f"\nMacro-F1: {bench.score(False):.4f}; with --exact: {bench.score(True):.4f}\n")
    if "training" in tasks:  # in a separate process, since all its runs preload torch
        module = ["-m", "benchmarks.training", "--repeats", str(arguments.repeats)]
        subprocess.run([sys.executable, *module], check=True)


if __name__ == "__main__":
    main()
