from dataclasses import replace

import pytest
import torch

from roofcl.data.augmentations import ROOF_VIEW, Augmentation, augment_chips, chips_to_images
from roofcl.data.step import Step
from roofcl.options import AUGMENTATIONS

CHIPS = torch.randint(
    256, (1, 32, 32, 4), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
).expand(64, -1, -1, -1)
NO_AUGMENTATION = Augmentation().apply_options(AUGMENTATIONS, False)


def make_views(augmentation, step=None):
    return augment_chips(
        CHIPS, augmentation, 32, (step or Step(0, 0, 0)).create_generator(CHIPS.device)
    )


def test_views_are_reproducible_and_differ_by_chip_step_rank_and_seed():
    steps = [Step(0, 0, 0), Step(0, 1, 0), Step(0, 0, 0, rank=1, world_size=2), Step(1, 0, 0)]
    samples = torch.cat([make_views(Augmentation(), step) for step in steps])
    assert len(samples.flatten(1).unique(dim=0)) == 4 * 64
    assert torch.equal(samples[:64], make_views(Augmentation()))


def test_disabling_all_augmentations_gives_identity():
    torch.testing.assert_close(
        make_views(NO_AUGMENTATION), chips_to_images(CHIPS), atol=1e-5, rtol=0
    )


@pytest.mark.parametrize("name", sorted(set(AUGMENTATIONS) - {"blur"}))
def test_each_augmentation_alone_changes_the_image(name):
    augmentation = ROOF_VIEW.apply_options(set(AUGMENTATIONS) - {name}, strong_affine=True)
    difference = (make_views(augmentation) - chips_to_images(CHIPS)).abs()
    assert difference[:, :3].mean() > 0.01
    assert (difference[:, 3].max() > 0.01) == (
        name in ("crop", "flip", "affine")
    )  # geometric augmentations also transform the mask


def test_flips_are_the_eight_symmetries_of_a_square():
    image = chips_to_images(CHIPS)[0]
    symmetries = torch.stack(
        [
            reflection.rot90(rotation, (1, 2))
            for reflection in (image, image.mT)
            for rotation in range(4)
        ]
    )
    distances = torch.cdist(
        make_views(replace(NO_AUGMENTATION, flip="all")).flatten(1), symmetries.flatten(1)
    )
    assert distances.min(1).values.max() < 0.2 and len(distances.argmin(1).unique()) == 8
