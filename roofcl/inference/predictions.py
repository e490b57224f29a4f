"""A model's predictions for many buildings, as named columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from footprints.columns import (
    COLOUR,
    FLAT_FRACTION,
    MEASUREMENTS,
    RIDGE,
    SOLAR_FRACTION,
    VISIBLE_FRACTION,
)
from footprints.labels import make_class_key
from roofcl.inference.classifier import (
    Classifier,
    compute_probabilities,
    compute_unknown_probabilities,
    predict_classes,
)
from roofcl.models.model_file import SLOPE_CHANNELS
from roofcl.planes.colour import estimate_roof_colours
from roofcl.planes.cover import Cover
from roofcl.planes.slopes import Slopes
from roofcl.shapes import NO_ROOF, SHAPES
from tiles.batch import ChipBatch

if TYPE_CHECKING:
    from footprints.planes import PlaneRows

Columns = dict[str, np.ndarray]
_SHAPES = {make_class_key(shape): shape for shape in SHAPES}
_EMBEDDING_WIDTH = 16  # enough to measure similarity


def classify_chips(classifier: Classifier, chips: ChipBatch) -> tuple[Columns, Slopes | None]:
    """Return the prediction columns, each with one row per chip, and the slopes for roof planes.

    All predictions come from this function. A column whose name starts with `roof_` is written to
    the output unchanged.
    """
    if not len(chips):
        return {}, None
    info = classifier.info
    logits, features, *maps = classifier.compute_outputs(chips)
    class_probabilities = compute_probabilities(info, logits).astype(np.float32)
    shapes = np.array([_SHAPES.get(make_class_key(name), "") for name in info.classes])[
        predict_classes(info, class_probabilities)
    ]
    columns = {
        "probabilities": class_probabilities,
        "unknown": compute_unknown_probabilities(info, logits).astype(np.float32),
        "embeddings": reduce_embeddings(features),
        **{name: np.full(len(chips), np.nan) for name in MEASUREMENTS},
    }
    slopes = roof_mask = panels = None
    if maps and chips.has_frames:
        slope_maps, cover_maps = np.split(maps[0], [SLOPE_CHANNELS], axis=1)
        if info.has_cover_maps:
            cover = Cover(chips, cover_maps, shapes != NO_ROOF)
            columns[VISIBLE_FRACTION] = cover.compute_visible_fractions()
            columns[SOLAR_FRACTION] = cover.compute_solar_fractions()
            panels = cover.panels
        slopes = Slopes(chips, slope_maps, shapes, info.spec.framing == "rectified", panels)
        columns[RIDGE], columns[FLAT_FRACTION] = (
            slopes.compute_ridge_azimuths(),
            slopes.compute_flat_fractions(),
        )
        roof_mask = slope_maps[:, 0] < 0.5
    columns[COLOUR] = np.where(shapes == NO_ROOF, "", estimate_roof_colours(chips, roof_mask))
    return columns, slopes


class Predictions:
    """A status for each building, and columns that are NaN or "" where it has no chip."""

    def __init__(self, statuses: np.ndarray) -> None:
        self.statuses = statuses.copy()
        self.columns: Columns = {}
        self.planes: list[PlaneRows] = []

    def __len__(self) -> int:
        return len(self.statuses)

    def set_rows(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        for name, values in columns.items():
            if name not in self.columns:
                fill_value, dtype = (
                    (np.nan, values.dtype) if values.dtype.kind == "f" else ("", object)
                )
                self.columns[name] = np.full((len(self), *values.shape[1:]), fill_value, dtype)
            self.columns[name][rows] = values

    def concatenate(self, other: "Predictions") -> "Predictions":
        combined = Predictions(np.append(self.statuses, other.statuses))
        combined.set_rows(np.arange(len(self)), self.columns)
        combined.set_rows(np.arange(len(self), len(combined)), other.columns)
        reindexed_planes = [replace(part, owners=part.owners + len(self)) for part in other.planes]
        combined.planes = self.planes + reindexed_planes
        return combined


def reduce_embeddings(features: np.ndarray) -> np.ndarray:
    """Return a random projection of `features`, which approximately preserves distances."""
    return np.einsum("nf,fl->nl", features, _get_projection_matrix(features.shape[1]))


@lru_cache(maxsize=4)
def _get_projection_matrix(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _EMBEDDING_WIDTH), dtype=np.float32)
