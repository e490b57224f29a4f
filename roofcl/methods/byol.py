"""BYOL (Grill et al. 2020): predict a momentum encoder's projection of the other view."""

import copy
import math
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roofcl.data.augmentations import ROOF_VIEW
from roofcl.methods.base import Method, Settings, build_projection_head
from roofcl.methods.paper_views import PaperView
from roofcl.models.network import Encoder

_PAPER_JITTER = 0.4, 0.4, 0.2, 0.1


class Byol(Method):
    recipes: ClassVar[dict[str, Settings]] = {
        "roofcl": Settings((ROOF_VIEW, ROOF_VIEW), lr=1e-3, hidden=1024),
        "paper": Settings(
            (PaperView(_PAPER_JITTER, blur=1.0), PaperView(_PAPER_JITTER, blur=0.1, solarise=0.2)),
            lr=3e-4,
            batch_size=256,
            epochs=200,
            backbone="resnet34",
            hidden=4096,
        ),
    }

    def __init__(self, encoder: Encoder, settings: Settings, steps: int) -> None:
        super().__init__(encoder, settings, steps)
        self.projector = build_projection_head(encoder.width, settings.hidden, 256)
        self.predictor = build_projection_head(256, settings.hidden, 256)
        self.target = copy.deepcopy(nn.Sequential(encoder, self.projector)).requires_grad_(False)
        self.first_momentum = get_initial_momentum(steps)

    def forward(self, views: Tensor, features: Tensor, chips: Tensor) -> tuple[Tensor, Tensor]:
        projections = self.projector(features)
        with torch.no_grad():
            targets = self.target(views)
        return byol_loss(self.predictor(projections), targets), projections

    @torch.no_grad()
    def after_step(self, encoder: Encoder, progress: float) -> None:
        """Update the target network, with a momentum that rises to 1 on a cosine schedule."""
        update_rate = (1 - self.first_momentum) * (1 + math.cos(math.pi * progress)) / 2
        online = [*encoder.parameters(), *self.projector.parameters()]
        torch._foreach_lerp_(list(self.target.parameters()), online, update_rate)  # type: ignore[arg-type]


def byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return 2 - 2 cos between each view's prediction and the other's target, both (2n, d)."""
    swapped_targets = targets.roll(len(targets) // 2, 0)
    return 2 - 2 * F.cosine_similarity(predictions.float(), swapped_targets.float()).mean()


def get_initial_momentum(steps: int) -> float:
    """Return the initial momentum for `steps`: the authors' values, lower for far shorter runs."""
    step_counts, momenta = [100, 12_000, 31_000, 313_000], [0.95, 0.97, 0.99, 0.996]
    return float(np.interp(np.log(steps), np.log(step_counts), momenta))
