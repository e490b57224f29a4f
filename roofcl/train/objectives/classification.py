"""The fine-tuning objective: classify a mix of labelled, pseudo-labelled and rendered roofs.

Each batch source has its own class priors. The log priors are added to its logits (logit
adjustment, Menon et al. 2021), so the network's own logits correspond to uniform priors.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from roofcl.data import samplers
from roofcl.data.augmentations import Augmentation
from roofcl.data.step import Step
from roofcl.data.synthetic import RenderedRoofs
from roofcl.inference.classifier import compute_probabilities, predict_classes
from roofcl.inference.embeddings import compute_logits
from roofcl.inference.priors import estimate_priors
from roofcl.models.model_file import ModelInfo
from roofcl.models.network import Network
from roofcl.train.auxiliary_classes import build_target_mask, get_custom_class_indices
from roofcl.train.device_cache import Batch, DeviceCache
from roofcl.train.objectives.base import (
    Metrics,
    Objective,
    Views,
    apply_pipeline,
    compute_features_and_map_loss,
)
from tiles.batch import ChipSource

_LABEL_SMOOTHING = 0.03
_PSEUDO_LABEL_FRACTION = 0.75  # most confident fraction of each predicted class
_MIN_AUXILIARY_PRIOR = 0.01  # minimum prior of an auxiliary shape among real roofs
_ABSENT_CLASS_PRIOR = 1e-4  # prior of an output that is absent from a batch source


@dataclass(frozen=True)
class SelfTraining:
    pool: np.ndarray  # unlabelled chips
    chips_per_iteration: int  # chips pseudo-labelled per iteration
    iteration_starts: tuple[float, ...]  # training progress (0 to 1) at which each iteration starts
    has_fixed_priors: bool  # the labels determine the class priors


@dataclass(frozen=True)
class TeacherTargets:
    rows: np.ndarray  # unlabelled chips
    probabilities: np.ndarray  # (rows, classes): the teacher's probabilities


@dataclass(frozen=True)
class TrainingSet:
    chips: ChipSource
    labelled: np.ndarray  # rows; may repeat
    targets: np.ndarray  # of all chips
    self_training: SelfTraining | None = None
    rendered: RenderedRoofs | None = None
    batch_size: int = 32
    augmentation: Views = field(default_factory=Augmentation)
    balanced: bool = False
    use_paper_loss: bool = False  # the papers' loss: no logit adjustment, no label smoothing
    teacher_targets: TeacherTargets | None = None


@dataclass(frozen=True)
class _BatchSource:
    source: ChipSource
    rows: np.ndarray
    targets: np.ndarray  # of these rows
    target_mask: np.ndarray  # (targets, outputs): the correct outputs for each target
    offsets: np.ndarray  # (targets, outputs): log priors
    weight: float
    class_power: float = 1.0  # classes are sampled in proportion to count ** class_power
    teacher_probabilities: np.ndarray | None = None  # (rows, outputs): replaces `targets`

    def sample_batch(
        self, device_cache: DeviceCache, count: int, rng: np.random.Generator, step: Step
    ) -> Batch:
        if self.class_power == 1:
            indices = samplers.sample_shuffled_rows(np.arange(len(self.rows)), count, step)
        elif self.class_power == 0:
            indices = samplers.sample_balanced_rows(
                samplers.group_rows_by_class(self.targets), count, rng
            )
        else:
            sample_weights = np.bincount(self.targets)[self.targets] ** (self.class_power - 1.0)
            indices = rng.choice(len(self.rows), count, p=sample_weights / sample_weights.sum())
        rows, targets = self.rows[indices], self.targets[indices]
        batch = device_cache.take(self.source, rows)
        batch["right"] = torch.from_numpy(self.target_mask[targets])
        batch["offsets"] = torch.from_numpy(self.offsets[targets]).float()
        batch["spread"] = batch["offsets"].softmax(1) * _LABEL_SMOOTHING
        if self.teacher_probabilities is not None:
            batch["spread"] = torch.from_numpy(self.teacher_probabilities[indices]).float()
        if isinstance(self.source, RenderedRoofs):
            batch["label_maps"] = torch.from_numpy(self.source.label_maps[rows])
        return batch


class ClassificationObjective(Objective):
    pseudo_labels: Tensor  # (2, n): chip rows, and their predicted outputs; -1 if not confident
    rounds: Tensor  # completed pseudo-labelling iterations

    def __init__(self, network: Network, data: TrainingSet) -> None:
        super().__init__()
        self.network, self.data, self.chips_per_step = network, data, data.batch_size
        self._batch_sources: list[_BatchSource] = []
        self_training = data.self_training
        count = (
            min(len(self_training.pool), self_training.chips_per_iteration) if self_training else 0
        )
        self.register_buffer("pseudo_labels", torch.full((2, count), -1))
        self.register_buffer("rounds", torch.tensor(0))
        if network.decoder:
            network.decoder.requires_grad_(data.rendered is not None)

    def get_sources(self) -> list[ChipSource]:
        on_device = isinstance(self.data.augmentation, Augmentation)
        return list(filter(None, [self.data.chips, self.data.rendered])) if on_device else []

    def prepare(self, step: Step) -> None:
        data, self_training, self._batch_sources = self.data, self.data.self_training, []
        if (
            self_training
            and (
                due_iterations := sum(
                    step.progress >= start for start in self_training.iteration_starts
                )
            )
            > self.rounds
        ):
            self._update_pseudo_labels(self_training, step)
            self.rounds.fill_(due_iterations)
        if len(data.labelled):
            # The weight of the labelled source grows with the label count.
            weight, class_power = max(1, np.sqrt(len(data.labelled)) / 8), 0 if data.balanced else 1
            self._batch_sources.append(
                self._build_real_source(
                    data.labelled, data.targets[data.labelled], weight, class_power
                )
            )
        rows, predictions = self.pseudo_labels.cpu().numpy()
        if (is_confident := predictions >= 0).any():
            self._batch_sources.append(
                self._build_real_source(rows[is_confident], predictions[is_confident], 3, 0.5)
            )
        if data.teacher_targets:
            self._batch_sources.append(self._build_teacher_source(data.teacher_targets))
        if data.rendered:  # must be last: the label maps correspond to the last chips
            self._batch_sources.append(
                self._build_rendered_source(data.rendered, 1 if len(data.labelled) else 3)
            )

    def get_batch(self, step: Step) -> Batch:
        rng = step.create_shared_rng()
        cumulative_weights = np.cumsum([0] + [source.weight for source in self._batch_sources])
        counts = np.diff(
            np.ceil(cumulative_weights / cumulative_weights[-1] * self.data.batch_size).astype(int)
        )
        source_counts = zip(self._batch_sources, counts.tolist(), strict=True)
        sub_batches = [
            source.sample_batch(self.feed, count, rng, step)
            for source, count in source_counts
            if count
        ]
        batch = {
            name: torch.cat([sub_batch[name] for sub_batch in sub_batches if name in sub_batch])
            for name in sub_batches[-1]
        }
        return apply_pipeline(batch, self.data.augmentation, step)

    def forward(self, batch: Batch, step: Step) -> Metrics:
        network, data, target_mask = self.network, self.data, batch["right"]
        view_size = network.encoder.pixels
        features, slope_loss = compute_features_and_map_loss(
            network, batch, data.augmentation, step, view_size
        )
        logits = network.head(features).float()
        if not data.use_paper_loss:
            logits = logits + batch["offsets"]
        loss = compute_class_loss(logits, target_mask, batch["spread"] * (not data.use_paper_loss))
        is_correct = target_mask.gather(1, logits.argmax(1, keepdim=True))
        rendered_fraction = len(batch.get("label_maps", ())) / len(logits)
        return {
            "loss": loss + rendered_fraction * slope_loss,
            "accuracy": is_correct.float().mean(),
        }

    def _build_real_source(
        self, rows: np.ndarray, targets: np.ndarray, weight: float, class_power: float
    ) -> _BatchSource:
        info = self.network.info
        counts = np.bincount(targets, minlength=len(info.outputs))
        priors = np.where(counts > 0, counts.astype(float) ** class_power, 0)
        priors /= priors.sum()
        priors[len(info.classes) :] = priors[len(info.classes) :].clip(_MIN_AUXILIARY_PRIOR)
        target_mask = np.eye(len(priors), dtype=bool)
        offsets = np.broadcast_to(np.log(priors + _ABSENT_CLASS_PRIOR), target_mask.shape)
        return _BatchSource(
            self.data.chips, rows, targets, target_mask, offsets, weight, class_power
        )

    def _build_teacher_source(self, teacher_targets: TeacherTargets) -> _BatchSource:
        """Return the source of teacher-labelled chips, which uses the labels' class priors."""
        labelled_source = self._build_real_source(
            self.data.labelled, self.data.targets[self.data.labelled], 4, 1
        )
        padding = len(self.network.info.outputs) - teacher_targets.probabilities.shape[1]
        soft_targets = np.pad(teacher_targets.probabilities, ((0, 0), (0, padding)))
        return replace(
            labelled_source,
            rows=teacher_targets.rows,
            targets=soft_targets.argmax(axis=1),
            teacher_probabilities=soft_targets,
        )

    def _build_rendered_source(self, roofs: RenderedRoofs, weight: float) -> _BatchSource:
        info = self.network.info
        target_mask, custom_indices = (
            build_target_mask(info.classes, list(info.left_out)),
            get_custom_class_indices(info.classes),
        )
        frequencies = np.bincount(roofs.shapes, minlength=len(target_mask)) / len(roofs)
        priors = np.tile(
            frequencies @ (target_mask / target_mask.sum(axis=1, keepdims=True)),
            (len(target_mask), 1),
        )
        # A rendered roof is a negative for other shapes, but its custom class is unknown.
        is_class = np.delete(target_mask[:, : len(info.classes)], custom_indices, axis=1).any(
            axis=1, keepdims=True
        )
        priors[:, custom_indices] *= ~is_class
        offsets = np.log(priors + _ABSENT_CLASS_PRIOR)
        return _BatchSource(
            roofs, np.arange(len(roofs)), roofs.shapes, target_mask, offsets, weight
        )

    def _update_pseudo_labels(self, self_training: SelfTraining, step: Step) -> None:
        count, info = self.pseudo_labels.shape[1], self.network.info
        rows = np.sort(step.create_shared_rng(1).choice(self_training.pool, count, replace=False))
        logits, _ = compute_logits(self.network, self.data.chips, rows)
        if step.progress > 0:  # at the first step, use the network's existing priors
            fixed_priors = info.shares if self_training.has_fixed_priors else ()
            info = info.with_priors(estimate_priors(logits, info.outputs, fixed_priors).tolist())
        self.pseudo_labels.copy_(
            torch.from_numpy(np.stack([rows, assign_pseudo_labels(info, logits)]))
        )


