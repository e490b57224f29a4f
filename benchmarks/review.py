"""Simulate the labelling page: the labels that its ordering saves, and its audit's coverage.

A scene's training labels simulate the analyst. Suggestions, ordering, sampling and estimators use
the page's code, on embeddings from the synthetic-pretrained weights.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

import roofcl
from benchmarks.scenes import ALL_LABELS, Scene, add_scenes_argument, find_scenes
from roofcl.audit.estimators import Sample
from roofcl.data.audits import compute_sampling_order
from roofcl.data.labels import read_labels
from roofcl.inference.classifier import forward_rows
from roofcl.inference.review import compute_review_order
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.labeller.learning.embeddings import EmbeddingSnapshot
from roofcl.labeller.learning.features import standardise_features
from roofcl.labeller.learning.ordering import select_most_informative
from roofcl.labeller.learning.suggestions import Suggestions, compute_suggestions
from roofcl.models.network import Network
from roofcl.options import LabelOptions
from roofcl.results import Estimate

_PAGE_SIZE, _PAGE_COUNT = 24, 34
_REPORTED_LABEL_COUNTS = (192, 384, 816)  # labels
_ORDERS = ("random", "roof_review", "the page")
_AUDIT_SIZES, _SAMPLE_COUNT = (100, 200, 400), 1000
_FIRST_MODEL_LABEL_COUNT, _SECOND_MODEL_LABEL_COUNT = 100, 1000  # labels


def embed_scene(scene: Scene, weights: Path | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the features, class indices and areas of the labelled roofs of `scene`."""
    with tempfile.TemporaryDirectory() as workdir:
        roofcl.tile(scene.imagery, scene.footprints, workdir=workdir)
        chips = roofcl.open_chips(workdir)
        labels = read_labels(chips, LabelOptions(labels=ALL_LABELS))
        network = Network.load(roofcl.fetch(workdir=workdir, weights=weights))
        features = forward_rows(build_torch_forward(network), chips, labels.rows)[1]
        areas = chips.signatures[labels.rows, 5] ** 2
    return standardise_features(features), labels.targets[labels.rows], areas


def fit_suggestions(
    features: np.ndarray, truth: np.ndarray, is_labelled: np.ndarray
) -> Suggestions:
    embedded, targets = (
        EmbeddingSnapshot(np.arange(len(truth)), features),
        np.where(is_labelled, truth, -1),
    )
    return compute_suggestions(embedded, np.empty(0, int), targets, is_labelled, truth.max() + 1)


