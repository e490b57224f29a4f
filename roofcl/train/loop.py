"""The training loop shared by all pretraining methods and by fine-tuning."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import torch
from lightning.fabric import Fabric
from timm.layers import convert_sync_batchnorm
from torch import nn

from roofcl import progress
from roofcl.data.step import Step
from roofcl.errors import RoofclError
from roofcl.models.devices import enable_cudnn_benchmark, get_memory_format, has_bfloat16
from roofcl.train.checkpoints import History, load_checkpoint, save_checkpoint
from roofcl.train.device_cache import Batch, pin_memory, to_device
from roofcl.train.memory import disable_malloc_trim
from roofcl.train.objectives.base import DivergenceError, Metrics, Objective
from roofcl.workspace import files

CHECKPOINT_SECONDS = 15.0
_WARM_UP_FRACTION = 0.08
_HEAD_LR_MULTIPLIER = 3.0  # relative to the encoder, since heads are newly initialised
_PREFETCH_COUNT = 4
_FLOAT32_CPU_STEP_RATE, _DEFAULT_STEP_RATE, _CUDA_STEP_RATE = 1.5, 4.0, 25.0


@dataclass(frozen=True)
class Schedule:
    steps: int | None  # None if limited by `seconds`
    seconds: float | None
    lr: float
    seed: int
    round_steps: int = 25  # logging interval; the device is synchronised only at its end
    plain_adam: bool = False  # as in the papers: constant learning rate, minimal weight decay
    pace: float = _DEFAULT_STEP_RATE  # estimated steps per second

    @classmethod
    def from_limits(
        cls,
        steps: int,
        minutes: float | None,
        lr: float,
        seed: int,
        plain_adam: bool,
        device: torch.device,
    ) -> "Schedule":
        """Return a schedule limited to `minutes` if that is set, and otherwise to `steps`."""
        if not minutes:
            return cls(steps, None, lr, seed, plain_adam=plain_adam)
        steps_per_second = _CUDA_STEP_RATE if device.type == "cuda" else _DEFAULT_STEP_RATE
        if device.type == "cpu" and not has_bfloat16(device):
            steps_per_second = _FLOAT32_CPU_STEP_RATE
        return cls(None, 60 * minutes, lr, seed, plain_adam=plain_adam, pace=steps_per_second)

    @property
    def estimated_steps(self) -> int:
        """The step count; an estimate if the schedule is time-limited."""
        return self.steps or math.ceil(self.pace * (self.seconds or 0))

    def scale_length(self, factor: float) -> "Schedule":
        steps = self.steps and math.ceil(self.steps * factor)
        return replace(self, steps=steps, seconds=self.seconds and self.seconds * factor)

    def subtract_setup_time(self, seconds: float) -> "Schedule":
        """Subtract `seconds` of setup from a time-limited schedule, keeping at least 50% of it.

        Step-limited schedules are returned unchanged.
        """
        return self.scale_length(max(0.5, 1 - seconds / self.seconds)) if self.seconds else self

    def get_progress(self, step: int, seconds: float) -> float:
        return min(1.0, step / self.steps if self.steps else seconds / (self.seconds or math.inf))

    def get_learning_rate(self, progress: float) -> float:
        if self.plain_adam:
            return self.lr
        return self.lr * min(
            0.02 + progress / _WARM_UP_FRACTION, 1, (1 - progress) / (1 - _WARM_UP_FRACTION)
        )


class TrainingDivergedError(RoofclError):
    """Training diverged, and the objective was restored to its last good state."""


def train(
    fabric: Fabric, objective: Objective, schedule: Schedule, title: str, stem: Path
) -> History:
    """Train `objective` in place, resuming from `stem`.checkpoint and logging to `stem`.jsonl."""
    checkpoint = stem.with_suffix(".checkpoint")
    objective.to(fabric.device).attach(fabric)
    objective.network.to(memory_format=get_memory_format(fabric.device))  # type: ignore[call-overload]
    if fabric.world_size > 1 and fabric.device.type == "cuda":
        # Per-rank batch statistics would leak which of the negatives come from the same rank.
        convert_sync_batchnorm(objective)  # torch's version drops the activations in timm's norms
    optimiser = _create_optimiser(objective, schedule)
    history = History()
    if checkpoint.exists():
        history = load_checkpoint(checkpoint, objective, optimiser)
    precision = fabric.strategy.precision
    if history.scaler:
        precision.load_state_dict(history.scaler)
    fabric.barrier()
    sample_count = schedule.estimated_steps * objective.chips_per_step
    objective.feed.preload(objective.get_sources(), fabric.device, sample_count)
    trainer = _Trainer(fabric, objective, optimiser, schedule, history)
    if not history.rounds and (initial_metrics := objective.evaluate({}, trainer.get_step())):
        history.rounds.append({"step": 0, **initial_metrics})
    last_good_state, saved_at = _copy_state(objective), history.seconds
    with (
        progress.track_progress(title, 1) as update,
        ThreadPoolExecutor(2) as loaders,
        disable_malloc_trim(),
    ):
        while trainer.get_step().progress < 1:
            try:
                trainer.run_interval(loaders, update)
            except torch.OutOfMemoryError:
                raise RoofclError("The device is out of memory. Lower --batch-size.") from None
            except DivergenceError as error:
                objective.load_state_dict(last_good_state)
                raise TrainingDivergedError(
                    f"Training diverged by step {history.step}: {error}. Try a lower --lr."
                ) from error
            last_good_state = _copy_state(objective)
            is_checkpoint_due = (
                history.seconds - saved_at >= CHECKPOINT_SECONDS or trainer.get_step().progress >= 1
            )
            if is_checkpoint_due and fabric.is_global_zero:
                lines = "".join(json.dumps(line) + "\n" for line in history.rounds)
                files.write_bytes(stem.with_suffix(".jsonl"), lines.encode())
                history.scaler = precision.state_dict()
                save_checkpoint(checkpoint, objective, optimiser, history)
                saved_at = history.seconds
    return history


class _Trainer:
    def __init__(
        self,
        fabric: Fabric,
        objective: Objective,
        optimiser: torch.optim.Optimizer,
        schedule: Schedule,
        history: History,
    ) -> None:
        self.fabric = fabric
        self.objective = objective
        self.schedule = schedule
        self.history = history
        self.model, self.optimiser = fabric.setup(objective, optimiser)
        self.status_text = ""

    def get_step(self, ahead: int = 0) -> Step:
        step_index = self.history.step + ahead
        completed_fraction = self.schedule.get_progress(step_index, self.history.seconds)
        return Step(
            self.schedule.seed,
            step_index,
            completed_fraction,
            self.fabric.global_rank,
            self.fabric.world_size,
        )

    def run_interval(self, loaders: ThreadPoolExecutor, update: progress.ProgressCallback) -> None:
        history = self.history
        start_time = time.perf_counter() - self.history.seconds
        self.objective.prepare(self.get_step())
        self.objective.train()
        interval_start_time, step_metrics = time.perf_counter(), list[Metrics]()
        for loaded_batch in self._iter_batches(loaders):
            batch = {
                name: to_device(value, self.fabric.device) for name, value in loaded_batch.items()
            }
            with enable_cudnn_benchmark():
                step_metrics.append(self._train_step(batch, self.get_step()))
            history.step, history.seconds = history.step + 1, time.perf_counter() - start_time
            if self.schedule.seconds:  # all ranks must stop at the same step
                history.seconds = self.fabric.broadcast(history.seconds)
            update(self.get_step().progress, self.status_text)
            if self.get_step().progress >= 1:
                break
        means = self._reduce_metrics(step_metrics)
        chips_per_second = (
            len(step_metrics)
            * self.objective.chips_per_step
            / (time.perf_counter() - interval_start_time)
        )
        means |= self.objective.evaluate(means, self.get_step())
        history.rounds.append(
            {
                "step": history.step,
                "seconds": history.seconds,
                "chips_per_second": chips_per_second,
                **means,
            }
        )
        self.status_text = f"loss {means['loss']:.3f}, {chips_per_second:,.0f} chips/s"
        update(self.get_step().progress, self.status_text)

    def _train_step(self, batch: Batch, step: Step) -> Metrics:
        torch.manual_seed(step.get_local_seed() + 1)  # for backbones with dropout
        for group in self.optimiser.param_groups:
            group["lr"] = group["boost"] * self.schedule.get_learning_rate(step.progress)
        metrics = self.model(batch, step)
        self.fabric.backward(metrics["loss"])
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.objective.after_step(step)
        return {name: value.detach() for name, value in metrics.items()}

    def _iter_batches(self, loaders: ThreadPoolExecutor) -> Iterator[Batch]:
        steps = iter([self.get_step(offset) for offset in range(self.schedule.round_steps)])
        if self.objective.feed.is_resident:  # no I/O to prefetch
            yield from map(self.objective.get_batch, steps)
            return
        futures = deque(
            loaders.submit(self._load_batch, step) for step in islice(steps, _PREFETCH_COUNT)
        )
        while futures:
            futures.extend(loaders.submit(self._load_batch, step) for step in islice(steps, 1))
            yield futures.popleft().result()

    def _load_batch(self, step: Step) -> Batch:
        batch = self.objective.get_batch(step)
        return {name: pin_memory(value, self.fabric.device) for name, value in batch.items()}

    def _reduce_metrics(self, step_metrics: list[Metrics]) -> dict[str, float]:
        means = {
            name: torch.stack([metrics[name] for metrics in step_metrics]).float().mean()
            for name in step_metrics[0]
        }
        parameter_sums = torch.stack(
            [parameter.detach().sum() for parameter in self.objective.parameters()]
        )
        totals = torch.stack([*means.values(), parameter_sums.sum()])
        totals = self.fabric.all_reduce(totals)  # type: ignore[assignment]
        if not totals.isfinite().all():
            raise DivergenceError("the loss is NaN or infinite")
        return dict(zip(means, totals.tolist(), strict=False))


def _create_optimiser(objective: Objective, schedule: Schedule) -> torch.optim.Optimizer:
    encoder_parameters = set(objective.network.encoder.parameters())
    trainable = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trainable if p in encoder_parameters], "boost": 1.0},
        {
            "params": [p for p in trainable if p not in encoder_parameters],
            "boost": 1.0 if schedule.plain_adam else _HEAD_LR_MULTIPLIER,
        },
    ]
    if schedule.plain_adam:
        return torch.optim.Adam(groups, weight_decay=1e-5, fused=True)
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)


def _copy_state(module: nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.clone() for name, value in module.state_dict().items()}
