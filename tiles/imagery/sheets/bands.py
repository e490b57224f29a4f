"""Identify a raster's colour bands and missing pixels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from tiles.errors import TilesError

_RGB = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
# Band descriptions such as "Red", "B4 (red, 665 nm)", "R". Not "Red edge" or "Coastal blue".
_COLOUR_PATTERNS = (
    "red|rot|rouge|rood|rojo",
    "green|gr(ü|ue)n|vert|groen|verde",
    "blue|blau|bleu|blauw|azul",
)
_INFRARED = re.compile(r"infra|(?<![a-z])(n?ir|pir)(?![a-z])", re.I)
_NON_RGB = re.compile(r"edge|coastal|deep", re.I)


@dataclass(frozen=True)
class Bands:
    """A raster's band layout. Band indices start at 1."""

    colours: tuple[int, ...]  # red, green and blue; or one grey or palette band
    palette: bool
    alpha: int | None
    masked: bool
    nodata: float | None

    @classmethod
    def from_dataset(
        cls, dataset: DatasetReader, name: str, selected_bands: Sequence[int] | None
    ) -> "Bands":
        tags, descriptions = dataset.colorinterp, _read_descriptions(dataset)
        if selected_bands:
            if len(selected_bands) not in (1, 3) or not set(selected_bands) <= set(dataset.indexes):
                raise TilesError(
                    f"--bands expects three band numbers (red, green, blue) or one (grey), got "
                    f"{','.join(map(str, selected_bands))}. {name} has bands 1 to {dataset.count}."
                )
            colours = tuple(selected_bands)
        elif described_bands := _find_described_colours(
            descriptions
        ):  # writers set tags by default
            colours = described_bands
        elif all(colour in tags for colour in _RGB):
            colours = tuple(tags.index(colour) + 1 for colour in _RGB)
        else:
            colours = (1, 2, 3) if dataset.count >= 3 else (1,)
        alpha_bands = [
            band
            for band, (tag, text) in enumerate(zip(tags, descriptions, strict=True), 1)
            if text.lower() == "alpha" or (tag == ColorInterp.alpha and not _INFRARED.search(text))
        ]
        return cls(
            colours,
            palette=tags[colours[0] - 1] == ColorInterp.palette,
            alpha=next((band for band in reversed(alpha_bands) if band not in colours), None),
            masked=dataset.mask_flag_enums[0] == [MaskFlags.per_dataset],
            nodata=dataset.nodata,
        )

    def compute_missing_mask(
        self, dataset: DatasetReader, window: Window, values: np.ndarray
    ) -> np.ndarray | None:
        """Return the mask of missing pixels, or None if there are none.

        `values` are the colour bands of `window`.
        """
        masks = []
        if self.nodata is not None:
            # A dark red roof may be 0 in blue: all bands must match.
            masks.append((values == self.nodata).all(axis=0))
        if values.dtype.kind == "f":
            masks.append(~np.isfinite(values).all(axis=0))
        if self.masked:
            masks.append(dataset.read_masks(1, window=window) == 0)
        if self.alpha:
            alpha = dataset.read(self.alpha, window=window)
            # Infrared is often tagged as alpha. Real alpha is nearly all transparent or opaque.
            if np.isin(alpha[::3, ::3], (0, 255, 65535)).mean() > 0.8:
                masks.append(alpha == 0)
        missing = np.logical_or.reduce(masks) if masks else None
        return missing if missing is not None and missing.any() else None


def has_infrared_colour_band(dataset: DatasetReader, bands: Bands) -> bool:
    descriptions = _read_descriptions(dataset)
    return any(_INFRARED.search(descriptions[band - 1]) for band in bands.colours)


def _read_descriptions(dataset: DatasetReader) -> list[str]:
    try:
        return [(text or "").strip() for text in dataset.descriptions]
    except UnicodeDecodeError:
        return [""] * dataset.count


def _find_described_colours(descriptions: list[str]) -> tuple[int, ...] | None:
    """Return the RGB band indices, or None. The shortest match wins: "Green" over "Green I"."""
    visible = [
        (len(text), band, text)
        for band, text in enumerate(descriptions, 1)
        if not (_INFRARED.search(text) or _NON_RGB.search(text))
    ]
    colours = []
    for names in _COLOUR_PATTERNS:
        pattern = re.compile(f"^{names[0]}$|(?<![a-z])({names})(?![a-z])", re.I)
        colours += [band for _, band, text in sorted(visible) if pattern.search(text)][:1]
    return tuple(colours) if len(set(colours)) == len(_RGB) else None
