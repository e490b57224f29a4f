"""Resolve the settings of a fine-tuning run, and execute it.

The network is first trained without some spatial blocks, on which it is then evaluated and
calibrated. A shorter second stage adds their labels. The result is interpolated with the initial
weights.
"""

import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from roofcl import progress
from roofcl.data.augmentations import Augmentation
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.data.pipelines import Pipeline
from roofcl.data.samplers import subsample_rows
from roofcl.errors import RoofclError
from roofcl.inference.classifier import Classifier
from roofcl.inference.embeddings import compute_logits
from roofcl.inference.export import export_quantised_graph
from roofcl.inference.metrics import (
    calibrate_temperature,
    compute_negative_log_likelihood,
    evaluate_logits,
)
from roofcl.inference.spatial_split import compute_validation_mask
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.backbones import get_backbone_lr_scale
from roofcl.models.devices import (
    CUDA_BATCH_SIZE,
    compute_batch_lr_scale,
    get_schedule_scale,
    select_device,
)
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.options import FinetuneOptions
from roofcl.parsing import Preset
from roofcl.results import Evaluation, FinetuneResult
from roofcl.train.finetuner import Finetuner
from roofcl.train.loop import Schedule
from roofcl.train.model_cache import add_provenance, describe_inputs, get_or_create_model
from roofcl.train.objectives.base import Views
from roofcl.train.sample_predictions import save_sample_predictions
from roofcl.train.weights import resolve_initial_weights

_BATCH_SIZE, _LR = 32, 2.5e-3
_MIN_STEPS = 100  # the larger GPU batch size must not reduce a run below this
_SCATTERING_LR = 5e-4
_PAPER_BATCH_SIZE, _PAPER_LR, _PAPER_EPOCHS = 256, 3e-4, 20
_SECOND_STAGE_FRACTION = 0.25  # of the first stage's length
# A network memorises label noise; interpolating halfway to the initial weights removes most of it.
# Maps each interpolation weight (1 = fully fine-tuned) to its penalty, in nats.
_INTERPOLATION_PENALTIES = {0.5: 0.0, 0.75: 0.5, 1.0: 2.0}
_CHECKS_FOR_FULL_LR = 400
_QUANTISATION_SAMPLE_SIZE = 256


