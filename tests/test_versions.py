"""An algorithm whose output changes must get a new version, or cached results become stale."""

import numpy as np
import pytest
import torch
from torch import nn

import roofcl
from roofcl import versions
from roofcl.data.augmentations import ROOF_VIEW, augment_chips
from roofcl.data.synthetic import render_roofs
from roofcl.models.network import Encoder
from tests.factories import (
    FAST_TRAINING_OPTIONS,
    make_footprint,
    make_texture,
    tile_and_read_chips,
    write_footprints,
    write_raster,
)
from tiles.framing import ChipSpec, compute_frames

CHIPS = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 32, 32, 4), np.uint8))


def framing():
    return compute_frames([np.array([[0, 0], [9, 2], [8, 7], [-1, 4]])], ChipSpec())[0]


def cutting():
    footprints = write_footprints(
        "a.gpkg", [make_footprint(3, 30, degrees=20), make_footprint(30, 30)]
    )
    return tile_and_read_chips(write_raster("a.tif", make_texture()), footprints)


def rendering():
    return render_roofs(6, ChipSpec(), 0).records["pixels"]


def augmentations():
    return augment_chips(CHIPS, ROOF_VIEW, 24, torch.Generator().manual_seed(0))


def network():
    encoder, images = Encoder(nn.Flatten(), 32), CHIPS.permute(0, 3, 1, 2) / 255
    without_footprint, encoder.sees_footprint = encoder(images), True
    return torch.cat([without_footprint, encoder(images)], 1)


# Each algorithm's version, and a weighted RMS of its output
RECORDED = {
    framing: (1, 5.090),
    cutting: (3, 156.11),
    rendering: (4, 144.67),
    augmentations: (1, 0.5432),
    network: (4, 0.79545),
}


@pytest.mark.parametrize("algorithm", RECORDED)
def test_results_change_only_with_the_version(algorithm):
    values = np.asarray(algorithm(), float).ravel()
    weighted_rms = np.average(values**2, weights=np.arange(len(values)) + 1.0) ** 0.5
    version, expected = RECORDED[algorithm]
    assert (getattr(versions, algorithm.__name__.upper()), weighted_rms) == (
        version,
        pytest.approx(expected, rel=2e-3),
    ), "raise its version in roofcl/versions.py, and record both here"


def test_version_change_invalidates_only_dependent_results(tiled, monkeypatch):
    def get_reuse_flags():
        return [
            roofcl.tile("town.tif", "town.gpkg", size=48).reused,
            roofcl.finetune(labels="truth", freeze=True, **FAST_TRAINING_OPTIONS).reused,
        ]

    get_reuse_flags()
    monkeypatch.setattr(versions, "MODEL", (99,))
    assert get_reuse_flags() == [True, False]
    monkeypatch.setattr(versions, "CHIPS", (99,))
    assert get_reuse_flags() == [False, True]  # the regenerated chips are identical
