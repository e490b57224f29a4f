"""A trained model, ready to classify chips."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from footprints.labels import make_class_key
from roofcl.inference.views import ADDITIONAL_VIEWS
from roofcl.models.model_file import ModelInfo
from roofcl.parallel import map_unordered
from roofcl.shapes import SHAPES, UNKNOWN
from tiles.batch import ChipBatch, ChipSource

Outputs = tuple[np.ndarray, ...]  # logits, features and, if the network has a decoder, slope maps
Forward = Callable[[ChipBatch], Outputs]

PRIOR_EXPONENT = 0.25  # the prediction maximises probability / prior**exponent
TIE_BREAK_WEIGHT = 0.01  # assigns a roof that is in no class to the most similar one


@dataclass(frozen=True)
class Classifier:
    info: ModelInfo
    forward: Forward
    use_all_views: bool = False

    def compute_outputs(self, chips: ChipBatch) -> Outputs:
        """Return logits and slope maps averaged over views, and the features of the first view."""
        logits, features, *slopes = self.forward(chips)
        rows = np.arange(len(chips))
        for view_count, view in enumerate(ADDITIONAL_VIEWS, 1):
            if not self.use_all_views:
                scores = np.sort(
                    _compute_decision_scores(
                        self.info, compute_probabilities(self.info, logits[rows])
                    )
                )
                rows = rows[scores[:, -1] < view.max_score_ratio * scores[:, -2]]
            if len(rows):
                view_logits, _, *view_outputs = self.forward(
                    chips.take(rows).transform_chips(view.transform)
                )
                logits[rows] += (view_logits - logits[rows]) / (view_count + 1)
                for maps, view_maps in zip(slopes, view_outputs, strict=True):
                    maps[rows] += (view.invert_maps(view_maps) - maps[rows]) / (view_count + 1)
        return logits, features, *slopes


def forward_rows(
    forward: Forward, chips: ChipSource, rows: np.ndarray, in_threads: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the logits and features of `rows` of `chips`, in batches to limit memory use.

    `in_threads` runs one batch on each core, for a single-threaded `forward`.
    """
    batches = np.array_split(rows, len(rows) // (64 if in_threads else 1024) + 1)

    def forward_batch(batch: np.ndarray) -> Outputs:
        return forward(chips.take(batch))[:2]

    jobs = ((index, (batch,)) for index, batch in enumerate(batches))
    results = (
        map_unordered(forward_batch, jobs, None)
        if in_threads
        else enumerate(map(forward_batch, batches))
    )
    logits, features = zip(*(outputs for _, outputs in sorted(results)), strict=True)
    return np.concatenate(logits), np.concatenate(features)


def compute_probabilities(info: ModelInfo, logits: np.ndarray) -> np.ndarray:
    """Return calibrated class probabilities for `logits`, under the priors in `info`."""
    scaled = _calibrate_logits(info, logits)
    class_softmax = softmax(scaled[:, : len(info.classes)])
    return (1 - TIE_BREAK_WEIGHT) * softmax(scaled) @ compute_membership_matrix(
        info
    ) + TIE_BREAK_WEIGHT * class_softmax


def compute_unknown_probabilities(info: ModelInfo, logits: np.ndarray) -> np.ndarray:
    """Return the probability that each chip is no recognisable roof; 0 with no such output."""
    return softmax(_calibrate_logits(info, logits)) @ np.equal(info.outputs, UNKNOWN)


def _calibrate_logits(info: ModelInfo, logits: np.ndarray) -> np.ndarray:
    return (logits + np.log(info.output_priors)) / info.temperature


def compute_membership_matrix(info: ModelInfo) -> np.ndarray:
    """Return the matrix (outputs, classes) that maps output probabilities to classes.

    An auxiliary shape maps to its broader class, as skillion does to flat. If it has none, it is
    distributed so that `predict_classes` favours no class: it lowers the confidence, and changes no
    prediction.
    """
    names, rows = list(map(make_class_key, info.classes)), list(np.eye(len(info.classes)))
    for shape in info.left_out:
        is_broader = np.isin(names, SHAPES[shape].parent_classes if shape in SHAPES else ())
        weights = np.power(info.shares, PRIOR_EXPONENT) * (is_broader if is_broader.any() else 1)
        rows.append(weights / weights.sum())
    return np.array(rows)


def softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def predict_classes(info: ModelInfo, probabilities: np.ndarray) -> np.ndarray:
    """Return the most probable class index, weighted towards rare classes to raise macro-F1."""
    return _compute_decision_scores(info, probabilities).argmax(axis=1)


def _compute_decision_scores(info: ModelInfo, probabilities: np.ndarray) -> np.ndarray:
    return probabilities / np.power(info.shares, PRIOR_EXPONENT)