def simulate_labelling(
    features: np.ndarray, truth: np.ndarray, order: str, seed: int
) -> Iterator[float]:
    """Simulate labelling from no labels, in `order`, and yield the macro-F1 after each page.

    The score is computed on a held-out quarter of the roofs.
    """
    rng = np.random.default_rng(seed)
    test_rows, pool = np.split(rng.permutation(len(truth)), [len(truth) // 4])
    is_labelled = np.zeros(len(truth), bool)
    suggestions = fit_suggestions(features, truth, is_labelled)
    for _ in range(_PAGE_COUNT):
        page = candidates = pool[~is_labelled[pool]]
        if order == "the page":
            page = select_most_informative(features, suggestions, candidates, _PAGE_SIZE)
        elif order == "roof_review" and suggestions.scores.any():
            probabilities, unlabelled = suggestions.probabilities[pool], np.full(len(pool), -1)
            page = pool[
                compute_review_order(
                    probabilities, features[pool, :16], unlabelled, is_labelled[pool]
                )
            ]
        is_labelled[page[:_PAGE_SIZE]] = True
        suggestions = fit_suggestions(features, truth, is_labelled)
        yield f1_score(truth[test_rows], suggestions.classes[test_rows], average="macro")


def compare_orders(features: np.ndarray, truth: np.ndarray, seed_count: int) -> None:
    curves = {
        order: np.mean(
            [list(simulate_labelling(features, truth, order, seed)) for seed in range(seed_count)],
            axis=0,
        )
        for order in _ORDERS
    }
    counts = _PAGE_SIZE * np.arange(1, _PAGE_COUNT + 1)
    print("| Labels | Macro-F1 of random picks | Of roof_review (labels to match) | Of the page |")
    print("|---" * 4 + "|")
    for index in np.searchsorted(counts, _REPORTED_LABEL_COUNTS):
        cells = [f"{counts[index]}", f"{curves['random'][index]:.3f}"]
        for order in _ORDERS[1:]:
            running_max = np.maximum.accumulate(curves[order])
            labels_needed = np.interp(curves["random"][index], running_max, counts, right=np.nan)
            cells.append(f"{curves[order][index]:.3f} ({labels_needed:.0f})")
        print(f"| {' | '.join(cells)} |")


def compute_estimates(sample: Sample, classes: list[str]) -> dict[tuple[str, str], Estimate | None]:
    return {("accuracy", ""): sample.accuracy()} | {
        (metric, row.name): getattr(row, metric)
        for row in sample.estimate_per_class(classes, {})
        for metric in ("precision", "recall", "share", "area_share")
    }


def compute_true_values(
    true_classes: np.ndarray, predicted: np.ndarray, areas: np.ndarray
) -> dict[tuple, float]:
    true_values = {("accuracy", ""): (true_classes == predicted).mean()}
    for name in set(true_classes):
        true_values["precision", name] = (true_classes[predicted == name] == name).mean()
        true_values["recall", name] = (predicted[true_classes == name] == name).mean()
        true_values["share", name] = (true_classes == name).mean()
        true_values["area_share", name] = areas[true_classes == name].sum() / areas.sum()
    return true_values


def print_coverage(features: np.ndarray, truth: np.ndarray, areas: np.ndarray) -> None:
    """Print how often the audit's intervals contain the true values.

    The strata are a weak model's classes. A better model is then scored on the same samples.
    """
    rng = np.random.default_rng(0)
    ranks = rng.permutation(len(truth))
    is_held_out = ranks >= _SECOND_MODEL_LABEL_COUNT
    predictions = [
        fit_suggestions(features, truth, ranks < n).classes[is_held_out]
        for n in (_FIRST_MODEL_LABEL_COUNT, _SECOND_MODEL_LABEL_COUNT)
    ]
    strata, sizes = predictions[0], np.bincount(predictions[0])
    true_classes, areas, names = (
        truth[is_held_out].astype(str),
        areas[is_held_out],
        sorted(set(truth.astype(str))),
    )
    print("\n| Audited | Model | Accuracy | Precision | Recall | Share | Share of the area |")
    print("|---" * 7 + "|")
    for count in _AUDIT_SIZES:
        samples = [compute_sampling_order(strata, rng)[:count] for _ in range(_SAMPLE_COUNT)]
        for title, predicted in zip(
            ("first", "retrained"), np.array(predictions, str), strict=True
        ):
            true_values, coverage_flags = (
                compute_true_values(true_classes, predicted, areas),
                defaultdict(list),
            )
            for rows in samples:
                sample = Sample(
                    sizes, strata[rows], predicted[rows], true_classes[rows], areas[rows]
                )
                for key, estimate in compute_estimates(sample, names).items():
                    coverage_flags[key].append(
                        estimate is None or estimate.low <= true_values[key] <= estimate.high
                    )
            coverage = defaultdict(list)
            for (metric, _), is_covered in coverage_flags.items():
                coverage[metric].append(100 * np.mean(is_covered))
            cells = [
                " to ".join(dict.fromkeys(f"{bound(percentages):.1f}" for bound in (min, max)))
                for percentages in coverage.values()
            ]
            print(f"| {count} | {title} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_scenes_argument(parser)
    parser.add_argument("--weights", type=Path, help="an initial weights file; default: rendered")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    for scene in find_scenes(arguments.scenes):
        features, truth, areas = embed_scene(scene, arguments.weights)
        print(scene.directory.name)
        compare_orders(features, truth, arguments.seeds)
        print_coverage(features, truth, areas)


if __name__ == "__main__":
    main()