class Finetuning(Finetuner):
    """A fine-tuning run with all defaults resolved."""

    @classmethod
    def plan(cls, chips: Chips, options: FinetuneOptions, labels: Labels) -> "Finetuning":
        device = select_device(options.device)
        use_paper_recipe = options.recipe == "paper"
        if use_paper_recipe or options.freeze:
            options = replace(options, self_training=False, rendered_roofs=False)
        if not options.rendered_roofs and not all(labels.count_by_class().values()):
            raise RoofclError("--freeze, --recipe paper and --no-rendered-roofs need --labels.")
        architecture = Architecture(options.backbone) if options.backbone else None
        initial_weights = resolve_initial_weights(
            chips.workspace, chips.spec, architecture, options.weights, options.seed
        )

        epoch_size = len(labels.rows) if options.labels else len(chips)
        batch_size = options.batch_size or _get_default_batch_size(options, epoch_size, device)
        if epochs := options.epochs or _PAPER_EPOCHS * use_paper_recipe:
            steps = epochs * math.ceil(epoch_size / batch_size)
        else:
            steps = math.ceil(_compute_sample_count(chips, options, labels, device) / batch_size)
        default_lr = _SCATTERING_LR if initial_weights.architecture.adapter else _LR
        if initial_weights.weights == Preset.rendered and not options.labels:
            default_lr *= _compute_lr_scale(len(labels.rows))
        default_lr *= get_backbone_lr_scale(initial_weights.architecture) * compute_batch_lr_scale(
            device, batch_size, _BATCH_SIZE
        )
        lr = options.lr or (_PAPER_LR if use_paper_recipe else default_lr)
        schedule = Schedule.from_limits(
            steps, options.minutes, lr, options.seed, use_paper_recipe, device
        )
        views = _configure_views(chips, options)
        return cls(chips, options, labels, device, initial_weights, views, batch_size, schedule)

    def get_cache_key(self) -> dict[str, object]:
        """Return every setting that the result depends on."""
        names = "recipe", "freeze", "sampler", "self_training", "rendered_roofs"
        return describe_inputs(self.chips, self.labels, self.options) | {
            **{name: getattr(self.options, name) for name in names},
            "start": self.initial_weights.get_cache_key(),
            "batch_size": self.batch_size,
            "augmentation": self.views.get_cache_key(),
            "schedule": asdict(self.schedule),
        }

    def run(self) -> FinetuneResult:
        return get_or_create_model(
            self.chips, self.labels, self.options.task, self.get_cache_key(), self._create_model
        )

    def _create_model(self, path: Path) -> Evaluation | None:
        """Train a model and write it to `path`. Return its scores, if there are enough labels."""
        chips, labels = self.chips, self.labels
        if isinstance(self.views, Pipeline) and (self.options.freeze or not self.needs_training):
            progress.log_message("Fine-tuning ignores --augment with --freeze or with no labels.")
        network, evaluation = self.with_teacher()._train_and_evaluate(path.parent)
        network.info = add_provenance(network.info, path, chips, labels, self.options)
        classifier = Classifier(network.info, build_torch_forward(network))
        save_sample_predictions(path.parent, classifier, chips, labels)
        sample = subsample_rows(np.arange(len(chips)), _QUANTISATION_SAMPLE_SIZE)
        network.save(path, export_quantised_graph(network, chips.take(sample)))
        return evaluation

    def _train_and_evaluate(self, output_directory: Path) -> tuple[Network, Evaluation | None]:
        labels = self.labels
        validation_mask = compute_validation_mask(self.chips.positions, labels.targets)
        validation_rows = labels.rows[validation_mask[labels.rows]]
        if not len(validation_rows):
            return self.train_first_stage(validation_mask, output_directory), None
        finetuner = self
        if self.schedule.seconds:  # the time limit covers both stages
            finetuner = replace(
                self, schedule=self.schedule.scale_length(1 / (1 + _SECOND_STAGE_FRACTION))
            )
        network = finetuner.train_first_stage(validation_mask, output_directory)
        initial_network = finetuner.build_interpolation_base(
            validation_mask, np.setdiff1d(labels.rows, validation_rows)
        )
        validation_targets = labels.targets[validation_rows]
        interpolation_weight, network.info, logits = self._select_interpolation(
            network, initial_network, validation_rows
        )
        evaluation = evaluate_logits(
            network.info, logits, validation_targets, biased=labels.check_count > 0
        )
        finetuner.train_second_stage(
            network, validation_mask, _SECOND_STAGE_FRACTION, output_directory
        )
        initial_network = finetuner.build_interpolation_base(
            validation_mask, labels.rows
        )  # refit new classes
        return network.interpolate_weights(initial_network, interpolation_weight), evaluation

    def _select_interpolation(
        self, network: Network, initial_network: Network | None, validation_rows: np.ndarray
    ) -> tuple[float, ModelInfo, np.ndarray]:
        """Return the best interpolation weight, its calibration, and its validation logits."""
        validation_targets, candidates = self.labels.targets[validation_rows], []
        for interpolation_weight, penalty in (
            _INTERPOLATION_PENALTIES.items() if initial_network else [(1, 0)]
        ):
            logits, _ = compute_logits(
                network.interpolate_weights(initial_network, interpolation_weight),
                self.chips,
                validation_rows,
            )
            info = calibrate_temperature(network.info, logits, validation_targets)
            candidates.append(
                (
                    penalty + compute_negative_log_likelihood(info, logits, validation_targets),
                    interpolation_weight,
                    info,
                    logits,
                )
            )
        return min(candidates)[1:]


def _configure_views(chips: Chips, options: FinetuneOptions) -> Views:
    if options.augment is None:
        return Augmentation().apply_options(options.without, options.affine)
    return Pipeline.from_argument(options.augment, chips[0])


def _get_default_batch_size(options: FinetuneOptions, epoch_size: int, device: torch.device) -> int:
    if options.recipe == "paper":
        return max(2, min(_PAPER_BATCH_SIZE, epoch_size))
    max_batch_size = CUDA_BATCH_SIZE if device.type == "cuda" else _BATCH_SIZE
    if not options.epochs:
        return max_batch_size
    return min(
        max_batch_size,
        _BATCH_SIZE * max(1, options.epochs * epoch_size // (_MIN_STEPS * _BATCH_SIZE)),
    )


def _compute_lr_scale(check_count: int) -> float:
    """Return a learning rate factor that grows with `check_count`, to limit forgetting."""
    return min(1.0, max(0.1, math.sqrt(check_count / _CHECKS_FOR_FULL_LR)))


def _compute_sample_count(
    chips: Chips, options: FinetuneOptions, labels: Labels, device: torch.device
) -> float:
    """Return the number of training samples.

    It grows with the square root of the label count. Self-training raises it to eight epochs over
    all chips, up to 20,000 samples.
    """
    self_training_samples = min(8 * len(chips), 20_000) * options.self_training
    return np.clip(
        max(800 * math.sqrt(len(labels.rows)), self_training_samples), 3200, 51_200
    ) * get_schedule_scale(device)
