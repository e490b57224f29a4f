"""Frozen DINOv2-S (Oquab et al. 2023). It distinguishes materials, at 30 times roofnet's cost."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from roofcl import progress
from roofcl.data.augmentations import chips_to_images
from roofcl.errors import RoofclError
from roofcl.models.devices import has_bfloat16
from roofcl.models.downloads import fetch_public_weights
from tiles.batch import ChipBatch, ChipSource

MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
WEIGHTS_FILE = f"{MODEL_NAME}.safetensors"
_BLOCK_INDICES = [5, 8, 11]  # the middle blocks encode texture better than the last
_BATCH_SIZE = 32


def find_weights(fetch_directory: Path) -> Path | None:
    """Return the weights' path in `fetch_directory` (see `roofcl fetch`) or from the hub.

    Return None if the download fails: the weights are optional for training.
    """
    try:
        return (
            fetch_directory / WEIGHTS_FILE
            if (fetch_directory / WEIGHTS_FILE).exists()
            else fetch_public_weights(MODEL_NAME)
        )
    except RoofclError:
        progress.log_message(
            "DINOv2 cannot be downloaded. Training continues without distillation."
        )
        return None


class Dinov2:
    def __init__(
        self, weights: Path, device: torch.device, patches: int = 10, views: int = 2
    ) -> None:
        """Load `weights` on `device`. More than 10 `patches` per side did not improve scores."""
        self.device, self.patches, self.views, self.pixels = device, patches, views, 14 * patches
        overlay = {"file": str(weights)}
        self.model = timm.create_model(
            MODEL_NAME, pretrained=True, pretrained_cfg_overlay=overlay, img_size=self.pixels
        )
        self.model.eval().to(device)

    def extract_features(
        self, chips: ChipSource, rows: np.ndarray, report_progress: Callable[[int], object]
    ) -> np.ndarray:
        """Return the features of `rows` of `chips`. `report_progress` gets the completed count."""
        batches = []
        for start in range(0, len(rows), _BATCH_SIZE):
            batches.append(
                self.extract_batch_features(chips.take(rows[start : start + _BATCH_SIZE]))
            )
            report_progress(start + len(batches[-1]))
        return np.concatenate(batches)

    @torch.no_grad()
    def extract_batch_features(self, chips: ChipBatch) -> np.ndarray:
        """Return features (n, 6, width) of `chips`, averaged over the views.

        Each block contributes its class token and the mean of its patch tokens on the roof.
        """
        images = chips_to_images(torch.tensor(chips.pixels, device=self.device))
        views = (
            self._extract_tokens(images.rot90(rotation, (2, 3))) for rotation in range(self.views)
        )
        return torch.stack(list(views)).mean(0).cpu().numpy()

    def _extract_tokens(self, images: Tensor) -> Tensor:
        config = timm.data.resolve_model_data_config(self.model)
        mean, std = (images.new_tensor(config[name])[:, None, None] for name in ("mean", "std"))
        colours = F.interpolate(images[:, :3], self.pixels, mode="bicubic")
        roof_weights = F.interpolate(images[:, 3:], self.patches, mode="area").flatten(2) + 1e-6
        with torch.autocast(self.device.type, torch.bfloat16, enabled=has_bfloat16(self.device)):
            blocks = self.model.get_intermediate_layers(  # type: ignore[operator]
                (colours - mean) / std, _BLOCK_INDICES, return_prefix_tokens=True, norm=True
            )
        roof_weights = roof_weights / roof_weights.sum(2, keepdim=True)
        tokens = [
            [class_token.float(), roof_weights @ patches.float()] for patches, class_token in blocks
        ]
        return torch.cat([token for pair in tokens for token in pair], 1)


def concatenate_tokens(tokens: np.ndarray) -> np.ndarray:
    """Concatenate `tokens` (n, 6, width) into one row per chip, with equal weight per token."""
    return normalise_total_variance(
        np.hstack([normalise_total_variance(token) for token in tokens.swapaxes(0, 1)])
    )


def normalise_total_variance(features: np.ndarray) -> np.ndarray:
    return (features - features.mean(axis=0)) / (np.sqrt(features.var(axis=0).sum()) + 1e-9)
