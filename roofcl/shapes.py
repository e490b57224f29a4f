"""The classes available without labels: OpenStreetMap's `roof:shape` values, and `no_roof`."""

from collections.abc import Sequence
from typing import NamedTuple

NO_ROOF = "no_roof"  # open ground, trees or bare walls
UNKNOWN = "(unknown)"  # none of these; a network output, but never a building's class


class Shape(NamedTuple):
    sampling_weight: float  # sampling weight for rendering: higher for common or varied shapes
    prior: float  # approximate fraction of the world's mapped buildings
    colour: str  # on the map; from Okabe and Ito's palette
    parent_classes: tuple[str, ...] = ()  # coarser classes that labels may use for this shape
    is_default: bool = True  # False if photos do not show it reliably


SHAPES = {
    "flat": Shape(29, 0.28, "#0072b2"),
    "skillion": Shape(4, 0.06, "#f0e442", ("flat",), is_default=False),
    "gabled": Shape(32, 0.42, "#e69f00"),
    "hipped": Shape(19, 0.15, "#009e73"),
    "half-hipped": Shape(6, 0.015, "#56b4e9", ("gabled", "hipped")),
    "pyramidal": Shape(4.5, 0.01, "#cc79a7", ("hipped",)),
    "mansard": Shape(1.5, 0.005, "#d55e00", ("hipped",), is_default=False),
    NO_ROOF: Shape(6, 0.02, "#000000"),
}
SHAPE_COLOURS = {name: shape.colour for name, shape in SHAPES.items()}
DEFAULT_SHAPES = [name for name, shape in SHAPES.items() if shape.is_default]
_UNKNOWN_PRIOR, _CUSTOM_CLASS_PRIOR = 0.04, 0.1


def get_zero_shot_classes(shapes: Sequence[str] | None) -> list[str]:
    """Return the classes of a run with no labels: `shapes` or the defaults, plus `no_roof`."""
    return list(dict.fromkeys([*(shapes or DEFAULT_SHAPES), NO_ROOF]))


def get_global_priors(outputs: Sequence[str]) -> list[float]:
    """Return the unnormalised, scene-independent prior of each class in `outputs`."""
    priors = {name: shape.prior for name, shape in SHAPES.items()} | {UNKNOWN: _UNKNOWN_PRIOR}
    return [priors.get(name, _CUSTOM_CLASS_PRIOR) for name in outputs]
