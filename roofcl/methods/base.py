"""The base class and settings of contrastive methods."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from lightning.fabric import Fabric
from torch import Tensor, nn

from roofcl.data.augmentations import Augmentation
from roofcl.methods.paper_views import PaperView
from roofcl.models.network import Encoder


@dataclass(frozen=True)
class Settings:
    """A method's defaults under one recipe."""

    views: tuple[Augmentation, Augmentation] | tuple[PaperView, PaperView]
    lr: float
    batch_size: int | None = None  # None: depends on the device
    epochs: int | None = None  # None: depends on the data and the device
    backbone: str | None = None
    hidden: int = 512  # the width of the projection head
    temperature: float = 0.2


class Method(nn.Module, ABC):
    recipes: ClassVar[dict[str, Settings]]
    fabric: Fabric | None = None  # while training, for a loss that needs all ranks' views

    def __init__(self, encoder: Encoder, settings: Settings, steps: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, views: Tensor, features: Tensor, chips: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss, and the projections that it was computed from.

        `views` (2n, 4, h, w) holds the first views of n chips, then their second views. `features`
        (2n, d) is the encoder output for them, and `chips` (n) holds the chip indices.
        """

    def after_step(self, encoder: Encoder, progress: float) -> None:
        """Hook called after each optimiser step."""


def build_projection_head(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_width, hidden_width, bias=False),
        nn.BatchNorm1d(hidden_width),
        nn.ReLU(inplace=True),
        nn.Linear(hidden_width, output_width),
    )
