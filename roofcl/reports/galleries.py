"""Galleries of chips for the report, as JPEG."""

import cv2
import numpy as np

from roofcl.data.chips import Chips
from tiles.contact_sheet import encode_jpeg, render_contact_sheet

_THUMBNAIL_SIZE = 80  # pixels; independent of the chip size, to bound the report's file size
_COLUMN_COUNT = 12
_STRIP_LENGTH = 4


def render_sample(chips: Chips) -> bytes:
    rows = np.unique(np.linspace(0, len(chips) - 1, 3 * _COLUMN_COUNT).astype(int))
    return _render_grid(chips.take(rows).pixels, _COLUMN_COUNT, outlines=True)


def render_augmented_views(chips: Chips) -> bytes:
    """Return a JPEG with one row for each of three chips: the chip, then augmented views of it."""
    import torch

    from roofcl.data.augmentations import ROOF_VIEW, augment_chips

    originals = torch.from_numpy(
        chips.take(np.random.default_rng(0).permutation(len(chips))[:3]).pixels
    )
    generator = torch.Generator().manual_seed(0)
    augmented = [
        augment_chips(originals, ROOF_VIEW, chips.spec.size, generator)
        for _ in range(_COLUMN_COUNT - 1)
    ]
    as_chips = [(255 * images).round().byte().permute(0, 2, 3, 1) for images in augmented]
    return _render_grid(torch.stack([originals, *as_chips], 1).flatten(0, 1).numpy(), _COLUMN_COUNT)


def render_class_strips(
    chips: Chips,
    rows: np.ndarray,
    targets: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray,
    class_index: int,
) -> list[tuple[bytes, list[int]] | None]:
    """Return the most confident, least confident and likely mislabelled roofs of one class.

    Each of the three is a JPEG with its fids, or None if it is empty. `probabilities` are those of
    class `class_index`.
    """
    order = np.argsort(-probabilities, kind="stable")
    members = order[predicted[order] == class_index]
    mislabelled = order[((targets == class_index) & (predicted != class_index))[order]]
    most_confident, least_confident = np.array_split(members, 2)
    selections = (
        rows[indices[:_STRIP_LENGTH]]
        for indices in (most_confident, least_confident[::-1], mislabelled[::-1])
    )
    return [
        (_render_grid(chips.take(selection).pixels, _STRIP_LENGTH), chips.fids[selection].tolist())
        if len(selection)
        else None
        for selection in selections
    ]


def _render_grid(chips: np.ndarray, column_count: int, outlines: bool = False) -> bytes:
    thumbnails = np.stack(
        [
            cv2.resize(chip, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
            for chip in chips
        ]
    )
    return encode_jpeg(render_contact_sheet(thumbnails, column_count, outlines))
