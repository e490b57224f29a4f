"""3 x 3 convolutions by Winograd's minimal filtering (Lavin and Gray 2016), for training on a CPU.

A tile of 4 x 4 outputs takes 36 multiplications instead of 144. The transforms are matrix products,
so autograd gives the backward pass the same saving.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_INTERPOLATION_POINTS = np.array([0, 1, -1, 0.5, -2])  # and infinity
_MAX_MAP_SIZE = 16  # on larger maps the transforms cost more than they save
_MAX_JOINT_SIZE = 6  # up to this size, one product transforms both axes faster than two


class _Transforms(NamedTuple):
    """The matrices for one axis of a map, covered by t tiles of p interpolation points each."""

    input: Tensor  # (p, t, size)
    filter: Tensor  # (p, 3)
    output: Tensor  # (size, p, t)


class WinogradConv2d(nn.Conv2d):
    """A 3 x 3 convolution with stride 1, padding 1 and no bias."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        channel_counts = convolution.in_channels, convolution.out_channels
        super().__init__(*channel_counts, 3, padding=1, bias=False, device="meta")
        self.weight = convolution.weight

    def forward(self, input: Tensor) -> Tensor:
        is_float32_on_cpu = input.is_cpu and not torch.is_autocast_enabled("cpu")
        if self.training and is_float32_on_cpu and input.shape[-1] <= _MAX_MAP_SIZE:
            return convolve(input, self.weight)
        return super().forward(input)


def replace_convolutions(network: nn.Module) -> None:
    """Replace each convolution of `network` that `WinogradConv2d` can compute."""
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.Conv2d) and module.bias is None and module.groups == 1:
            geometry = module.kernel_size, module.stride, module.padding, module.dilation
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1)):
                network.set_submodule(name, WinogradConv2d(module))


def convolve(images: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(images, weight, padding=1)` for square `images` (n, c, size, size)."""
    count, channels, size, _ = images.shape
    transforms = _compute_transforms(size)
    points, tiles, _ = transforms.input.shape
    filters = torch.kron(transforms.filter, transforms.filter) @ weight.permute(2, 3, 0, 1).reshape(
        9, -1
    )
    filters = filters.view(points**2, -1, channels).mT
    maps = images.permute(2, 3, 0, 1).contiguous()
    if size <= _MAX_JOINT_SIZE:
        encode = torch.einsum("ath,buw->abtuhw", transforms.input, transforms.input)
        decode = torch.einsum("hat,wbu->hwabtu", transforms.output, transforms.output)
        maps = encode.reshape(-1, size**2) @ maps.view(size**2, -1)
        maps = maps.view(points**2, -1, channels) @ filters
        maps = decode.reshape(size**2, -1) @ maps.view(-1, count * len(weight))
    else:
        length = points * tiles
        encode, decode = transforms.input.view(length, size), transforms.output.view(size, length)
        maps = (encode @ maps.view(size, -1)).view(length, size, -1)
        maps = torch.bmm(encode.expand(length, -1, -1), maps).view(length * points, -1, channels)
        filters = filters.unflatten(0, (points, 1, points)).expand(-1, tiles, -1, -1, -1)
        maps = (maps @ filters.flatten(0, 2)).view(length, length, -1)
        maps = decode @ torch.bmm(decode.expand(length, -1, -1), maps).view(length, -1)
    maps = maps.view(size, size, count, -1).permute(2, 3, 0, 1)
    return maps.contiguous(memory_format=torch.channels_last)


@cache
def _compute_transforms(size: int) -> _Transforms:
    """Return the Toom-Cook matrices for an axis of `size` pixels, zero padding included."""
    tile_size = next((length for length in (4, 3, 2) if size % length == 0), 4)
    points, tiles = tile_size + 2, -(-size // tile_size)

    def build_vandermonde(columns: int) -> np.ndarray:
        finite = np.vander(_INTERPOLATION_POINTS[: points - 1], columns, increasing=True)
        return np.vstack([finite, np.eye(columns)[-1]])

    encode = np.zeros((points, tiles, tiles * tile_size + 2))
    decode = np.zeros((tiles * tile_size, points, tiles))
    for tile in range(tiles):
        start = tile * tile_size
        encode[:, tile, start : start + points] = np.linalg.inv(build_vandermonde(points)).T
        decode[start : start + tile_size, :, tile] = build_vandermonde(tile_size).T
    matrices = encode[:, :, 1 : size + 1], build_vandermonde(3), decode[:size]
    return _Transforms(
        *(torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in matrices)
    )
