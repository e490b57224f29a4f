"""The accuracy table: `roofcl run` with default settings, and a ResNet-18 baseline, per scene.

Scenes with no training labels are covered by `benchmarks.towns`. Arguments after `--` are passed to
`roofcl run`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.scenes import (
    ALL_LABELS,
    Scene,
    add_scenes_argument,
    compute_calibration_error,
    compute_macro_f1,
    find_scenes,
    read_attributes,
)
from roofcl.shapes import SHAPES

NO_LABELS, SCENE_SHAPES = "none", "shapes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scenes_argument(parser)
    parser.add_argument("--rows", nargs="+", help=f"{SCENE_SHAPES}, {NO_LABELS} or label columns")
    parser.add_argument("--recipes", nargs="+", default=["roofcl", "usual"])
    parser.add_argument("--tuning", action="store_true", help="score on spare training labels")
    parser.add_argument("--keep", type=Path, help="a directory to keep the workspaces in")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()

    print(
        "| Scene | Labels | Recipe | Macro-F1 | Calibration error | Seconds |\n" + "|---" * 6 + "|"
    )
    for scene in find_scenes(arguments.scenes):
        if ALL_LABELS not in scene.read_attributes():
            continue
        has_shape_labels = set(scene.read_attributes()[ALL_LABELS].dropna()) <= set(SHAPES)
        for label_setting in arguments.rows or [SCENE_SHAPES, NO_LABELS] * has_shape_labels + [
            *scene.get_subset_columns(),
            ALL_LABELS,
        ]:
            labels = None if label_setting in (SCENE_SHAPES, NO_LABELS) else label_setting
            truth = scene.read_unused_labels(labels) if arguments.tuning else scene.read_truth()
            for recipe in arguments.recipes:
                if truth.empty or (recipe == "usual" and not labels):
                    continue
                start_time = time.perf_counter()
                with tempfile.TemporaryDirectory() as scratch:
                    work_directory = (
                        Path(arguments.keep or scratch) / f"{scene.directory.name}-{label_setting}"
                    )
                    if recipe == "usual":
                        from benchmarks.contestants.resnet18_baseline import run_resnet18_baseline

                        output = run_resnet18_baseline(scene, label_setting, truth.index)
                    else:
                        output = run_roofcl(scene, label_setting, work_directory, arguments.options)
                cells = (
                    scene.directory.name,
                    label_setting,
                    recipe,
                    f"{compute_macro_f1(truth, output['roof_class']):.3f}",
                    f"{_compute_top_class_calibration_error(truth, output):.3f}",
                    f"{time.perf_counter() - start_time:.0f}",
                )
                print("| " + " | ".join(cells) + " |", flush=True)


def run_roofcl(
    scene: Scene, label_setting: str, work_directory: Path, options: list[str]
) -> pd.DataFrame:
    label_arguments = [] if label_setting == NO_LABELS else ["--labels", label_setting]
    if label_setting == SCENE_SHAPES:
        label_arguments = [
            "--shapes",
            ",".join(sorted(set(scene.read_attributes()[ALL_LABELS].dropna()))),
        ]
    path_arguments = ["--workdir", work_directory, "-o", work_directory / "roofs.gpkg"]
    command = [sys.executable, "-m", "roofcl", "run", scene.imagery, scene.footprints]
    subprocess.run(
        [*command, *label_arguments, *path_arguments, *options], check=True, stdout=sys.stderr
    )
    return read_attributes(work_directory / "roofs.gpkg")


def _compute_top_class_calibration_error(truth: pd.Series, output: pd.DataFrame) -> float:
    """Return the expected calibration error of the most probable class."""
    probabilities = output.loc[truth.index].filter(like="roof_p_").dropna()
    is_correct = (
        probabilities.idxmax(axis=1).str.removeprefix("roof_p_") == truth[probabilities.index]
    )
    return compute_calibration_error(is_correct, probabilities.max(axis=1))


if __name__ == "__main__":
    main()
