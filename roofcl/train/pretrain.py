"""Resolve the settings of a pretraining run, and execute it."""

import math
import statistics
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from lightning.fabric import Fabric
from torch._dynamo.exc import ShortenTraceback as CompilerError

from roofcl import progress, versions
from roofcl.data.augmentations import Augmentation
from roofcl.data.chips import Chips
from roofcl.data.labels import Labels
from roofcl.data.pipelines import Pipeline
from roofcl.data.synthetic import MAX_RENDERED_COUNT, render_roofs
from roofcl.errors import RoofclError
from roofcl.methods import METHODS
from roofcl.methods.base import Settings
from roofcl.methods.paper_views import PaperView
from roofcl.methods.pretext import Pretext
from roofcl.models.backbones import get_backbone_lr_scale
from roofcl.models.devices import CUDA_BATCH_SIZE, compute_batch_lr_scale, select_device
from roofcl.models.dinov2 import Dinov2, find_weights
from roofcl.models.model_file import SCATTERING, Architecture
from roofcl.options import PretrainOptions
from roofcl.parsing import Preset
from roofcl.results import PretrainResult
from roofcl.train.distributed import get_launcher_ranks, launch
from roofcl.train.loop import Schedule, TrainingDivergedError, train
from roofcl.train.objectives.base import Views
from roofcl.train.objectives.contrastive import (
    CHIPS_PER_RENDERED,
    ContrastiveData,
    ContrastiveObjective,
)
from roofcl.train.objectives.distillation import TeacherEmbeddings
from roofcl.train.weights import InitialWeights, resolve_initial_weights
from roofcl.workspace import files, summaries
from roofcl.workspace.workspace import ENCODER_FILE

MIN_CHIPS = 4
# Per device type: the default batch size, maximum epochs and maximum steps
_DEVICE_DEFAULTS = {
    "cpu": (64, 10, 150),
    "mps": (128, 40, 1500),
    "cuda": (CUDA_BATCH_SIZE, 100, 20_000),
}
_REFERENCE_BATCH_SIZE = 64  # at which the methods' learning rates were tuned
_MIN_STEPS_TO_COMPILE = 20_000
_SAMPLES_PER_EMBEDDING = 10  # training samples per chip that DINOv2 embeds
_CLUSTER_POOL_SIZES = {"cpu": 3000, "mps": 20_000, "cuda": 100_000}


