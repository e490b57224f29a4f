"""The objective on rendered roofs: their shapes, traits and label maps, and a teacher's outputs."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from roofcl.data import samplers
from roofcl.data.augmentations import Augmentation
from roofcl.data.step import Step
from roofcl.data.synthetic import RENDERED_SHAPES, RenderedRoofs
from roofcl.models.network import Network
from roofcl.rendering.chips import TRAITS
from roofcl.train.device_cache import Batch
from roofcl.train.objectives.base import Metrics, Objective, compute_features_and_map_loss
from tiles.batch import ChipSource

# Until each fraction of the run, the size of a view as a fraction of the encoder's input size
_VIEW_SCALES = {0.3: 0.5, 0.68: 0.75}
_MIN_VIEW_SIZE = 32
_LABEL_SMOOTHING = 0.005
_TRAIT_WEIGHT, _MAP_WEIGHT, _FEATURE_WEIGHT, _SOFT_LABEL_WEIGHT = 2.0, 2.0, 2.0, 0.25


@dataclass(frozen=True)
class TeacherTargets:
    """A teacher's outputs for the first `len(logits)` rendered roofs."""

    logits: np.ndarray
    features: np.ndarray  # centred


class RenderedObjective(Objective):
    """With `progressive_resizing`, early steps use smaller views to save computation."""

    log_priors: Tensor

    def __init__(
        self,
        network: Network,
        roofs: RenderedRoofs,
        batch_size: int,
        progressive_resizing: bool = False,
        teacher: TeacherTargets | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.roofs = roofs
        self.chips_per_step = batch_size
        self.progressive_resizing = progressive_resizing
        self.teacher = teacher
        self.trait_head = nn.Linear(network.head.in_features, len(TRAITS))
        if teacher:
            self.distillation_head = nn.Linear(network.head.in_features, teacher.features.shape[1])
        counts = np.bincount(roofs.shapes, minlength=len(RENDERED_SHAPES)) + 0.5
        self.register_buffer("log_priors", torch.tensor(counts).float().log(), persistent=False)

    def get_sources(self) -> list[ChipSource]:
        return [self.roofs]

    def get_batch(self, step: Step) -> Batch:
        rows = samplers.sample_shuffled_rows(np.arange(len(self.roofs)), self.chips_per_step, step)
        arrays = {
            "shapes": self.roofs.shapes[rows],
            "label_maps": self.roofs.label_maps[rows],
            "traits": self.roofs.traits[rows],
        }
        if self.teacher:
            arrays["has_teacher"] = rows < len(self.teacher.logits)
            arrays["teacher_logits"] = self.teacher.logits.take(rows, 0, mode="clip")
            arrays["teacher_features"] = self.teacher.features.take(rows, 0, mode="clip")
        tensors = {name: torch.from_numpy(values) for name, values in arrays.items()}
        return self.feed.take(self.roofs, rows) | tensors

    def forward(self, batch: Batch, step: Step) -> Metrics:
        view_size = self.network.encoder.pixels
        if self.progressive_resizing:
            view_size = get_view_size(view_size, step.progress)
        features, map_loss = compute_features_and_map_loss(
            self.network, batch, Augmentation(), step, view_size
        )
        # With the priors added here, the network's own logits are those of equal priors.
        logits = self.network.head(features).float() + self.log_priors
        class_loss = F.cross_entropy(logits, batch["shapes"], label_smoothing=_LABEL_SMOOTHING)
        trait_loss = F.binary_cross_entropy_with_logits(self.trait_head(features), batch["traits"])
        loss = class_loss + _TRAIT_WEIGHT * trait_loss + _MAP_WEIGHT * map_loss
        if self.teacher:
            loss = loss + self._compute_distillation_loss(features, logits, batch)
        accuracy = (logits.argmax(1) == batch["shapes"]).float().mean()
        return {"loss": loss, "class_loss": class_loss, "map_loss": map_loss, "accuracy": accuracy}

    def _compute_distillation_loss(self, features: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        """Return the mean distance to the teacher's features and probabilities, where known."""
        predicted = self.distillation_head(features).float()
        distances = 1 - F.cosine_similarity(predicted, batch["teacher_features"].float())
        soft_labels = (batch["teacher_logits"] + self.log_priors).softmax(1)
        cross_entropies = F.cross_entropy(logits, soft_labels, reduction="none")
        losses = _FEATURE_WEIGHT * distances + _SOFT_LABEL_WEIGHT * cross_entropies
        return (losses * batch["has_teacher"]).sum() / batch["has_teacher"].sum().clamp(min=1)


def get_view_size(full_size: int, progress: float) -> int:
    """Return the side of a view, at most `full_size` pixels, at `progress` (0 to 1) of a run."""
    scale = next((scale for until, scale in _VIEW_SCALES.items() if progress < until), 1)
    return min(full_size, max(_MIN_VIEW_SIZE, round(scale * full_size)))
