"""Roof materials, and their appearance as a function of age."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from roofcl.rendering.random import sample_weighted
from roofcl.rendering.surface import Palette, sample_colour

_PALETTES: dict[str, Palette] = {
    "clay": [
        *[(175, 100, 75), (205, 135, 105), (130, 90, 75), (195, 160, 135), (160, 130, 110)],
        *[(150, 110, 100), (120, 100, 92)],
    ],
    "slate": [
        *[(55, 57, 62), (75, 76, 80), (100, 100, 102), (125, 120, 115), (75, 82, 98)],
        *[(145, 140, 135), (100, 92, 88), (120, 124, 128), (130, 122, 118)],
    ],
    "shingle": [
        *[(70, 70, 72), (105, 102, 100), (140, 138, 135), (175, 172, 168), (115, 98, 85)],
        *[(150, 130, 110), (88, 76, 70), (95, 105, 100), (125, 90, 82)],
    ],
    "painted metal": [
        *[(200, 203, 208), (235, 235, 235), (70, 120, 180), (160, 75, 70), (90, 135, 120)],
        *[(85, 88, 92), (115, 120, 135), (150, 175, 200), (125, 125, 125), (110, 95, 105)],
    ],
    "tin": [
        *[(200, 206, 210), (150, 155, 160), (230, 235, 232), (175, 180, 185), (125, 128, 130)],
        *[(165, 160, 152), (60, 130, 200), (170, 85, 80), (140, 115, 98), (180, 195, 210)],
    ],
    "fibre cement": [(130, 132, 130), (105, 108, 106), (155, 155, 148), (110, 115, 102)],
    "thatch": [(150, 135, 110), (120, 108, 95), (180, 165, 130), (105, 98, 88), (160, 148, 125)],
    "felt": [
        *[(70, 72, 75), (90, 92, 92), (105, 105, 105), (125, 125, 122), (140, 138, 132)],
        *[(165, 162, 155), (195, 193, 188), (235, 233, 226), (145, 125, 112), (118, 122, 105)],
        *[(160, 105, 100), (115, 120, 125), (155, 153, 148), (48, 48, 50), (185, 182, 178)],
    ],
    "gravel": [
        *[(150, 140, 130), (160, 138, 130), (120, 112, 104), (175, 172, 165), (95, 92, 92)],
        *[(125, 128, 88), (135, 110, 95)],  # green roofs
    ],
    "concrete": [
        *[(175, 168, 155), (195, 185, 168), (150, 145, 138), (125, 120, 112), (210, 205, 195)],
        *[(170, 150, 125), (160, 160, 158), (170, 125, 105)],
    ],
}
_TRIM_COLOURS = [(235, 235, 235), (200, 200, 195), (160, 162, 165), (110, 110, 112), (55, 55, 58)]
_DIRT_COLOURS = [(50, 52, 50), (75, 75, 62), (95, 85, 70), (90, 100, 70), (170, 165, 150)]
_RUST_COLOURS = [(130, 85, 62), (105, 75, 60), (160, 115, 85), (140, 115, 95)]

_PITCHED_MATERIALS = {
    "clay": 33,
    "slate": 38,
    "painted metal": 17,
    "tin": 5,
    "fibre cement": 3,
    "felt": 2,
}
_PITCHED_MATERIALS |= {"shingle": 12}
_SHEET_MATERIALS = {"tin": 35, "painted metal": 30, "fibre cement": 32, "clay": 3}
# From above, a skillion roof differs from a flat roof only in its material.
_MATERIALS: dict[tuple[str, str], Mapping[str, float]] = {
    ("flat", ""): {"felt": 62, "gravel": 22, "concrete": 8, "fibre cement": 8},
    ("flat", "shed"): {
        "felt": 66,
        "gravel": 9,
        "concrete": 7,
        "painted metal": 14,
        "fibre cement": 12,
    },
    ("flat", "apartments"): {"felt": 60, "gravel": 30, "concrete": 10},
    ("flat", "hall"): {"felt": 65, "gravel": 15, "concrete": 8, "painted metal": 12},
    ("flat", "roof terrace"): {"concrete": 90, "felt": 10},
    ("skillion", ""): _SHEET_MATERIALS,
    ("skillion", "house"): {"painted metal": 45, "fibre cement": 20, "clay": 25, "slate": 20},
    ("skillion", "roof terrace"): {"tin": 85, "painted metal": 15},
    ("skillion", "shack"): {"tin": 85, "painted metal": 15},
    ("pitched", ""): _PITCHED_MATERIALS,
    ("pitched", "villa"): {"clay": 20, "slate": 22, "painted metal": 28, "tin": 8, "shingle": 26},
    ("pitched", "shed"): _PITCHED_MATERIALS | {"fibre cement": 25, "felt": 15, "thatch": 15},
    ("pitched", "shack"): {"tin": 65, "thatch": 35},
    ("pitched", "hall"): {"painted metal": 45, "fibre cement": 20, "felt": 5, "slate": 15},
    ("pitched", "tenement"): {"clay": 62, "slate": 22, "painted metal": 12, "tin": 4},
    ("pitched", "row house"): {"clay": 40, "slate": 60},
}


@dataclass(frozen=True)
class Covering:
    material: str
    colour: np.ndarray
    sheet_size: tuple[float, float]  # metres along the eaves, and down the slope
    seam_contrast: float  # of the lines that run down the slope
    course_contrast: float  # of the lines that run across the slope
    sheet_contrast: float  # between adjacent sheets
    wear: float  # multiplier for all weathering effects
    stain_strength: float
    dirt_fraction: float  # the fraction covered by rust, moss or puddles
    dirt_colour: np.ndarray
    ridge_contrast: float
    border_width: float
    border_colour: np.ndarray
    parapet_height: float  # metres


def sample_covering(shape: str, building_type: str, rng: Generator) -> Covering:
    """Return a random covering for a roof of `shape` on a building of `building_type`."""
    uniform, is_flat = rng.uniform, shape == "flat"
    group = shape if shape in ("flat", "skillion") else "pitched"
    material = sample_weighted(_MATERIALS.get((group, building_type), _MATERIALS[group, ""]), rng)
    colour, age = sample_colour(_PALETTES[material], rng), rng.random() ** 2
    seam_contrast, course_contrast, sheet_contrast, dirt_fraction = (
        0.0,
        0.0,
        0.0,
        age * (rng.random() < 0.4) * 0.4,
    )
    match material:
        case "tin":
            sheet_size = uniform(0.5, 1.1), uniform(1.8, 5)
            seam_contrast, course_contrast = uniform(-0.35, 0.2), uniform(-0.2, 0.05) * age
            sheet_contrast, dirt_fraction = (
                0.02 + 0.3 * age,
                rng.random() * (rng.random() < 0.5) * 0.8,
            )
        case "painted metal" | "fibre cement":
            sheet_size = (
                uniform(0.25, 1.2) * (3 if building_type == "hall" else 1),
                uniform(2.5, 12),
            )
            seam_contrast, sheet_contrast, dirt_fraction = (
                uniform(-0.3, 0.25),
                0.01 + 0.08 * age,
                dirt_fraction / 2,
            )
        case "felt" | "concrete":
            sheet_size = (
                uniform(0.45, 1.2) * (3 if building_type == "hall" and age > 0.2 else 1),
                uniform(3, 14),
            )
            has_seams = material == "felt" and rng.random() < 0.5
            seam_contrast, sheet_contrast = uniform(-0.22, 0.15) * has_seams, 0.1 * age * has_seams
            dirt_fraction = rng.random() * (rng.random() < 0.45) * (0.55 if is_flat else 0.15)
        case "shingle":
            sheet_size, sheet_contrast, dirt_fraction = (
                (uniform(0.3, 0.9), uniform(0.14, 0.3)),
                uniform(0, 0.12),
                dirt_fraction / 3,
            )
        case "gravel":
            sheet_size, sheet_contrast = (uniform(0.1, 0.4),) * 2, uniform(0.03, 0.2)
        case _:
            sheet_size = uniform(0.25, 0.5), uniform(0.3, 0.45)
            seam_contrast, course_contrast = (
                uniform(-0.3, 0.1, 2) * (rng.random(2) < 0.35)
            ).tolist()
            sheet_contrast, dirt_fraction = 0.1 * age, dirt_fraction / 2
    flat_border_probability = 0.4 if building_type in ("shed", "house", "annexed") else 0.8
    has_border = rng.random() < (
        flat_border_probability if is_flat else 0.2 if group == "skillion" else 0.14
    )
    is_walled = building_type == "roof terrace" and is_flat
    border_colour = (
        sample_colour(_TRIM_COLOURS, rng) if rng.random() < 0.6 else colour * uniform(0.5, 1.9)
    )
    wear = uniform(0.1, 0.6) if not is_walled and rng.random() < 0.55 else 1.0
    parapet_height = (
        uniform(0.2, 1.1)
        if is_walled or building_type == "apartments"
        else max(0.0, uniform(-0.5, 0.5))
    )
    return Covering(
        material,
        colour,
        sheet_size,
        seam_contrast,
        course_contrast,
        sheet_contrast * wear,
        wear,
        stain_strength=0.008
        + wear * rng.random() ** 2 * (0.2 if is_flat or material == "thatch" else 0.1),
        dirt_fraction=dirt_fraction * (wear == 1),
        dirt_colour=sample_colour(_RUST_COLOURS if "tin" in material else _DIRT_COLOURS, rng),
        ridge_contrast=uniform(0.25, 1) ** 1.5 * (0.9 if rng.random() < 0.65 else -0.5),
        border_width=uniform(0.1, 0.45 if is_flat and not is_walled else 0.28) * has_border,
        border_colour=colour * uniform(1, 1.7) if is_walled else border_colour,
        parapet_height=parapet_height * is_flat,
    )
