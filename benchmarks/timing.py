"""Time implementations in rotation, and print the results."""

import multiprocessing
import os
import platform
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

from roofcl.parallel import get_cpu_count

Job = Callable[[], object]  # may return a duration in seconds, which replaces the measured one
Implementation = Callable[[], Job]  # sets up, and returns the job to time
Benchmark = tuple[str, int, Mapping[str, Implementation]]  # name, item count, implementations


def print_header() -> None:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if "model name" in line]
    features = [name for name in ("avx2", "vnni", "bf16") if name in info]
    cpu_name = names[0] if names else platform.processor()
    print(f"{cpu_name}, {get_cpu_count()} cores: {', '.join(features)}\n")
    print("| Task | Implementation | Seconds | Range | Per second | Speedup | Peak MB |")
    print("|---" * 7 + "|", flush=True)


def run_benchmark(
    task: str, count: int, implementations: Mapping[str, Implementation], repeats: int
) -> None:
    """Time each of `implementations` `repeats` times, and print a table row for each.

    The first one is the reference, roofcl. `count` is the number of items that one job processes.
    Runs are interleaved, so that changes in machine load affect all equally. Each run has a
    separate process from a fork server: a direct fork would inherit this process's peak memory.
    """
    runs = defaultdict(list)
    for _, (name, implementation) in product(range(repeats), implementations.items()):
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
            runs[name].append(process.submit(_measure_job, implementation).result())
    reference_seconds = None
    for name, results in runs.items():
        times, peaks = zip(*results, strict=True)
        seconds = statistics.median(times)
        speedup = f"{seconds / reference_seconds:.2f}x" if reference_seconds else ""
        reference_seconds = reference_seconds or seconds
        cells = (
            task,
            name,
            f"{seconds:.2f}",
            f"{min(times):.2f} to {max(times):.2f}",
            f"{count / seconds:,.0f}",
            speedup,
            f"{max(peaks):,.0f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def _measure_job(implementation: Implementation) -> tuple[float, float]:
    """Return the job's duration in seconds, and the peak memory of its largest process in MB."""
    job = implementation()
    os.sync()  # flush the previous job's files before timing this one
    start_time = time.perf_counter()
    reported_seconds = job()
    seconds = (
        reported_seconds
        if isinstance(reported_seconds, float)
        else time.perf_counter() - start_time
    )
    peak = max(
        resource.getrusage(process_group).ru_maxrss
        for process_group in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)
