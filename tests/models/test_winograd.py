import pytest
import torch
import torch.nn.functional as F

from roofcl.models.winograd import convolve


@pytest.mark.parametrize("size", range(1, 17))
def test_outputs_and_gradients_equal_the_direct_convolution(size):
    generator = torch.Generator().manual_seed(size)
    images, weight, upstream = (
        torch.randn(shape, generator=generator, requires_grad=True)
        for shape in [(3, 5, size, size), (7, 5, 3, 3), (3, 7, size, size)]
    )
    actual, expected = (
        (output, *torch.autograd.grad(output, (images, weight), upstream))
        for output in (convolve(images, weight), F.conv2d(images, weight, padding=1))
    )
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-4)
