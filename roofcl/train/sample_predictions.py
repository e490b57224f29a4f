"""Save a model's predictions for a sample of its chips in its directory, for the report."""

from pathlib import Path

import numpy as np

from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.inference.classifier import Classifier, compute_probabilities, forward_rows
from roofcl.workspace.workspace import SAMPLE_FILE
from tiles.atomic import atomic_write

_LABELLED_COUNT, _UNLABELLED_COUNT = 600, 400


def save_sample_predictions(
    model_directory: Path,
    classifier: Classifier,
    chips: Chips,
    labels: Labels,
    in_threads: bool = False,
) -> None:
    rng = np.random.default_rng(0)
    unlabelled_rows = rng.permutation(np.flatnonzero(labels.targets < 0))[:_UNLABELLED_COUNT]
    rows = np.union1d(rng.permutation(labels.rows)[:_LABELLED_COUNT], unlabelled_rows)
    logits, features = forward_rows(classifier.compute_outputs, chips, rows, in_threads)
    with atomic_write(model_directory / SAMPLE_FILE) as temporary_path:
        np.savez(
            temporary_path,
            chips=chips.content_digest,
            rows=rows,
            targets=labels.targets[rows],
            probabilities=compute_probabilities(classifier.info, logits).astype(np.float32),
            features=features.astype(np.float16),
        )
