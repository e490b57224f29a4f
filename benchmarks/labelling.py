"""Benchmark the labelling page: startup time, page latency, and key presses or clicks.

It runs `roofcl label` on generated buildings, and drives the page in Chromium.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser

import roofcl
from benchmarks.browser import LAPTOP, LARGE_SCREEN, Tab, count_actions, launch_chromium
from benchmarks.generated import JPEG, generate_scene

_ROOF_COUNT, _SUGGESTION_ACCURACY = 200, 0.85
_PAGE_COUNT, _STARTUP_COUNT = 10, 3
_DWELL_SECONDS = 1.0  # minimum time that a user spends on a page


def prepare_workspace(directory: Path, chip_count: int) -> Path:
    """Create or reuse a workspace in `directory` with a briefly trained model and an output."""
    workdir = directory / "work"
    if not (directory / "roofs.gpkg").exists():
        scene = generate_scene(directory, -(-chip_count // 2000), 5000, 0.2, chip_count, **JPEG)
        roofcl.tile(scene.imagery, scene.footprints, workdir=workdir, align=False)
        shapes = "flat,gabled,hipped"
        roofcl.finetune(workdir=workdir, shapes=shapes, weights="none", minutes=0.05)
        roofcl.predict(workdir=workdir, output=directory / "roofs.gpkg")
    shutil.rmtree(workdir / "labelling", ignore_errors=True)
    return workdir


@contextmanager
def open_labelling_page(
    browser: Browser, workdir: Path, screen: tuple[int, int]
) -> Iterator[tuple[Tab, float]]:
    """Start `roofcl label`, and yield its tab and the seconds until the first roofs appear."""
    tab, start_time = Tab(browser, screen), time.perf_counter()
    command = [sys.executable, "-m", "roofcl", "label", "--no-browser", "--workdir", str(workdir)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            tab.open(server.stdout.readline().split()[-1])
            assert all(tile.name for tile in tab.get_tiles())
            yield tab, time.perf_counter() - start_time
        finally:
            tab.page.close()
            server.terminate()


def time_next_page(tab: Tab) -> float:
    """Return the seconds taken to save a page, update the suggestions and show the next page."""
    time.sleep(_DWELL_SECONDS)
    assert tab.get_tiles()
    start_time = time.perf_counter()
    tab.press("Enter")
    return time.perf_counter() - start_time


def print_timings(title: str, seconds: list[float]) -> None:
    time_range = f"{min(seconds):.2f} to {max(seconds):.2f}"
    print(f"| {title} | {statistics.median(seconds):.2f} s | {time_range} |", flush=True)


def run_benchmarks(workdir: Path) -> None:
    print("| What | Median | Range |\n|---|---|---|")
    with launch_chromium() as browser:
        with open_labelling_page(browser, workdir, LAPTOP) as (tab, seconds):
            start_time = time.perf_counter()
            print_timings("Open, the first time", [seconds])
            print_timings(
                "Next page, while embedding", [time_next_page(tab) for _ in range(_PAGE_COUNT)]
            )
            tab.wait_for_embeddings()
            print_timings("Embed all chips, in the background", [time.perf_counter() - start_time])
        startup_times = []
        for _ in range(_STARTUP_COUNT):
            with open_labelling_page(browser, workdir, LAPTOP) as (_, seconds):
                startup_times.append(seconds)
        print_timings("Open again", startup_times)
        for screen in LAPTOP, LARGE_SCREEN:
            with open_labelling_page(browser, workdir, screen) as (tab, _):
                page_description = f"{len(tab.get_tiles())} roofs, {screen[0]} x {screen[1]}"
                print_timings(
                    f"Next page of {page_description}",
                    [time_next_page(tab) for _ in range(_PAGE_COUNT)],
                )
                keys, clicks = (
                    count_actions(tab, _ROOF_COUNT, _SUGGESTION_ACCURACY, mouse)
                    for mouse in (False, True)
                )
                print(f"| Check {_ROOF_COUNT} roofs there | {keys} keys, or {clicks} clicks | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, default=50_000)
    parser.add_argument(
        "--keep", type=Path, help="a directory in which to keep the inputs for reruns"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_benchmarks(prepare_workspace(arguments.keep or Path(scratch), arguments.chips))


if __name__ == "__main__":
    main()
