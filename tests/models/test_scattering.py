import pytest
import torch
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

from roofcl.models.scattering import Scattering


@pytest.mark.parametrize(
    ("size", "scales", "orientations"),
    [(96, 2, 16), (32, 1, 4), (48, 2, 3), (32, 3, 8), (64, 4, 4)],
)
def test_every_order_matches_kymatio(size, scales, orientations):
    images = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    reference = ScatteringTorch2D(scales, (size, size), orientations)(images)
    with torch.autocast("cpu"):  # autocast must not reduce the precision
        actual = Scattering(size, scales, orientations)(images).reshape(reference.shape)
    order_boundaries = [1, 1 + scales * orientations]
    for order, expected in zip(
        actual.tensor_split(order_boundaries, 2),
        reference.tensor_split(order_boundaries, 2),
        strict=True,
    ):
        assert (order - expected).norm() <= 1e-5 * expected.norm()
    assert (actual - reference).abs().max() < 1e-5
