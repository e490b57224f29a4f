"""Run all that needs a GPU in 10 minutes: CUDA tests, every method, and the lightly benchmarks.

It needs no GDAL and no network, so it runs on a bare node: `python -m benchmarks.gpu`.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from roofcl.errors import RoofclError
from roofcl.models.devices import select_device

_TIMEOUT_SECONDS = 590
_ROOT = Path(__file__).parents[2]


def run_module(arguments: list[str], seconds: float, variables: dict[str, str]) -> str:
    """Run `python -m` with `arguments` and environment `variables`, and return the outcome.

    After `timeout` seconds, the process and its workers are killed.
    """
    command, environment = [sys.executable, "-m", *arguments], os.environ | variables
    with subprocess.Popen(command, cwd=_ROOT, env=environment, start_new_session=True) as process:
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, tiny and uncompiled")
    is_dry_run, start_time = parser.parse_args().rehearse, time.monotonic()
    try:
        device = select_device("cpu" if is_dry_run else "cuda").type
    except RoofclError:
        sys.exit("No CUDA device is available. --rehearse runs this command on the CPU.")
    variables = {"ROOFCL_TEST_DEVICE": device, "HF_HUB_OFFLINE": "1"}
    variables |= {"TORCHDYNAMO_DISABLE": "1"} if is_dry_run else {}
    common_arguments = ["--device", device, *["--tiny"] * is_dry_run]
    stages = {  # each with its deadline, as a fraction of the total time
        "CUDA tests": (["pytest", "-q", "--noconftest", "tests/train/test_cuda.py"], 0.35),
        "Every method": (["benchmarks.gpu.every_method", *common_arguments], 0.6),
        "Races": (
            ["benchmarks.training", *common_arguments, "--tasks", "byol", "simclr", "scatsimclr"],
            1,
        ),
    }
    outcomes = {}
    for title, (arguments, deadline_fraction) in stages.items():
        print(f"\n## {title}\n", flush=True)
        outcomes[title] = run_module(
            arguments,
            start_time + deadline_fraction * _TIMEOUT_SECONDS - time.monotonic(),
            variables,
        )
    print("", *(f"{title}: {outcome}" for title, outcome in outcomes.items()), sep="\n")
    print(f"{time.monotonic() - start_time:.0f} seconds in total")
    sys.exit(set(outcomes.values()) != {"passed"})


if __name__ == "__main__":
    main()
