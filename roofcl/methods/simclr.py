"""SimCLR (Chen et al. 2020): identify each view's positive among all other views of the batch."""

from typing import ClassVar, cast

import torch
import torch.nn.functional as F
from lightning.fabric import Fabric
from torch import Tensor, nn

from roofcl.data.augmentations import ROOF_VIEW
from roofcl.methods.base import Method, Settings, build_projection_head
from roofcl.methods.paper_views import PaperView
from roofcl.models.network import Encoder


class SimClr(Method):
    recipes: ClassVar[dict[str, Settings]] = {
        "roofcl": Settings((ROOF_VIEW, ROOF_VIEW), lr=1e-3),
        "paper": Settings(
            (PaperView(), PaperView()),
            lr=3e-4,
            batch_size=256,
            epochs=200,
            backbone="resnet34",
            temperature=0.5,
        ),
    }

    def __init__(self, encoder: Encoder, settings: Settings, steps: int) -> None:
        super().__init__(encoder, settings, steps)
        self.projector = self.build_head(encoder.width, settings.hidden)
        self.temperature = settings.temperature

    @staticmethod
    def build_head(input_width: int, hidden_width: int) -> nn.Module:
        return build_projection_head(input_width, hidden_width, 128)

    def forward(self, views: Tensor, features: Tensor, chips: Tensor) -> tuple[Tensor, Tensor]:
        projections = self.projector(features)
        return nt_xent(projections, chips, self.temperature, self.fabric), projections


def nt_xent(
    projections: Tensor, chip_indices: Tensor, temperature: float, fabric: Fabric | None = None
) -> Tensor:
    """Return the NT-Xent loss of 2n `projections`: the first views of n chips, then the second.

    Negatives come from all ranks. A balanced batch repeats rare chips; views with equal
    `chip_indices` are excluded from each other's negatives.
    """
    view_count = len(projections)
    local_projections, chip_indices = F.normalize(projections.float()), chip_indices.repeat(2)
    all_projections, all_chip_indices, offset = local_projections, chip_indices, 0
    if fabric and fabric.world_size > 1:
        all_projections = cast(
            Tensor, fabric.all_gather(local_projections, sync_grads=True)
        ).flatten(0, 1)
        all_chip_indices = cast(Tensor, fabric.all_gather(chip_indices)).flatten()
        offset = fabric.global_rank * view_count
    positive_indices = offset + torch.arange(view_count, device=local_projections.device).roll(
        view_count // 2
    )
    same_chip = (chip_indices[:, None] == all_chip_indices).scatter(
        1, positive_indices[:, None], False
    )
    with torch.autocast(local_projections.device.type, enabled=False):
        similarities = local_projections @ all_projections.T / temperature
    return F.cross_entropy(similarities.masked_fill(same_chip, -torch.inf), positive_indices)
