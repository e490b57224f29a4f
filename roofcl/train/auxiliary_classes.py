"""Map each rendered shape to a class of the task, to its custom classes, or to an auxiliary class.

A network keeps one auxiliary output for each shape that the task's classes do not cover. A roof
that activates it is out of distribution, however large the margin between the task's classes.
"""

from collections.abc import Sequence

import numpy as np

from footprints.labels import make_class_key
from roofcl.data.synthetic import RENDERED_SHAPES
from roofcl.data.tasks import has_shape
from roofcl.inference.classifier import forward_rows
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.network import Network
from tiles.batch import ChipSource

_SHAPE_KEYS = list(map(make_class_key, RENDERED_SHAPES))
_MIN_COVERED_FRACTION = 0.02  # a shape is covered if this fraction of the custom rows has it


def get_custom_class_indices(classes: Sequence[str]) -> list[int]:
    """Return the indices of the `classes` that are not renderable shapes."""
    return [index for index, name in enumerate(classes) if not has_shape([name])]


def find_auxiliary_shapes(
    classes: Sequence[str], initial_network: Network, chips: ChipSource, custom_rows: np.ndarray
) -> list[str]:
    """Return the rendered shapes that are neither in `classes` nor predicted for `custom_rows`.

    `custom_rows` are the chips labelled with a custom class.
    """
    covered = set(map(make_class_key, classes))
    if (
        len(custom_rows) and initial_network.info.outputs != RENDERED_SHAPES
    ):  # shapes are unavailable
        return []
    if len(custom_rows):
        shapes = forward_rows(build_torch_forward(initial_network), chips, custom_rows)[0].argmax(
            axis=1
        )
        observed_shapes = np.flatnonzero(np.bincount(shapes) >= _MIN_COVERED_FRACTION * len(shapes))
        covered |= {_SHAPE_KEYS[shape] for shape in observed_shapes}
    return [shape for shape in RENDERED_SHAPES if make_class_key(shape) not in covered]


def build_target_mask(classes: Sequence[str], auxiliary_shapes: Sequence[str]) -> np.ndarray:
    """Return a (shapes, outputs) mask of the correct outputs for each rendered shape.

    This is the shape's own output if it has one, and otherwise every custom class.
    """
    outputs = list(map(make_class_key, (*classes, *auxiliary_shapes)))
    target_mask = np.equal.outer(_SHAPE_KEYS, outputs)
    target_mask[:, get_custom_class_indices(classes)] = ~target_mask.any(axis=1, keepdims=True)
    return target_mask