@dataclass(frozen=True)
class Pretraining:
    """A pretraining run with all defaults resolved."""

    chips: Chips
    options: PretrainOptions
    labels: Labels | None
    device: torch.device
    initial_weights: InitialWeights
    settings: Settings
    views: list[Views]
    batch_size: int
    schedule: Schedule
    dinov2_weights: Path | None  # path of its weights, if distillation is used

    @classmethod
    def plan(cls, chips: Chips, options: PretrainOptions, labels: Labels | None) -> "Pretraining":
        device = select_device(options.device)
        world_size = max(options.devices, get_launcher_ranks()[1])
        if len(chips) < MIN_CHIPS * world_size:
            raise RoofclError(
                f"Pretraining requires at least {MIN_CHIPS} chips per device "
                f"({MIN_CHIPS * world_size} in total), got {len(chips)}. Tile more buildings."
            )
        settings = METHODS[options.method].recipes[options.recipe]
        use_paper_recipe = options.recipe == "paper"
        if options.augment is None:
            views = [
                _configure_views(augmentation, options, chips.spec.size)
                for augmentation in settings.views
            ]
        else:
            views = [Pipeline.from_argument(options.augment, chips[0])] * 2
        architecture = _resolve_architecture(options, settings, device)
        weights = options.weights or (Preset.none if use_paper_recipe else None)
        initial_weights = resolve_initial_weights(
            chips.workspace, chips.spec, architecture, weights, options.seed
        )

        default_batch_size, max_epochs, max_steps = _DEVICE_DEFAULTS[device.type]
        sample_count = len(labels.rows) if labels and options.sampler == "labels" else len(chips)
        batch_size = min(
            options.batch_size or settings.batch_size or default_batch_size * world_size,
            sample_count,
        )
        batch_size = max(2, batch_size // world_size) * world_size
        steps_per_epoch = math.ceil(sample_count / batch_size)
        epochs = options.epochs or settings.epochs
        steps = steps_per_epoch * epochs if epochs else min(steps_per_epoch * max_epochs, max_steps)
        default_lr = settings.lr * get_backbone_lr_scale(initial_weights.architecture)
        if not use_paper_recipe:
            default_lr *= compute_batch_lr_scale(device, batch_size, _REFERENCE_BATCH_SIZE)
        lr = options.lr or default_lr
        schedule = Schedule.from_limits(
            steps, options.minutes, lr, options.seed, use_paper_recipe, device
        )
        schedule = replace(
            schedule, round_steps=min(steps_per_epoch, 10 if device.type == "cpu" else 100)
        )
        dinov2_weights = (
            find_weights(chips.workspace.weights_directory)
            if initial_weights.weights == Preset.rendered
            else None
        )
        return cls(
            chips,
            options,
            labels,
            device,
            initial_weights,
            settings,
            views,
            batch_size,
            schedule,
            dinov2_weights,
        )

    def get_cache_key(self) -> dict[str, object]:
        """Return every setting that the result depends on."""
        return {
            **{name: getattr(self.options, name) for name in ("method", "sampler", "pretext")},
            "versions": versions.ENCODER,
            "chips": self.chips.content_digest,
            "labels": self.labels and self.labels.compute_digest(),
            "start": self.initial_weights.get_cache_key(),
            "dinov2": self.dinov2_weights is not None,
            "batch_size": self.batch_size,
            "settings": asdict(self.settings)
            | {"views": [view.get_cache_key() for view in self.views]},
            "schedule": asdict(self.schedule),
        }

    @property
    def output_directory(self) -> Path:
        return self.chips.workspace.root / "encoders" / files.compute_digest(self.get_cache_key())

    @property
    def is_finished(self) -> bool:
        return (
            summaries.is_finished(self.output_directory)
            and (self.output_directory / ENCODER_FILE).exists()
        )

    def run(self) -> PretrainResult:
        if self.is_finished:
            return summaries.load_summary(self.output_directory, PretrainResult, reused=True)
        self.initial_weights.prepare(self.device)
        return launch(self._train, self.device, self.options.devices)

    def build_objective(self) -> ContrastiveObjective:
        network = self.initial_weights.load(self.device)
        steps = self.schedule.estimated_steps
        torch.manual_seed(self.options.seed)
        encoder, task = network.encoder, self.options.pretext
        method = METHODS[self.options.method](encoder, self.settings, steps)
        pretext = None if task == "none" else Pretext(task, encoder.width, encoder.pixels)
        rendered = teacher_embeddings = None
        if self.initial_weights.weights == Preset.rendered:
            count = min(MAX_RENDERED_COUNT, steps * self.batch_size // CHIPS_PER_RENDERED + 1)
            rendered = render_roofs(count, self.chips.spec, self.options.seed)
            teacher_embeddings = self._compute_teacher_embeddings(
                steps * self.batch_size // _SAMPLES_PER_EMBEDDING
            )
        else:
            network.set_classes([])  # the head would not match the new features
        data = ContrastiveData(
            self.chips,
            self.batch_size,
            self.views,
            self.options.sampler,
            targets=self.labels.targets if self.labels else None,
            rendered=rendered,
            teacher_embeddings=teacher_embeddings,
            cluster_pool_size=_CLUSTER_POOL_SIZES[self.device.type],
        )
        return ContrastiveObjective(network, method, pretext, data)

    def _compute_teacher_embeddings(self, count: int) -> TeacherEmbeddings | None:
        if not self.dinov2_weights:
            return None
        dinov2 = Dinov2(self.dinov2_weights, self.device, patches=8, views=1)
        return TeacherEmbeddings.from_chips(dinov2, self.chips, max(MIN_CHIPS, count))

    @property
    def should_compile(self) -> bool:
        """Whether to compile the encoders.

        By default, only if the saved kernel launches can offset a minute of compilation.
        """
        if self.options.compile is not None:
            return self.options.compile
        is_one_card = (
            self.device.type == "cuda" and self.options.devices == get_launcher_ranks()[1] == 1
        )
        return is_one_card and self.schedule.estimated_steps >= _MIN_STEPS_TO_COMPILE

    def _train(self, fabric: Fabric) -> PretrainResult:
        try:
            return self._train_and_save(fabric, self.should_compile)
        except CompilerError as error:
            cause = str(getattr(error, "inner_exception", error)).partition("\n")[0]
            message = f"torch.compile failed ({cause})."
            if self.options.compile:
                raise RoofclError(f"{message} Remove --compile.") from error
        progress.log_message(f"{message} Training continues without compilation.")
        return self._train_and_save(fabric, compiled=False)

    def _train_and_save(self, fabric: Fabric, compiled: bool) -> PretrainResult:
        start_time = time.perf_counter()
        output_directory, objective = self.output_directory, self.build_objective()
        schedule = self.schedule.subtract_setup_time(
            fabric.broadcast(time.perf_counter() - start_time)
        )
        objective.network.info = replace(objective.network.info, origin=output_directory.name)
        if compiled:
            objective.to(fabric.device).compile_encoders()
        title = f"Pretraining ({self.options.method})"
        try:
            history = train(fabric, objective, schedule, title, output_directory / "metrics")
        except TrainingDivergedError as error:
            last_good_path = output_directory / "last-good.safetensors"
            if fabric.is_global_zero:
                objective.network.save(last_good_path)
            raise RoofclError(f"{error} The last good weights are in {last_good_path}.") from None
        last_metrics = history.rounds[-1]
        speeds = [entry["chips_per_second"] for entry in history.rounds if entry["step"]]
        result = PretrainResult(
            self.options.method,
            history.step,
            last_metrics["loss"],
            statistics.median(speeds),
            last_metrics.get("probe"),
            output_directory / ENCODER_FILE,
            output_directory / "metrics.jsonl",
        )
        if fabric.is_global_zero:
            objective.network.save(result.encoder)
            summaries.save_summary(output_directory, result, settings=self.get_cache_key())
            (output_directory / "metrics.checkpoint").unlink()
        return result


def _configure_views(
    augmentation: Augmentation | PaperView, options: PretrainOptions, size: int
) -> Views:
    if isinstance(augmentation, PaperView):
        return augmentation.build_pipeline(size, options.without, options.affine)
    augmentation = augmentation.apply_options(options.without, options.affine)
    if options.pretext == "rotation" and augmentation.flip == "all":
        # Roofs have no canonical orientation. Rotation is inferred from the sun direction and the
        # long axis, and only a horizontal flip preserves both cues.
        return replace(augmentation, flip="mirror")
    return augmentation


def _resolve_architecture(
    options: PretrainOptions, settings: Settings, device: torch.device
) -> Architecture | None:
    """Return the architecture, or None to use that of the weights or the default."""
    if settings.backbone == SCATTERING:
        use_light_adapter = device.type == "cpu" and options.recipe != "paper"
        adapter = options.adapter or ("light" if use_light_adapter else "12")
        orientations = options.orientations or (8 if adapter == "light" else 16)
        return Architecture(SCATTERING, options.scales or 2, orientations, adapter)
    fits_any_backbone = options.weights in (None, Preset.none, Preset.public)
    backbone = options.backbone or (settings.backbone if fits_any_backbone else None)
    return Architecture(backbone) if backbone else None
