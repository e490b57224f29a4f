"""Synthetic pretraining: public weights trained further on rendered roofs, cached per user."""

import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from filelock import FileLock

from roofcl import progress, versions
from roofcl.data.synthetic import render_roofs
from roofcl.models.backbones import get_backbone_lr_scale
from roofcl.models.devices import (
    CUDA_BATCH_SIZE,
    compute_batch_lr_scale,
    get_schedule_scale,
    has_bfloat16,
)
from roofcl.models.downloads import fetch_public_weights
from roofcl.models.model_file import ROOFNET, Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.shapes import SHAPES, UNKNOWN
from roofcl.train.distributed import use_single_device
from roofcl.train.loop import Schedule, train
from roofcl.train.objectives.rendered import RenderedObjective
from roofcl.workspace import files
from roofcl.workspace.cache import get_cache_directory
from tiles.framing import ChipSpec

_SEED = 1_000_003  # avoids repeating the roofs that a user's run renders


@dataclass(frozen=True)
class Recipe:
    roofs: int = 10_000  # `roofs` and `steps` are multiplied by the device's compute budget
    steps: int = 1700
    batch_size: int = 32
    lr: float = 3e-3


@dataclass(frozen=True)
class _ComputeBudget:
    roof_factor: float
    steps: float
    progressive_resizing: bool = False  # progressive resizing: early views are smaller


RECIPE = Recipe()
# Budgets of equal wall time. More steps on smaller views outperform fewer at full size.
_BFLOAT16_CPU_BUDGET, _FLOAT32_CPU_BUDGET = (
    _ComputeBudget(2.5, 2.5),
    _ComputeBudget(1.4, 1.765, progressive_resizing=True),
)
_MAX_PIXELS = 500_000_000  # of rendered chips in memory, at 4 bytes each


def compute_recipe_digest(architecture: Architecture, spec: ChipSpec) -> str:
    return files.compute_digest(asdict(RECIPE), versions.INITIAL_WEIGHTS, architecture, spec)


def get_weights_cache_path(architecture: Architecture, spec: ChipSpec) -> Path:
    name = f"{architecture.backbone}-{compute_recipe_digest(architecture, spec)}"
    return get_cache_directory() / f"{name}.safetensors"


def get_or_build_weights(architecture: Architecture, spec: ChipSpec, device: torch.device) -> Path:
    """Return the path of the synthetic-pretrained weights, building them if they are not cached.

    An interrupted build resumes.
    """
    is_roofnet = architecture.backbone == ROOFNET
    info = ModelInfo(
        architecture,
        spec,
        compute_recipe_digest(architecture, spec),
        list(SHAPES),
        left_out={UNKNOWN: 0.0},
        sees_footprint=is_roofnet,
        has_decoder=is_roofnet,
        has_cover_maps=is_roofnet,
    )
    path = get_weights_cache_path(architecture, spec)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # a concurrent process waits for this build
            if not path.exists():
                _build_weights(info, path, device)
    return path


def _get_compute_budget(architecture: Architecture, device: torch.device) -> _ComputeBudget:
    if device.type == "cpu" and has_bfloat16(device):
        return _BFLOAT16_CPU_BUDGET
    if device.type == "cpu" and architecture.backbone == ROOFNET:  # others may need a fixed size
        return _FLOAT32_CPU_BUDGET
    return _ComputeBudget(get_schedule_scale(device), get_schedule_scale(device))


def _build_weights(info: ModelInfo, path: Path, device: torch.device) -> None:
    weights = fetch_public_weights(info.architecture.backbone)
    progress.log_message(
        f"Building the synthetic-pretrained weights, once. They are cached in {path.parent}."
    )
    with use_single_device(device) as fabric:
        torch.manual_seed(_SEED)
        network = Network(info, weights)
        budget = _get_compute_budget(info.architecture, device)
        roof_count = min(round(RECIPE.roofs * budget.roof_factor), _MAX_PIXELS // info.spec.size**2)
        roofs = render_roofs(roof_count, info.spec, _SEED)
        batch_size = CUDA_BATCH_SIZE if device.type == "cuda" else RECIPE.batch_size
        lr = RECIPE.lr * get_backbone_lr_scale(info.architecture)
        lr *= compute_batch_lr_scale(device, batch_size, RECIPE.batch_size)
        steps = max(1, round(RECIPE.steps * budget.steps * RECIPE.batch_size / batch_size))
        schedule = Schedule(steps, None, lr, _SEED)
        objective = RenderedObjective(network, roofs, batch_size, budget.progressive_resizing)
        train(
            fabric,
            objective,
            schedule,
            "Pretraining on rendered roofs",
            path.with_suffix("") / "metrics",
        )
    network.save(path)
    shutil.rmtree(path.with_suffix(""))
