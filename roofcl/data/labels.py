"""The class of each chip: its check if it has one, else its label. GDAL is not required."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from footprints.columns import TaskColumns
from footprints.labels import (
    UNCLEAR,
    Vocabulary,
    find_likely_typos,
    is_placeholder,
    is_unclear,
    make_class_key,
    unify_spelling,
)
from roofcl import progress
from roofcl.data.audits import get_audited_mask
from roofcl.data.checks import CheckStore
from roofcl.data.chips import Chips
from roofcl.data.label_files import JoinedLabels, resolve_label_file
from roofcl.data.matching import BuildingKeys, get_overlap_mask, locate_buildings
from roofcl.data.provenance import Provenance, compute_provenance
from roofcl.data.tasks import get_existing_classes, has_shape, require_same_task
from roofcl.errors import RoofclError
from roofcl.options import LabelColumn, LabelOptions
from roofcl.shapes import SHAPES, get_zero_shot_classes
from roofcl.workspace import files

CHECK, LABEL = "check", "label"
MIN_LABELS_PER_CLASS = 2  # per class, for the class to be trained


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    targets: np.ndarray  # an index into the classes for each chip; -1 for none
    checked: np.ndarray  # whether a person has checked the chip, even as unclear
    too_rare: dict[str, int]
    provenance: Provenance = field(default_factory=list)

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(self.targets >= 0)

    @property
    def check_count(self) -> int:
        """The number of labels that come from checks."""
        return int(self.checked[self.rows].sum())

    def count_by_class(self) -> dict[str, int]:
        counts = np.bincount(self.targets[self.rows], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def compute_digest(self) -> str:
        return files.compute_digest(
            self.classes, self.targets.tolist(), np.flatnonzero(self.checked).tolist()
        )


def merge_annotations(
    labels: np.ndarray, checks: np.ndarray, vocabulary: Vocabulary, spellings: Iterable[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each building's class name and its source (`CHECK` or `LABEL`), or "" for none.

    `checks` take precedence over `labels`. The check `unclear` assigns no class.
    """
    is_checked = checks != ""
    names = unify_spelling(vocabulary.translate(np.where(is_checked, checks, labels)), spellings)
    sources = np.full(len(names), "", object)
    sources[names != ""] = LABEL
    rows = np.flatnonzero(is_checked)
    sources[[row for row in rows if names[row] or is_unclear(checks[row])]] = CHECK
    return names, sources


def build_vocabulary(labelling: Mapping[str, Any]) -> Vocabulary:
    options = LabelOptions.from_arguments(labelling)
    return Vocabulary(options.codes, options.classes or {})


def read_chip_labels(chips: Chips, options: LabelColumn) -> np.ndarray:
    """Return the raw label text of each chip, from the workspace's cached copy of the file."""
    options = resolve_label_file(options, chips.columns, chips.workspace)
    if options.labels_from:
        return JoinedLabels.load(chips.workspace, options).get_labels(
            BuildingKeys.from_signatures(chips.signatures)
        )
    return (
        chips.read_text_column(options.labels)
        if options.labels
        else np.full(len(chips), "", object)
    )


def read_labels(
    chips: Chips,
    options: LabelOptions,
    shapes: Sequence[str] | None = None,
    for_model: bool = False,
) -> Labels:
    """Return the training labels of `chips`, merged with their checks.

    With no label column in `options`, the classes are `shapes` and any checked classes. They must
    be compatible with the task's checks and, if `for_model` is true, with its existing results.
    """
    vocabulary, task = build_vocabulary(vars(options)), options.task
    texts, checks = read_chip_labels(chips, options), _read_stored_checks(chips, task)
    if options.labels:
        vocabulary.validate(texts, options.labels, checks)
    spellings = set(unify_spelling(vocabulary.translate(texts))) if options.labels else SHAPES
    names, _ = merge_annotations(texts, checks, vocabulary, spellings)
    counts = Counter(names[names != ""])
    classes = {name for name, count in counts.items() if count >= MIN_LABELS_PER_CLASS}

    existing_classes = get_existing_classes(chips.workspace, task) | set(
        TaskColumns(task).find_classes(chips.columns)
    )
    candidate_classes = set(texts)
    # A task with no shape class, such as materials, takes its classes from its checks only.
    if not options.labels and (shapes or len(classes) < 2 or has_shape(classes | existing_classes)):
        candidate_classes = set(get_zero_shot_classes(shapes))
    if for_model or any(checks):
        vocabularies = [vocabulary, build_vocabulary(chips.workspace.state.get_labelling(task))]
        require_same_task(task, candidate_classes, existing_classes | set(checks), vocabularies)
    sorted_classes = sorted(classes if options.labels else classes | candidate_classes - {""})
    _require_two_classes(sorted_classes, counts, options.labels)
    _warn_suspect_labels(texts, counts, vocabulary)

    too_rare = {name: count for name, count in sorted(counts.items()) if name not in sorted_classes}
    class_indices = {name: index for index, name in enumerate(sorted_classes)}
    targets = np.array([class_indices.get(name, -1) for name in names])
    return Labels(
        sorted_classes, targets, checks != "", too_rare, compute_provenance(chips.signatures, texts)
    )


def _read_stored_checks(chips: Chips, task: str) -> np.ndarray:
    history, buildings = CheckStore(chips.workspace).get_history(task), chips.building_keys
    latest = history.get_latest(buildings)
    unmatched = history[locate_buildings(history.buildings, buildings) < 0]
    unmatched = unmatched[np.unique(locate_buildings(unmatched.buildings, unmatched.buildings))]
    is_active = history.get_latest(unmatched.buildings).texts != ""
    if skipped := (
        is_active & ~get_overlap_mask(unmatched.buildings, buildings[latest.texts != ""])
    ).sum():
        progress.log_message(
            f"{skipped} checked building(s) match no chip, so they are kept but not used for "
            "training. If their outlines have changed, tile again with --id COLUMN."
        )
    # Audited buildings are treated as unclear: they get no class and no pseudo-label.
    return np.where(get_audited_mask(chips.workspace, task, buildings), UNCLEAR, latest.texts)


def _warn_suspect_labels(texts: np.ndarray, counts: Counter[str], vocabulary: Vocabulary) -> None:
    for typo, target in find_likely_typos(counts).items():
        progress.log_message(
            f'"{typo}" ({counts[typo]}) looks like a typo of "{target}" ({counts[target]}). '
            f'To merge them: --classes "{typo}={target}"'
        )
    renamed_keys = set(map(make_class_key, vocabulary.renames))
    for text, count in Counter(texts).items():
        if text.isalpha() and is_placeholder(text) and make_class_key(text) not in renamed_keys:
            progress.log_message(
                f'"{text}" ({count}) is treated as a missing label. If it is a class, name it: '
                f'--classes "{text}=NAME"'
            )


def _require_two_classes(classes: list[str], counts: Counter[str], column: str | None) -> None:
    if len(classes) >= 2:
        return
    count_summary = ", ".join(f"{name} ({count})" for name, count in counts.most_common(8))
    raise RoofclError(
        f'Among the buildings that have a chip, "{column}" contains '
        f"{count_summary or 'no label'}. Training needs at least two classes with "
        f"{MIN_LABELS_PER_CLASS} or more labels each: label more buildings, or omit "
        "--labels to predict roof shapes without labels."
    )
