"""ScatSimCLR (Kinakh et al. 2021): SimCLR on a scattering encoder, with the paper's head."""

from typing import ClassVar

from torch import nn

from roofcl.data.augmentations import ROOF_VIEW
from roofcl.methods.base import Settings
from roofcl.methods.paper_views import PaperView
from roofcl.methods.simclr import SimClr
from roofcl.models.model_file import SCATTERING


class ScatSimClr(SimClr):
    recipes: ClassVar[dict[str, Settings]] = {
        "roofcl": Settings((ROOF_VIEW, ROOF_VIEW), lr=3e-4, backbone=SCATTERING, hidden=2048),
        "paper": Settings(
            (PaperView(), PaperView()),
            lr=3e-4,
            batch_size=256,
            epochs=200,
            backbone=SCATTERING,
            hidden=2048,
            temperature=0.5,
        ),
    }

    @staticmethod
    def build_head(input_width: int, hidden_width: int) -> nn.Module:
        return nn.Sequential(
            nn.Linear(input_width, hidden_width),
            nn.ReLU(inplace=True),
            nn.Linear(hidden_width, 128),
        )
