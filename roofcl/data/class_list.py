"""A task's classes on the labelling page: their keyboard shortcut order and their renames."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from footprints.labels import (
    MAX_CLASSES,
    Vocabulary,
    is_placeholder,
    is_unclear,
    make_class_key,
    normalize_value,
)
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels, build_vocabulary, read_chip_labels
from roofcl.errors import RoofclError
from roofcl.options import FinetuneOptions
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace

_CLASSES_FILE = "classes.json"
_MAX_NAME_LENGTH = 80


@dataclass(frozen=True)
class ClassList:
    names: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)  # labels and models keep the old names

    @classmethod
    def load(cls, workspace: Workspace, task: str) -> "ClassList":
        path = workspace.get_labelling_directory(task) / _CLASSES_FILE
        try:
            return cls(**files.read_json(path)) if path.exists() else cls()
        except TypeError:
            raise files.make_corrupt_file_error(path) from None

    def save(self, workspace: Workspace, task: str) -> None:
        files.write_json(workspace.get_labelling_directory(task) / _CLASSES_FILE, asdict(self))

    def build_vocabulary(self, labelling: Mapping[str, Any]) -> Vocabulary:
        """Return the vocabulary of a model's `labelling` options, composed with `renames`."""
        model_vocabulary = build_vocabulary(labelling)
        renamed = Vocabulary(renames=self.renames).translate(
            _to_object_array(model_vocabulary.renames.values())
        )
        composed_renames = dict(zip(model_vocabulary.renames, renamed.tolist(), strict=True))
        return replace(model_vocabulary, renames=self.renames | composed_renames)

    def apply_renames(self, options: FinetuneOptions, chips: Chips) -> FinetuneOptions:
        """Return `options` with `renames` applied to its class mapping.

        Checks are renamed in the store, but labels must be renamed for each training run.
        """
        if not self.renames:
            return options
        vocabulary = self.build_vocabulary(options.labelling)
        texts = _to_object_array(set(read_chip_labels(chips, options)) - {""})
        label_keys = set(map(make_class_key, [*texts, *Vocabulary(options.codes).translate(texts)]))
        renames = {
            old: new
            for old, new in vocabulary.renames.items()
            if make_class_key(old) in label_keys or not options.labels
        }
        return replace(options, classes=renames or None)

    def drop_unused_classes(self, labels: Labels, existing_classes: Iterable[str]) -> Labels:
        """Drop the empty classes of `labels` that are in neither `names` nor `existing_classes`."""
        listed_names = self.include_classes(
            Vocabulary(renames=self.renames).translate(_to_object_array(existing_classes))
        ).names
        keys = set(map(make_class_key, listed_names))
        retained_classes = [
            name
            for name, count in labels.count_by_class().items()
            if count or make_class_key(name) in keys
        ]
        if not self.names or len(retained_classes) < 2:
            return labels
        new_indices = np.array(
            [retained_classes.index(n) if n in retained_classes else -1 for n in labels.classes]
            + [-1]
        )
        return replace(labels, classes=retained_classes, targets=new_indices[labels.targets])

    def include_classes(self, names: Iterable[str]) -> "ClassList":
        """Return a copy with `names` appended. Existing classes keep their index and spelling."""
        spellings: dict[str, str] = {}
        for name in filter(None, [*self.names, *names]):
            spellings.setdefault(make_class_key(name), name)
        return replace(self, names=list(spellings.values()))

    def add_class(self, user_input: str) -> "ClassList":
        name = _parse_class_name(user_input)
        if new := {make_class_key(old): new for old, new in self.renames.items()}.get(
            make_class_key(name)
        ):
            name = self._require_same_class(name, new)
        if len((extended := self.include_classes([name])).names) > MAX_CLASSES:
            raise RoofclError(f"A task can have at most {MAX_CLASSES} classes. Merge some first.")
        return extended

    def rename_class(self, old: str, user_input: str) -> "ClassList":
        """Return a copy with `old` renamed to `user_input`. An existing name merges two classes."""
        other_names = {make_class_key(name): name for name in self.names if name != old}
        new = other_names.get(
            make_class_key(_parse_class_name(user_input)), _parse_class_name(user_input)
        )
        names = [new if name == old else name for name in self.names]
        if new in other_names.values():
            names = list(other_names.values())
        renames = {
            source: new if target == old else target for source, target in self.renames.items()
        }
        for source, target in renames.items():
            if make_class_key(source) == make_class_key(new):
                self._require_same_class(new, target)
        return ClassList(names, renames | {old: new})

    @staticmethod
    def _require_same_class(name: str, renamed: str) -> str:
        if make_class_key(name) != make_class_key(renamed):
            raise RoofclError(
                f'"{name}" has been renamed to "{renamed}", and existing labels may still use the '
                "old name. Choose another name."
            )
        return renamed


def _parse_class_name(user_input: str) -> str:
    name = normalize_value(user_input)
    if not name or is_placeholder(name) or is_unclear(name):
        raise RoofclError(
            f'Invalid class name "{user_input}": it denotes a missing or unclear label. '
            "Choose another name."
        )
    if len(name) > _MAX_NAME_LENGTH:
        raise RoofclError(
            f"A class name must have at most {_MAX_NAME_LENGTH} characters, got {len(name)}."
        )
    return name


def _to_object_array(texts: Iterable[str]) -> np.ndarray:
    return np.array(list(texts), object)
