"""Validation that prevents mixing the annotations of different tasks."""

from collections.abc import Iterable

import numpy as np

from footprints.errors import format_list
from footprints.labels import Vocabulary, make_class_key
from roofcl.errors import RoofclError
from roofcl.results import FinetuneResult
from roofcl.shapes import SHAPES
from roofcl.workspace import summaries
from roofcl.workspace.workspace import Workspace


def get_existing_classes(workspace: Workspace, task: str) -> set[str]:
    """Return the classes of the model of `task` and of its results in any output."""
    state = workspace.state
    classes = {name for output in state.outputs for name in output.classes.get(task, [])}
    if task in state.tasks:
        classes |= set(
            summaries.load_summary(workspace.root / state.tasks[task].model, FinetuneResult).classes
        )
    return classes


def has_shape(classes: Iterable[str]) -> bool:
    return not set(map(make_class_key, SHAPES)).isdisjoint(map(make_class_key, classes))


def require_same_task(
    task: str, new: Iterable[str], old: Iterable[str], vocabularies: list[Vocabulary]
) -> None:
    """Raise RoofclError if the `new` and `old` classes are disjoint under all `vocabularies`.

    Two sets that each contain a roof shape are always accepted.
    """
    name_arrays = [np.array(sorted(set(names)), object) for names in (new, old)]
    new, old = (names[Vocabulary().translate(names) != ""].tolist() for names in name_arrays)
    new_keys, old_keys = (
        {
            make_class_key(name)
            for vocabulary in [Vocabulary(), *vocabularies]
            for name in vocabulary.translate(names)
        }
        - {""}
        for names in name_arrays
    )
    if (
        new_keys
        and old_keys
        and new_keys.isdisjoint(old_keys)
        and not (has_shape(new_keys) and has_shape(old_keys))
    ):
        raise RoofclError(
            f'The task "{task}" has the classes {format_list(old, 8)}, and the new labels '
            f"share none of them: {format_list(new, 8)}. Use a separate task, such as --task "
            "material, to keep both, or continue with the task's original --labels."
        )
