"""Map CityGML's two roof type code lists to OpenStreetMap `roof:shape` names."""

from typing import Literal

CodeList = Literal["adv", "sig3d"]

# AdV (also ALKIS), SIG3D, OpenStreetMap. From public copies that agree, not the official lists.
_TABLE = [
    ("1000", "1000", "flat"),
    ("2100", "1010", "skillion"),
    ("2200", "1020", "gabled_height_moved"),
    ("3100", "1030", "gabled"),
    ("3200", "1040", "hipped"),
    ("3300", "1050", "half-hipped"),
    ("3400", "1060", "mansard"),
    ("3500", "1070", "pyramidal"),
    ("3600", "1080", "cone"),
    ("3700", "1090", "dome"),
    ("3800", "1100", "sawtooth"),
    ("3900", "1110", "round"),
    ("4000", "1120", "pyramidal"),  # a tower roof
    ("5000", "1130", "many"),
]

CODES: dict[str, dict[str, str]] = {
    "adv": {code: name for code, _, name in _TABLE} | {"9999": ""},
    "sig3d": {code: name for _, code, name in _TABLE},
}
