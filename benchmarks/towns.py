"""The table of towns: `roofcl run` with default settings and no labels, on each scene.

Arguments after `--` are passed to `roofcl run`.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import f1_score

from benchmarks.accuracy import NO_LABELS, run_roofcl
from benchmarks.scenes import add_scenes_argument, compute_calibration_error, find_scenes
from roofcl.shapes import NO_ROOF, SHAPES

_HIGH_CONFIDENCE = 0.9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scenes_argument(parser)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()

    for scene in find_scenes(arguments.scenes):
        truth = scene.read_truth()
        with tempfile.TemporaryDirectory() as directory:
            output = run_roofcl(scene, NO_LABELS, Path(directory), arguments.options)
        print(
            f"{scene.directory.name}: {format_metrics(truth, output.reindex(truth.index))}",
            flush=True,
        )
        if (path := scene.directory / "solar.csv").exists():
            has_panels = pd.read_csv(path, index_col="building").has_solar
            score = f1_score(has_panels, output.roof_solar_share.reindex(has_panels.index) > 0)
            print(f"  F1 of solar panels {score:.3f}", flush=True)


def format_metrics(truth: pd.Series, output: pd.DataFrame) -> str:
    """Format the metrics that suit the classes in `truth`: `no_roof`, shapes, or other classes."""
    predicted = output["roof_class"].fillna("")
    if NO_ROOF in set(truth):
        return f"F1 of {NO_ROOF} {f1_score(truth == NO_ROOF, predicted == NO_ROOF):.3f}"
    if not set(truth) <= set(SHAPES):
        flat_fractions = (predicted == "flat").groupby(truth).mean()
        return ", ".join(
            f"{fraction:.0%} of {name} predicted as flat"
            for name, fraction in flat_fractions.items()
        )
    is_correct, confidence = predicted == truth, output["roof_confidence"].fillna(0)
    return (
        f"accuracy {is_correct.mean():.3f}, "
        f"calibration error {compute_calibration_error(is_correct, confidence):.3f}, "
        f"error rate above confidence {_HIGH_CONFIDENCE} "
        f"{1 - is_correct[confidence > _HIGH_CONFIDENCE].mean():.1%}"
    )


if __name__ == "__main__":
    main()
