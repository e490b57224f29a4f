"""Real scenes for the benchmarks.

A scene is a directory with `ortho/*.tif` or `ortho.tif`, `buildings.gpkg` and `truth.csv`. The
footprints have the column `building` (an id), and may have `roof_type` (training labels) and
subsets of those labels named `few_*`. `truth.csv` has `building` and `roof_type` for the test
roofs.
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyogrio
from sklearn.metrics import f1_score

ALL_LABELS = "roof_type"


@dataclass(frozen=True)
class Scene:
    directory: Path

    @property
    def imagery(self) -> Path:
        return next(self.directory.glob("ortho.tif"), self.directory / "ortho")

    @property
    def footprints(self) -> Path:
        return self.directory / "buildings.gpkg"

    def __len__(self) -> int:
        return pyogrio.read_info(self.footprints, layer=0)["features"]

    def read_attributes(self) -> pd.DataFrame:
        return read_attributes(self.footprints)

    def get_subset_columns(self) -> list[str]:
        return [column for column in self.read_attributes() if column.startswith("few_")]

    def read_truth(self) -> pd.Series:
        return pd.read_csv(self.directory / "truth.csv", index_col="building")[ALL_LABELS]

    def read_unused_labels(self, used_column: str | None) -> pd.Series:
        """Return the training labels that are not in `used_column`, as a set for tuning."""
        table = self.read_attributes()
        return (table[table[used_column].isna()] if used_column else table)[ALL_LABELS].dropna()


def add_scenes_argument(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("ROOFCL_SCENES")
    parser.add_argument(
        "--scenes",
        type=Path,
        default=default,
        required=default is None,
        help="a directory of scenes, or one scene",
    )


def find_scenes(directory: Path) -> list[Scene]:
    return [
        Scene(path.parent.resolve())
        for path in sorted([*directory.glob("truth.csv"), *directory.glob("*/truth.csv")])
    ]


def read_attributes(path: Path) -> pd.DataFrame:
    return pyogrio.read_dataframe(path, layer=0, read_geometry=False).set_index("building")


def compute_macro_f1(truth: pd.Series, predicted: pd.Series) -> float:
    """Return the macro-F1. A missing prediction, or a class not in `truth`, counts as incorrect."""
    predictions = predicted.reindex(truth.index).fillna("")
    return f1_score(truth, predictions, labels=sorted(set(truth)), average="macro")


def compute_calibration_error(is_correct: pd.Series, confidence: pd.Series) -> float:
    """Return the expected calibration error over ten confidence bins."""
    gaps = is_correct - confidence
    return gaps.groupby(np.minimum(confidence // 0.1, 9)).sum().abs().sum() / len(gaps)
