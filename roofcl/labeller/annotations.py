"""Read and edit the labels and checks of each chip for one task."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from footprints.labels import UNCLEAR, unify_spelling
from roofcl.data.audits import get_audited_mask
from roofcl.data.checks import CheckStore, get_store_signature
from roofcl.data.chips import Chips
from roofcl.data.class_list import ClassList
from roofcl.data.labels import merge_annotations, read_chip_labels
from roofcl.data.matching import locate_buildings
from roofcl.errors import RoofclError
from roofcl.options import FinetuneOptions

_TIMESTAMP_INCREMENT = 1e-3  # seconds


@dataclass(frozen=True)
class Change:
    row: int
    text: str  # a class, `unclear`, or "" to clear the check
    expected: str | None = None  # if set, apply only if the current check equals this


class Annotations:
    """A cache. The workspace is authoritative, since QGIS and other commands also write to it."""

    def __init__(self, chips: Chips, options: FinetuneOptions, model_classes: list[str]) -> None:
        self.workspace, self.task, self.buildings = (
            chips.workspace,
            options.task,
            chips.building_keys,
        )
        self._labelling, self._model_classes = options.labelling, model_classes
        self._labels = read_chip_labels(chips, options)
        self.revision = 0  # incremented on every change
        self.reload()

    def reload(self) -> None:
        self._file_signature = self._read_file_signatures()
        self.checks = CheckStore(self.workspace).get_latest(self.task, self.buildings)
        self.audited = get_audited_mask(self.workspace, self.task, self.buildings)
        self._class_list = ClassList.load(self.workspace, self.task)
        self._merge()

    def refresh(self) -> None:
        if self._read_file_signatures() != self._file_signature:
            self.reload()

    @property
    def classes(self) -> list[str]:
        return self._class_list.names

    def resolve_class_names(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """Return the current class name for each of `texts`, or "" if it has none."""
        vocabulary = self._class_list.build_vocabulary(self._labelling)
        return unify_spelling(vocabulary.translate(np.array(texts, object)), self.classes)

    def get_class_indices(self, names: np.ndarray) -> np.ndarray:
        """Return the index of each of `names` in `classes`, or -1 if it is absent."""
        index_by_name = {name: index for index, name in enumerate(self.classes)}
        return np.array([index_by_name.get(name, -1) for name in names], int)

    def get_label(self, row: int) -> str:
        return self.resolve_class_names([self._labels[row]])[0]

    def save_changes(self, changes: Sequence[Change]) -> list[Change]:
        """Save `changes` as checks, and return the inverse of each change that was applied."""
        with self.workspace.lock_state():
            self.refresh()
            texts = self.checks.texts
            applied = [change for change in changes if change.expected in (None, texts[change.row])]
            for text in {change.text for change in applied if change.expected is None} - {
                "",
                UNCLEAR,
            }:
                self._require_class(text)
            inverse_changes = [
                Change(change.row, texts[change.row], change.text) for change in applied
            ]
            rows = np.array([change.row for change in applied], int)
            # Must be later than the replaced check, even if that came from a clock that is ahead.
            times = np.maximum(time.time(), self.checks.times[rows] + _TIMESTAMP_INCREMENT)
            new_texts = np.array([change.text for change in applied], object)
            with CheckStore.open_transaction(self.workspace) as store:
                store.set(self.task, self.buildings[rows], new_texts, times)
            texts[rows], self.checks.times[rows] = new_texts, times
            self._merge()
            self._save_class_list(self._class_list)
        return inverse_changes

    def add_class(self, name: str) -> None:
        with self.workspace.lock_state():
            self.refresh()
            self._save_class_list(self._class_list.add_class(name))
            self._merge()

    def rename_class(self, old: str, new: str) -> None:
        """Rename class `old` to `new` and rewrite its checks, even of buildings with no chip."""
        with self.workspace.lock_state():
            self.refresh()
            self._require_class(old)
            renamed = self._class_list.rename_class(old, new)
            with CheckStore.open_transaction(self.workspace) as store:
                history = store.get_history(self.task)
                unique_rows = np.unique(locate_buildings(history.buildings, history.buildings))
                latest = history.get_latest(history.buildings[unique_rows])
                latest = latest[self.resolve_class_names(latest.texts) == old]
                texts = np.full(len(latest), renamed.renames[old], object)
                store.set(self.task, latest.buildings, texts, latest.times + _TIMESTAMP_INCREMENT)
            self._save_class_list(renamed)
            self.reload()

    def _save_class_list(self, class_list: ClassList) -> None:
        """Save `class_list` if it changed, so that classes keep their keys between sessions."""
        if class_list != ClassList.load(self.workspace, self.task):
            class_list.save(self.workspace, self.task)
        self._class_list, self._file_signature = class_list, self._read_file_signatures()

    def _merge(self) -> None:
        vocabulary = self._class_list.build_vocabulary(self._labelling)
        self.checked = self.checks.texts != ""
        rows = np.flatnonzero(self.checked | (self._labels != ""))
        model_class_names = self.resolve_class_names(self._model_classes).tolist()
        names, _ = merge_annotations(
            self._labels[rows],
            self.checks.texts[rows],
            vocabulary,
            [*model_class_names, *self.classes],
        )
        self._class_list = self._class_list.include_classes(
            [*model_class_names, *sorted(set(names))]
        )
        self.annotated_classes = np.full(len(self.checked), "", object)  # class by label or check
        self.annotated_classes[rows] = names
        self.targets = np.full(len(self.checked), -1)  # its index; -1 if not to be trained on
        self.targets[rows] = self.get_class_indices(names)
        self.targets[self.audited] = -1
        self.revision += 1

    def _require_class(self, text: str) -> None:
        if text not in self.classes:
            raise RoofclError(
                f'Unknown class "{text}". Expected one of: {", ".join(self.classes)}.'
            )

    def _read_file_signatures(self) -> object:
        directory = self.workspace.get_labelling_directory(self.task)
        paths = sorted([*directory.glob("audit-*"), *directory.glob("classes.*")])
        return get_store_signature(self.workspace), [path.stat().st_mtime_ns for path in paths]
