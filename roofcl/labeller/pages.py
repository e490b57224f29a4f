"""Select the roofs on a page, for each view of the labelling page."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from roofcl.labeller.annotations import Annotations
from roofcl.labeller.learning import ordering
from roofcl.labeller.learning.embeddings import EmbeddingSnapshot
from roofcl.labeller.learning.suggestions import Suggestions, compute_suggestions

ViewType = Literal["review", "class", "like", "doubted", "checked", "audit"]


@dataclass(frozen=True)
class View:
    view_type: ViewType
    subject: str = ""  # class name for "class"; id of the reference roof for "like"


class PageSelector:
    """Selects chip rows for one revision of the annotations and one embedding snapshot."""

    def __init__(self, answers: Annotations, embedded: EmbeddingSnapshot) -> None:
        self.snapshot, self.revision, self._annotations = embedded, answers.revision, answers
        rows, model = embedded.rows, embedded.model
        model_class_indices = answers.get_class_indices(
            answers.resolve_class_names(model.classes if model else [])
        )
        self._suggestions: Suggestions = compute_suggestions(
            embedded,
            model_class_indices,
            answers.targets[rows],
            answers.checked[rows],
            len(answers.classes),
        )
        self._suggested_classes = np.full(len(answers.targets), -1)
        self._suggested_classes[rows] = self._suggestions.classes

    def get_suggestion(self, row: int) -> str:
        return [*self._annotations.classes, ""][self._suggested_classes[row]]

    def select_for_review(self, skipped_rows: np.ndarray, count: int) -> np.ndarray:
        """Return the most informative rows, grouped by suggested class so that errors stand out."""
        features, candidates = self.snapshot.features, self._find_candidates(skipped_rows)
        rows = self._get_chip_rows(
            ordering.select_most_informative(features, self._suggestions, candidates, count)
        )
        return rows[np.argsort(self._suggested_classes[rows], kind="stable")]

    def select_by_class(self, class_name: str, skipped_rows: np.ndarray, count: int) -> np.ndarray:
        if class_name not in self._annotations.classes:
            return np.empty(0, int)
        class_index = self._annotations.classes.index(class_name)
        return self._get_chip_rows(
            ordering.select_most_confident(
                self._suggestions, class_index, self._find_candidates(skipped_rows), count
            )
        )

    def select_similar(self, row: int, skipped_rows: np.ndarray, count: int) -> np.ndarray:
        """Return the rows most similar to `row`, with `row` first on each page as the reference."""
        similar_rows = np.empty(0, int)
        if len(indices := np.flatnonzero(self.snapshot.rows == row)):
            features, candidates = (
                self.snapshot.features,
                self._find_candidates(np.append(skipped_rows, row)),
            )
            similar_rows = self._get_chip_rows(
                ordering.select_most_similar(features, indices[0], candidates, count - 1)
            )
        return np.append(row, similar_rows) if len(similar_rows) else similar_rows

    def select_likely_mislabelled(self, skipped_rows: np.ndarray, count: int) -> np.ndarray:
        """Return labelled rows whose suggestion contradicts their label."""
        targets, candidates = (
            self._annotations.targets[self.snapshot.rows],
            self._find_candidates(skipped_rows, labelled=True),
        )
        return self._get_chip_rows(
            ordering.select_likely_mislabelled(self._suggestions, targets, candidates, count)
        )

    def select_checked(self, skipped_rows: np.ndarray, count: int) -> np.ndarray:
        """Return checked rows, most recently checked first."""
        rows = np.setdiff1d(np.flatnonzero(self._annotations.checked), skipped_rows)
        return rows[np.argsort(-self._annotations.checks.times[rows], kind="stable")[:count]]

    def _find_candidates(self, skipped_rows: np.ndarray, labelled: bool = False) -> np.ndarray:
        """Return the indices, among the embedded chips, of unchecked roofs not in `skipped_rows`.

        Audited roofs are excluded, because they must never be shown with a suggestion.
        """
        annotations = self._annotations
        is_candidate = (
            ~annotations.checked & ~annotations.audited & ((annotations.targets >= 0) == labelled)
        )
        is_candidate[skipped_rows] = False
        return np.flatnonzero(is_candidate[self.snapshot.rows])

    def _get_chip_rows(self, indices: np.ndarray) -> np.ndarray:
        return self.snapshot.rows[indices]