def compute_class_loss(logits: Tensor, target_mask: Tensor, soft_targets: Tensor) -> Tensor:
    """Return cross-entropy with any output in `target_mask` correct. Arguments are (n, outputs).

    `soft_targets` holds part or all of the target probability. Label smoothing follows the class
    priors: uniform smoothing would raise the logit of an absent class without bound.
    """
    log_probabilities = logits.log_softmax(1)
    negative_log_likelihood = -log_probabilities.masked_fill(~target_mask, -torch.inf).logsumexp(1)
    return (
        (1 - soft_targets.sum(1)) * negative_log_likelihood
        - (soft_targets * log_probabilities).sum(1)
    ).mean()


def assign_pseudo_labels(info: ModelInfo, logits: np.ndarray) -> np.ndarray:
    """Return each roof's predicted output, or -1 for the least confident 25% of each output.

    Auxiliary shapes count as classes, so their roofs are not assigned to the task's classes.
    """
    info = replace(info, classes=info.outputs, shares=info.output_priors, left_out={})
    class_probabilities = compute_probabilities(info, logits)
    predictions = predict_classes(info, class_probabilities)
    for members in samplers.group_rows_by_class(predictions):
        by_confidence = members[
            np.argsort(-class_probabilities[members].max(axis=1), kind="stable")
        ]
        predictions[by_confidence[int(_PSEUDO_LABEL_FRACTION * len(members)) :]] = -1
    return predictions
