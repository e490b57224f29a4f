"""ScatSimCLR's pretext tasks: rotate or shuffle each view, and classify the transform."""

from itertools import permutations

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LOSS_WEIGHT = 0.3
_DELAY_FRACTION = 40 / 200  # the paper's first 40 epochs of 200
_PERMUTATION_COUNT = 35


class Pretext(nn.Module):
    orders: Tensor

    def __init__(self, task: str, features: int, pixels: int) -> None:
        super().__init__()
        image = torch.arange(pixels**2).view(pixels, pixels)
        if task == "rotation":
            variants = [image.rot90(quarter_turns) for quarter_turns in range(4)]
        else:
            variants = [_shuffle_patches(image, order) for order in select_jigsaw_permutations()]
        # Both tasks permute pixels, so a single gather implements either.
        self.register_buffer("orders", torch.stack(variants).flatten(1), persistent=False)
        self.classifier = nn.Linear(features, len(variants))

    def transform_views(self, views: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the transformed `views` and their targets.

        Apply this after all other augmentations: a flip would invalidate the rotation target.
        """
        targets = torch.randint(
            len(self.orders), [len(views)], generator=generator, device=views.device
        )
        orders = self.orders[targets][:, None].expand(-1, views.shape[1], -1)
        return views.flatten(2).gather(2, orders).view_as(views), targets

    def forward(self, features: Tensor, targets: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """Return the weighted loss and the accuracy."""
        logits = self.classifier(features).float()
        loss = _LOSS_WEIGHT * (progress >= _DELAY_FRACTION) * F.cross_entropy(logits, targets)
        return loss, (logits.argmax(1) == targets).float().mean()


def select_jigsaw_permutations() -> np.ndarray:
    """Return (35, 9) permutations of a 3 x 3 grid, selected greedily by Hamming distance."""
    candidates = np.array(list(permutations(range(9))), np.uint8)
    selected, distances = [], np.full(len(candidates), 9)
    for _ in range(_PERMUTATION_COUNT):
        selected.append(candidates[distances.argmax()])
        distances = np.minimum(distances, (candidates != selected[-1]).sum(axis=1))
    return np.array(selected)


def _shuffle_patches(image: Tensor, order: np.ndarray) -> Tensor:
    side = len(image) // 3
    patches = image[: 3 * side, : 3 * side].reshape(3, side, 3, side).transpose(1, 2).flatten(0, 1)
    result = image.clone()
    shuffled = patches[order.tolist()].view(3, 3, side, side)
    result[: 3 * side, : 3 * side] = shuffled.transpose(1, 2).reshape(3 * side, 3 * side)
    return result
