"""The two stages of fine-tuning: first without the spatial validation blocks, then with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from footprints.labels import make_class_key
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.data.samplers import subsample_rows
from roofcl.data.synthetic import MAX_RENDERED_COUNT, RenderedRoofs, render_roofs
from roofcl.inference.embeddings import compute_logits
from roofcl.inference.priors import MIN_PRIOR, estimate_priors
from roofcl.models.devices import get_schedule_scale
from roofcl.models.network import Network
from roofcl.options import FinetuneOptions
from roofcl.parsing import Preset
from roofcl.train.auxiliary_classes import find_auxiliary_shapes, get_custom_class_indices
from roofcl.train.distributed import use_single_device
from roofcl.train.linear_probe import fit_head, fit_priors_and_new_classes
from roofcl.train.loop import Schedule, train
from roofcl.train.objectives.base import Views
from roofcl.train.objectives.classification import (
    ClassificationObjective,
    SelfTraining,
    TeacherTargets,
    TrainingSet,
)
from roofcl.train.teacher import Teacher, select_teacher
from roofcl.train.weights import InitialWeights

_PSEUDO_LABEL_COUNT = 2500  # chips per pseudo-labelling iteration, scaled by the device
_TEACHER_SCHEDULE_FACTOR = 2.5  # multiplies the default schedule length
_MIN_UNLABELLED_COUNT = 32
_INITIAL_HEAD_SAMPLE_SIZE = 512
_PRIOR_SAMPLE_SIZE = 3000  # enough to estimate a class prior to about 1%


@dataclass(frozen=True)
class Finetuner:
    chips: Chips
    options: FinetuneOptions
    labels: Labels
    device: torch.device
    initial_weights: InitialWeights
    views: Views
    batch_size: int
    schedule: Schedule  # of the first stage
    teacher: Teacher | None = None

    @property
    def needs_training(self) -> bool:
        return bool(self.options.epochs or self.options.minutes) or not self._is_zero_shot

    def with_teacher(self) -> Self:
        """Return this run with a DINOv2 teacher, if it has custom classes that benefit from one."""
        options, pool = self.options, self._get_unlabelled_rows(np.ones(len(self.chips), bool))
        can_use_teacher = options.self_training and self._labels_are_representative and len(pool)
        if not (can_use_teacher and get_custom_class_indices(self.labels.classes)):
            return self
        initial_network = self.initial_weights.load(self.device).to(self.device)
        if not initial_network.info.sees_footprint:  # the user explicitly selected other weights
            return self
        pool = subsample_rows(pool, self._pseudo_label_count)
        teacher = select_teacher(
            initial_network,
            self.chips,
            self.labels.targets,
            pool,
            self.chips.workspace.weights_directory,
        )
        should_extend = teacher and not (options.epochs or options.minutes)
        schedule = (
            self.schedule.scale_length(_TEACHER_SCHEDULE_FACTOR) if should_extend else self.schedule
        )
        return replace(self, teacher=teacher, schedule=schedule)

    def train_first_stage(self, validation_mask: np.ndarray, output_directory: Path) -> Network:
        """Return a network trained from the initial weights on chips outside `validation_mask`."""
        labelled, targets = (
            self.labels.rows[~validation_mask[self.labels.rows]],
            self.labels.targets,
        )
        network, added = self._load_initial_network(labelled)
        # Without a label column, the initial weights cover the shapes, and checks any new class.
        covers_all = len(added) < len(self.labels.classes) and set(added) <= set(targets[labelled])
        is_head_ready = covers_all and not self._labels_are_representative
        if is_head_ready:
            rows = np.union1d(
                labelled,
                subsample_rows(self._get_unlabelled_rows(~validation_mask), _PRIOR_SAMPLE_SIZE),
            )
            fit_priors_and_new_classes(network, self.chips, rows, targets, added)
        elif added and self._labels_are_representative and not self.options.freeze:
            self._fit_initial_head(network, labelled)
        if self.needs_training:
            # Unless the head is ready, delay pseudo-labelling until the labels have been fitted.
            pseudo_label_starts = (0.0, 0.33, 0.66) if is_head_ready else (0.25, 0.5, 0.75)
            training_set = self._build_training_set(
                network, labelled, ~validation_mask, pseudo_label_starts
            )
            self._train(
                network, training_set, self.schedule, "Fine-tuning", output_directory / "metrics"
            )
        return network

    def train_second_stage(
        self,
        network: Network,
        validation_mask: np.ndarray,
        length_fraction: float,
        output_directory: Path,
    ) -> None:
        """Continue training `network` on all labels, at a third of the learning rate.

        `length_fraction` is the length of this stage relative to the first.
        """
        labelled = self.labels.rows
        if self._labels_are_representative:
            network.info = replace(network.info, shares=self._compute_label_priors(labelled))
        if not self.options.freeze:  # sample the newly added labels twice as often
            labelled = np.append(labelled, labelled[validation_mask[labelled]])
        schedule = self.schedule.scale_length(length_fraction)
        schedule = replace(schedule, lr=schedule.lr / 3, seed=schedule.seed + 1)
        training_set = self._build_training_set(
            network, labelled, np.ones_like(validation_mask), rounds=(0.0,)
        )
        self._train(
            network,
            training_set,
            schedule,
            "Adding the held-out labels",
            output_directory / "metrics-all",
        )

    def build_interpolation_base(
        self, validation_mask: np.ndarray, labelled: np.ndarray
    ) -> Network | None:
        """Return the initial network with a head for `labelled`, for weight interpolation.

        Return None if interpolation would undo what a teacher or a few checks contributed, or if
        the initial weights were never trained on roofs.
        """
        is_frozen_or_paper = self.options.freeze or self.options.recipe == "paper"
        if is_frozen_or_paper or self.teacher or not self._labels_are_representative:
            return None
        network, new_classes = self._load_initial_network(
            self.labels.rows[~validation_mask[self.labels.rows]]
        )
        if not network.info.sees_footprint:
            return None
        if new_classes:
            self._fit_initial_head(network, labelled)
        return network

    def _load_initial_network(self, labelled: np.ndarray) -> tuple[Network, list[int]]:
        """Return the initial network with this run's head, and the indices of its new classes."""
        classes, targets = self.labels.classes, self.labels.targets
        with torch.random.fork_rng(devices=[]):
            network = self.initial_weights.load(self.device).to(self.device)
            is_encoder_unchanged = (
                self.options.freeze and self.initial_weights.weights == Preset.rendered
            )
            if not (self.options.rendered_roofs or is_encoder_unchanged):
                network.drop_decoder()  # no loss would keep it consistent with the encoder
            existing_keys, auxiliary_shapes = set(map(make_class_key, network.info.outputs)), []
            if self._uses_rendered_roofs(network):
                # A new class that checks add is disjoint from the shapes: it covers none of them.
                covering_classes = (
                    get_custom_class_indices(classes) if self._labels_are_representative else []
                )
                rows = labelled[np.isin(targets[labelled], covering_classes)]
                sample = subsample_rows(rows, _INITIAL_HEAD_SAMPLE_SIZE)
                auxiliary_shapes = find_auxiliary_shapes(classes, network, self.chips, sample)
            network.set_classes(classes, auxiliary_shapes)
        class_priors = self._compute_label_priors(labelled) + [MIN_PRIOR] * len(auxiliary_shapes)
        network.info = replace(network.info.with_priors(class_priors), temperature=1.0)
        return network, [
            index for index, name in enumerate(classes) if make_class_key(name) not in existing_keys
        ]

    def _fit_initial_head(self, network: Network, labelled: np.ndarray) -> None:
        """Fit a linear probe: gradients from an untrained head would degrade the features."""
        targets = self.labels.targets
        by_class = labelled[np.argsort(targets[labelled], kind="stable")]
        first_per_class = by_class[np.unique(targets[by_class], return_index=True)[1]]
        sample = np.union1d(subsample_rows(by_class, _INITIAL_HEAD_SAMPLE_SIZE), first_per_class)
        fit_head(network, self.chips, sample, targets)

    def _get_unlabelled_rows(self, allowed_mask: np.ndarray) -> np.ndarray:
        return np.flatnonzero(allowed_mask & (self.labels.targets < 0) & ~self.labels.checked)

    def _build_training_set(
        self,
        network: Network,
        labelled: np.ndarray,
        allowed_mask: np.ndarray,
        rounds: tuple[float, ...],
    ) -> TrainingSet:
        options, labels, pool = self.options, self.labels, self._get_unlabelled_rows(allowed_mask)
        self_training = None
        # If over a third of the chips are labelled, self-training only takes steps from them.
        has_enough_unlabelled = len(pool) >= max(_MIN_UNLABELLED_COUNT, 2 * len(labels.rows))
        if options.self_training and has_enough_unlabelled and not self._is_zero_shot:
            starts = () if self.teacher else rounds
            self_training = SelfTraining(
                pool, self._pseudo_label_count, starts, self._labels_are_representative
            )
        return TrainingSet(
            self.chips,
            labelled,
            labels.targets,
            self_training,
            self._rendered_roofs if self._uses_rendered_roofs(network) else None,
            self.batch_size,
            self.views,
            balanced=options.sampler == "labels",
            use_paper_loss=options.recipe == "paper",
            teacher_targets=self._compute_teacher_targets(self.teacher, labelled, allowed_mask)
            if self.teacher
            else None,
        )

    def _compute_teacher_targets(
        self, teacher: Teacher, labelled: np.ndarray, allowed_mask: np.ndarray
    ) -> TeacherTargets:
        """Return teacher probabilities for the chips that are not in `labelled`.

        Validation chips are treated like the rest of the scene: they are included only if the
        teacher covers the whole unlabelled pool. Their labels are never used.
        """
        covers_pool = (
            len(self._get_unlabelled_rows(np.ones_like(allowed_mask))) <= self._pseudo_label_count
        )
        rows = np.setdiff1d(teacher.rows[allowed_mask[teacher.rows] | covers_pool], labelled)
        return TeacherTargets(
            rows, teacher.predict_probabilities(np.unique(labelled), self.labels.targets, rows)
        )

    @property
    def _pseudo_label_count(self) -> int:
        return round(_PSEUDO_LABEL_COUNT * get_schedule_scale(self.device))

    def _train(
        self,
        network: Network,
        training_set: TrainingSet,
        schedule: Schedule,
        title: str,
        output_stem: Path,
    ) -> None:
        if self.options.freeze:
            fit_head(
                network,
                self.chips,
                training_set.labelled,
                training_set.targets,
                training_set.balanced,
            )
            return
        # The paper's loss has no logit adjustment, so the head must hold the log priors.
        log_priors = np.log(network.info.output_priors) * training_set.use_paper_loss
        network.shift_logits(log_priors)
        objective = ClassificationObjective(network, training_set)
        with use_single_device(self.device) as fabric:
            train(fabric, objective, schedule, title, output_stem)
        network.shift_logits(-log_priors)
        self._estimate_priors(network)

    def _uses_rendered_roofs(self, network: Network) -> bool:
        """Return True if rendered roofs are used, to train shape classes or the slope decoder."""
        classes = self.labels.classes
        shape_count = len(classes) - len(get_custom_class_indices(classes))
        return self.options.rendered_roofs and (shape_count >= 2 or network.decoder is not None)

    @cached_property
    def _rendered_roofs(self) -> RenderedRoofs:
        count = min(MAX_RENDERED_COUNT, self.schedule.estimated_steps * self.batch_size // 4 + 16)
        return render_roofs(count, self.chips.spec, self.options.seed)

    @property
    def _is_zero_shot(self) -> bool:
        """True for synthetic-pretrained weights and no labels.

        Self-training would then only reinforce the errors of those weights.
        """
        return self.initial_weights.weights == Preset.rendered and not len(self.labels.rows)

    @property
    def _labels_are_representative(self) -> bool:
        """True if label frequencies estimate the class priors.

        Checks of shape classes do not, because `roof_review` oversamples rare and uncertain roofs.
        """
        classes = self.labels.classes
        return bool(self.options.labels) or len(get_custom_class_indices(classes)) == len(classes)

    def _compute_label_priors(self, labelled: np.ndarray) -> list[float]:
        counts = np.bincount(self.labels.targets[labelled], minlength=len(self.labels.classes))
        return ((counts + 0.5) / (counts + 0.5).sum()).tolist()

    def _estimate_priors(self, network: Network) -> None:
        """Estimate from the scene the class priors that the labels do not determine."""
        info = network.info
        fixed_priors = info.shares if self._labels_are_representative else ()
        if len(fixed_priors) < len(info.outputs):
            rows = subsample_rows(np.arange(len(self.chips)), _PRIOR_SAMPLE_SIZE)
            logits, _ = compute_logits(network, self.chips, rows)
            network.info = info.with_priors(
                estimate_priors(logits, info.outputs, fixed_priors).tolist()
            )
