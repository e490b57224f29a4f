"""Pretrain and fine-tune with every contrastive method on rendered chips, with device defaults."""

import argparse
import tempfile
import time
from pathlib import Path

import roofcl
from benchmarks.gpu.rendered_workspace import LABELS, render_workspace
from roofcl.methods import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true", help="smoke test with tiny inputs")
    arguments = parser.parse_args()
    count, size, minutes = (96, 32, 0.005) if arguments.tiny else (2048, 96, 0.2)
    print("| Method | Steps | Chips per second | Held-out accuracy | Total seconds |")
    print("|---" * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        workdir = render_workspace(Path(directory), count, size)
        common_options = {"workdir": workdir, "device": arguments.device, "minutes": minutes}
        for method in METHODS:
            start_time = time.perf_counter()
            pretrained = roofcl.pretrain(method=method, weights="none", **common_options)
            scores = roofcl.finetune(
                labels=LABELS, rendered_roofs=False, **common_options
            ).evaluation
            print(
                f"| {method} | {pretrained.steps} | {pretrained.chips_per_second:,.0f} "
                f"| {scores.accuracy:.2f} | {time.perf_counter() - start_time:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
