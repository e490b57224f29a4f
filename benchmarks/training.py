"""Benchmark training and inference against lightly and kymatio, on generated chips.

It needs no GDAL and no network, so it runs on a bare GPU node: `python -m benchmarks.training`.
"""

import argparse
import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import torch

from benchmarks.contestants.training_jobs import (
    Kymatio,
    Setup,
    make_augmentation_job,
    make_inference_job,
    make_kymatio_simclr_job,
    make_lightly_byol_job,
    make_lightly_simclr_job,
    make_roofcl_job,
    make_scattering_job,
)
from benchmarks.timing import Benchmark, print_header, run_benchmark
from roofcl.models.devices import get_training_dtype, select_device
from roofcl.models.model_file import SCATTERING, Architecture
from roofcl.models.scattering import Scattering
from roofcl.options import PretrainOptions

TASKS = ["byol", "simclr", "scatsimclr", "scattering", "inference", "views"]
RESNET = Architecture("resnet18")


def make_contrastive_benchmarks(setup: Setup, name: str, compiled: bool) -> Iterator[Benchmark]:
    baseline = {"byol": make_lightly_byol_job, "simclr": make_lightly_simclr_job}[name]
    roofcl_resnet = partial(make_roofcl_job, setup, name, RESNET)
    implementations = {"roofcl": roofcl_resnet, "lightly": partial(baseline, setup, autocast=False)}
    if get_training_dtype(setup.device) != torch.float32:  # emulated, it would take an hour
        implementations["lightly under autocast"] = partial(baseline, setup, autocast=True)
    implementations["roofcl with roofnet"] = roofnet = partial(
        make_roofcl_job, setup, name, Architecture()
    )
    if name == PretrainOptions.method:  # compiling is slow, so only for the default method
        if setup.device.type == "cuda":
            implementations["roofnet, chips on the host"] = partial(roofnet, resident=False)
        if compiled:
            implementations["roofnet, compiled"] = partial(roofnet, compiled=True)
    yield f"{name}, ResNet-18, batch {setup.batch_size}", setup.chip_count, implementations


def make_scatsimclr_benchmarks(setup: Setup) -> Iterator[Benchmark]:
    """Yield benchmarks of the CPU and GPU default adapters. A CPU gets smaller batches."""
    for adapter, orientations, cpu_divisor in (("light", 8, 2), ("12", 16, 8)):
        divisor = cpu_divisor if setup.device.type == "cpu" else 1
        small_setup = replace(
            setup, batch_size=setup.batch_size // divisor, steps=setup.steps // 4 + 1
        )
        architecture = Architecture(SCATTERING, 2, orientations, adapter)
        implementations = {
            "roofcl": partial(make_roofcl_job, small_setup, "scatsimclr", architecture),
            "kymatio, float32": partial(make_kymatio_simclr_job, small_setup, architecture),
        }
        task = f"scatsimclr, adapter {adapter}, L={orientations}, batch {small_setup.batch_size}"
        yield task, small_setup.chip_count, implementations


def make_scattering_benchmarks(setup: Setup) -> Iterator[Benchmark]:
    cpu_settings = (
        [(1, 4), (1, 16), (2, 4), (2, 8), (3, 8), (4, 4)] if setup.device.type == "cpu" else []
    )
    for scales, orientations in [(2, 16), *cpu_settings]:
        implementations = {
            name: partial(make_scattering_job, setup, transform_class, scales, orientations)
            for name, transform_class in {"roofcl": Scattering, "kymatio": Kymatio}.items()
        }
        task = f"scattering, J={scales}, L={orientations}, batch {setup.batch_size}"
        yield task, setup.batch_size, implementations


def make_inference_benchmarks(setup: Setup) -> Iterator[Benchmark]:
    implementations = {
        "roofcl": partial(make_inference_job, setup, Architecture(), exact=False),
        "ResNet-18, float32": partial(make_inference_job, setup, RESNET, exact=True),
    }
    yield "inference in torch", 2 * setup.chip_count, implementations


def make_view_benchmarks(setup: Setup) -> Iterator[Benchmark]:
    """Yield the augmentation benchmark. On a CPU it uses process time, so rates are per core."""
    setup = replace(setup, steps=20 * setup.steps if setup.device.type == "cpu" else setup.steps)
    implementations = {
        "roofcl": partial(make_augmentation_job, setup, on_device=True),
        "albumentations": partial(make_augmentation_job, setup, on_device=False),
    }
    yield (
        f"views of {setup.size}-pixel chips, batch {setup.batch_size}",
        setup.chip_count,
        implementations,
    )


def make_benchmarks(setup: Setup, tasks: list[str], compiled: bool) -> Iterator[Benchmark]:
    """Return the benchmarks of `tasks`. The generators are lazy, so other tasks cost nothing."""
    by_task = {
        "byol": make_contrastive_benchmarks(setup, "byol", compiled),
        "simclr": make_contrastive_benchmarks(setup, "simclr", compiled),
        "scatsimclr": make_scatsimclr_benchmarks(setup),
        "scattering": make_scattering_benchmarks(setup),
        "inference": make_inference_benchmarks(setup),
        "views": make_view_benchmarks(setup),
    }
    return chain.from_iterable(by_task[task] for task in tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--compiled", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--tiny", action="store_true", help="smoke test with tiny inputs")
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    if device.type == "cuda":
        print(torch.cuda.get_device_name(device))
    print_header()
    multiprocessing.set_forkserver_preload(["benchmarks.contestants.training_jobs"])
    setup = Setup(device, 96, 64, 2) if device.type == "cpu" else Setup(device, 96, 256, 30)
    if arguments.tiny:
        setup = Setup(device, size=32, batch_size=16, steps=1)
    for task, count, implementations in make_benchmarks(setup, arguments.tasks, arguments.compiled):
        run_benchmark(task, count, implementations, arguments.repeats)


if __name__ == "__main__":
    main()
