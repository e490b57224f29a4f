"""Estimate the run time of a comparison's unfinished trials on this machine."""

import time
from collections.abc import Sequence
from functools import lru_cache

import torch

from roofcl.comparison.trials import Trial
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.train.finetune import Finetuning
from roofcl.train.pretrain import Pretraining
from tiles.framing import ChipSpec

_PRETRAINING_VIEWS_PER_CHIP = 2.3  # two views per chip in pretraining, plus the method's overhead


def estimate_minutes(trials: Sequence[Trial]) -> float:
    pending = [trial for trial in trials if not trial.result_path.exists()]
    encoders = {
        trial.pretraining.output_directory: trial.pretraining
        for trial in pending
        if trial.pretraining
    }
    seconds = sum(
        _estimate_seconds(job, job.initial_weights.architecture, _PRETRAINING_VIEWS_PER_CHIP)
        for job in encoders.values()
        if not job.is_finished
    )
    for trial in pending:
        job = trial.plan_finetuning(pretrained=False)
        seconds += _estimate_seconds(
            job,
            (trial.pretraining or job).initial_weights.architecture,
            0.1 if job.options.freeze else 1,
        )
    return seconds / 60


def _estimate_seconds(
    job: Pretraining | Finetuning, architecture: Architecture, views_per_chip: float
) -> float:
    image_count = (job.schedule.steps or 0) * job.batch_size * views_per_chip
    return job.schedule.seconds or image_count * _measure_seconds_per_image(
        architecture, job.chips.spec, job.device
    )


@lru_cache
def _measure_seconds_per_image(
    architecture: Architecture, spec: ChipSpec, device: torch.device
) -> float:
    """Return the forward and backward time per image, measured after one warm-up step."""
    batch_size = 16 if device.type == "cpu" else 128
    network = Network(ModelInfo(architecture, spec, "")).to(device)
    chips = torch.randint(
        256, (batch_size, spec.size, spec.size, 4), dtype=torch.uint8, device=device
    )
    for _ in range(2):
        start_time = time.perf_counter()
        loss = network(chips, torch.ones(batch_size, 2, device=device))[1].sum()
        loss.backward()
        loss.item()
    return (time.perf_counter() - start_time) / batch_size
