"""The augmentations of the SimCLR and BYOL papers, as albumentations pipelines."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import cv2

from roofcl.data.augmentations import STRONG_AFFINE
from roofcl.data.pipelines import Pipeline, import_albumentations


@dataclass(frozen=True)
class PaperView:
    """The defaults are SimCLR's, which ScatSimCLR also uses."""

    jitter: tuple[float, ...] = (0.8, 0.8, 0.8, 0.2)  # brightness, contrast, saturation and hue
    blur: float = 0.5  # `blur` and `solarise` are probabilities
    solarise: float = 0.0

    def build_pipeline(self, size: int, without: Collection[str], strong_affine: bool) -> Pipeline:
        A = import_albumentations()
        max_angle, kernel_size = math.degrees(STRONG_AFFINE), max(3, size // 10 | 1)
        warp = A.Affine(
            rotate=(-max_angle, max_angle),
            shear=(-max_angle / 2, max_angle / 2),
            border_mode=cv2.BORDER_REPLICATE,
            p=1,
        )
        transforms = [
            ("crop", A.RandomResizedCrop((size, size), scale=(0.08, 1))),
            *[("affine", warp)] * strong_affine,
            ("flip", A.HorizontalFlip()),
            ("colour", A.ColorJitter(*self.jitter, p=0.8)),
            ("grey", A.ToGray(p=0.2)),
            ("blur", A.GaussianBlur((kernel_size, kernel_size), sigma_limit=(0.1, 2), p=self.blur)),
            ("colour", A.Solarize(threshold_range=(0.5, 0.5), p=self.solarise)),
        ]
        enabled = [transform for name, transform in transforms if name not in without]
        return Pipeline(A.Compose(enabled), "The paper's pipeline")
