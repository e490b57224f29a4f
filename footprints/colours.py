"""Assign each class a colour-blind-safe colour that is stable between runs."""

import zlib
from collections.abc import Iterable, Mapping

from footprints.labels import make_class_key

# Okabe and Ito's palette, then Paul Tol's muted one.
_PRIMARY_PALETTE = ["#0072b2", "#e69f00", "#009e73", "#56b4e9", "#d55e00", "#cc79a7", "#f0e442"]
_SECONDARY_PALETTE = [
    "#332288",
    "#882255",
    "#44aa99",
    "#999933",
    "#aa4499",
    "#ddcc77",
    "#117733",
    "#cc6677",
]
# By plane orientation, clockwise from north: cool colours for north, bright ones for south.
COMPASS_COLOURS = {
    "north": "#332288", "north-east": "#56b4e9", "east": "#009e73", "south-east": "#b5cc3f",
    "south": "#f0e442", "south-west": "#e69f00", "west": "#d55e00", "north-west": "#aa4499",
}  # fmt: skip
FLAT_COLOUR = "#bbbbbb"


def assign_colours(
    classes: Iterable[str], previous: Mapping[str, str], preferred: Mapping[str, str]
) -> dict[str, str]:
    """Return a colour for each of `classes`, by class key.

    Colours in `previous` are retained. Other classes get their `preferred` colour if it is unused,
    and otherwise one selected by a hash of the key.
    """
    colours = {make_class_key(name): colour for name, colour in previous.items()}
    preferred = {make_class_key(name): colour for name, colour in preferred.items()}
    for name in sorted(
        classes, key=lambda name: (make_class_key(name) not in preferred, make_class_key(name))
    ):
        key = make_class_key(name)
        offset = zlib.crc32(key.encode())
        candidates = [preferred[key]] if key in preferred else []
        for palette in (_PRIMARY_PALETTE, _SECONDARY_PALETTE):
            candidates += palette[offset % len(palette) :] + palette[: offset % len(palette)]
        unused = (colour for colour in candidates if colour not in colours.values())
        colours.setdefault(key, next(unused, candidates[0]))
    return colours
