"""Slope targets must be transformed consistently with the augmented view."""

import math

import torch

from roofcl.data.augmentations import Augmentation, augment_with_transforms
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.models.slopes import DIRECTION_COUNT, compute_slope_targets, warp_label_maps
from roofcl.rendering.plot import BEARING_COUNT, FLAT_SLOPE
from tiles.framing import ChipSpec

INFO = ModelInfo(Architecture(), ChipSpec(48), "", ["a"], sees_footprint=True, has_decoder=True)


def compute_targets(slopes, transforms, size):
    return compute_slope_targets(
        warp_label_maps(slopes[:, None], transforms, size)[:, 0], transforms
    )


def test_directions_rotate_and_flip_with_the_view():
    """Each chip is a ramp that darkens downhill, so a view's gradient gives its direction."""
    bearings = torch.arange(0, BEARING_COUNT, 5)
    angles = (bearings * 2 * math.pi / BEARING_COUNT)[:, None, None]
    coordinates = torch.linspace(-1, 1, 64)
    ramps = 128 - 80 * (angles.cos() * coordinates + angles.sin() * coordinates[:, None])
    chips = ramps[..., None].expand(-1, -1, -1, 4).round().byte()
    slopes = (FLAT_SLOPE + 1 + bearings).byte()[:, None, None].expand(-1, 64, 64)
    augmentation = Augmentation(affine=0.4, colour=0, grey=0)
    views, transforms = augment_with_transforms(
        chips, augmentation, 32, torch.Generator().manual_seed(0)
    )

    grey = views[:, 0]
    gradient_angles = torch.atan2(
        grey[:, 8, 16] - grey[:, 24, 16], grey[:, 16, 8] - grey[:, 16, 24]
    )
    target_angles = (
        (compute_targets(slopes, transforms, 16)[:, 8, 8] - FLAT_SLOPE - 1)
        * 2
        * math.pi
        / DIRECTION_COUNT
    )
    assert (gradient_angles - target_angles).cos().min() > math.cos(
        math.pi / DIRECTION_COUNT + 0.05
    )


def test_level_pixels_keep_their_class_when_warped():
    slopes = torch.zeros(1, 8, 8, dtype=torch.uint8)
    slopes[:, :, :4] = FLAT_SLOPE
    mirror = torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]])
    assert torch.equal(compute_targets(slopes, mirror, 8), slopes.flip(2).long())


def test_slopes_and_features_share_one_forward_pass():
    torch.manual_seed(0)
    network, images = Network(INFO).eval(), torch.rand(3, 4, 32, 32)
    encoder_features, skipped_slopes = network.forward_features_and_maps(images, rendered=0)
    features, slopes = network.forward_features_and_maps(images, rendered=2)
    torch.testing.assert_close(features, encoder_features)
    assert skipped_slopes is None and slopes.shape == (2, FLAT_SLOPE + 1 + DIRECTION_COUNT, 8, 8)
