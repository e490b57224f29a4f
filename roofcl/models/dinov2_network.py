"""DINOv2-S with low-rank adapters (Hu et al. 2021) and roofnet's outputs: the teacher network."""

from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from roofcl.models import dinov2
from roofcl.models.model_file import COVER_CHANNELS, SLOPE_CHANNELS, ModelInfo
from roofcl.models.network import Network

_PATCH_SIZE, _GRID_SIZE, _TOKEN_WIDTH = 14, 8, 384
_ADAPTER_RANK = 16
_FROZEN_BLOCK_COUNT = 3  # no backward pass reaches these, which saves an eighth of a step


class LoraLinear(nn.Module):
    """A frozen linear layer plus a trainable low-rank term, which starts at zero."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear
        self.down = nn.Linear(linear.in_features, _ADAPTER_RANK, bias=False)
        self.up = nn.Linear(_ADAPTER_RANK, linear.out_features, bias=False)
        nn.init.normal_(self.down.weight, std=linear.in_features**-0.5)
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.linear(inputs) + self.up(self.down(inputs))


class Dinov2Encoder(nn.Module):
    """Maps images (n, 4, h, w) to tokens (n, 65, 384): the class token, then the patches."""

    pixels, width = _PATCH_SIZE * _GRID_SIZE, 2 * _TOKEN_WIDTH
    mean: Tensor
    std: Tensor

    def __init__(self, weights: Path) -> None:
        super().__init__()
        overlay = {"file": str(weights)}
        self.vit = timm.create_model(
            dinov2.MODEL_NAME, pretrained=True, pretrained_cfg_overlay=overlay, img_size=self.pixels
        ).requires_grad_(False)
        self.blocks = list(self.vit.get_submodule("blocks").children())
        for block in self.blocks[_FROZEN_BLOCK_COUNT:]:
            for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"):
                block.set_submodule(name, LoraLinear(block.get_submodule(name)))  # type: ignore[arg-type]
        self.mask_embedding = nn.Conv2d(1, _TOKEN_WIDTH, _PATCH_SIZE, _PATCH_SIZE, bias=False)
        nn.init.zeros_(self.mask_embedding.weight)
        for name, values in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.vit.patch_embed((images[:, :3] - self.mean) / self.std)  # type: ignore[operator]
        tokens = self.vit._pos_embed(tokens)  # type: ignore[operator]
        for index, block in enumerate(self.blocks):
            if index == _FROZEN_BLOCK_COUNT:
                mask_tokens = self.mask_embedding(images[:, 3:] - 1).flatten(2).mT
                tokens = tokens + 0.05 * F.pad(mask_tokens, (0, 0, 1, 0))
            tokens = block(tokens)
        return self.vit.get_submodule("norm")(tokens)


class Dinov2Network(Network):
    """A `Network` on a `Dinov2Encoder`, initialised from the public `weights`."""

    def __init__(self, info: ModelInfo, weights: Path) -> None:
        nn.Module.__init__(self)
        self.info = info
        self.encoder = Dinov2Encoder(weights)  # type: ignore[assignment]
        self.add_head()
        # Each token predicts 2 x 2 cells, so the maps have roofnet's resolution.
        self.map_head = nn.Linear(_TOKEN_WIDTH, 4 * (SLOPE_CHANNELS + COVER_CHANNELS))
        nn.init.zeros_(self.map_head.weight)

    def forward_features_and_maps(
        self, images: Tensor, rendered: int | None
    ) -> tuple[Tensor, Tensor]:
        """Return features (class token and footprint mean token) and all views' map logits."""
        tokens = self.encoder(images)
        weights = F.avg_pool2d(images[:, 3:], _PATCH_SIZE).flatten(2) + 1e-3
        pooled = (weights / weights.sum(2, keepdim=True)) @ tokens[:, 1:]
        maps = self.map_head(tokens[:, 1:]).mT.unflatten(2, (_GRID_SIZE, _GRID_SIZE))
        return torch.cat([tokens[:, 0], pooled[:, 0]], 1) / 2, F.pixel_shuffle(maps, 2)
