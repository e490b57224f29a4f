"""The stages of the build. Each saves its progress in a directory, and resumes from it."""

import hashlib
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from roofcl import progress, versions
from roofcl.data.synthetic import RENDERED_SHAPES, RenderedRoofs, get_record_dtype, render_roofs
from roofcl.errors import RoofclError
from roofcl.inference.export import export_quantised_graph
from roofcl.models import dinov2
from roofcl.models.dinov2_network import Dinov2Network
from roofcl.models.downloads import fetch_public_weights
from roofcl.models.model_file import ROOFNET, Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.shapes import SHAPES, UNKNOWN, get_global_priors
from roofcl.train.default_model.recipe import Recipe, TrainingStage
from roofcl.train.device_cache import as_tensors
from roofcl.train.distributed import use_single_device
from roofcl.train.loop import Schedule, train
from roofcl.train.objectives.rendered import RenderedObjective, TeacherTargets
from roofcl.workspace import files
from tiles.atomic import atomic_write
from tiles.framing import ChipSpec

_INFERENCE_BATCH_SIZE = 32
_CALIBRATION_COUNT = 256  # roofs that set the ranges of the 8-bit activations


def train_default_network(recipe: Recipe, directory: Path, device: torch.device) -> Network:
    """Return roofnet, trained by `recipe`. Intermediate results are kept under `directory`."""
    origin = files.compute_digest(asdict(recipe), versions.INITIAL_WEIGHTS)
    info = ModelInfo(
        Architecture(),
        ChipSpec(),
        origin,
        list(SHAPES),
        left_out={UNKNOWN: 0.0},
        sees_footprint=True,
        has_decoder=True,
        has_cover_maps=True,
    )
    directory = directory / origin
    directory.mkdir(parents=True, exist_ok=True)
    roofs = render_dataset(recipe, info.spec, directory)

    torch.manual_seed(recipe.seed)
    teacher = Dinov2Network(info, fetch_public_weights(dinov2.MODEL_NAME))
    objective = RenderedObjective(teacher, roofs, recipe.teacher.batch_size)
    _train_stage(objective, recipe.teacher, recipe.seed, device, directory / "teacher")
    targets = compute_teacher_targets(teacher, roofs, recipe, directory)

    torch.manual_seed(recipe.seed)
    student = Network(info, fetch_public_weights(ROOFNET))
    objective = RenderedObjective(
        student, roofs, recipe.student.batch_size, progressive_resizing=True, teacher=targets
    )
    _train_stage(objective, recipe.student, recipe.seed + 1, device, directory / "student")
    return student


def save_default_network(network: Network, path: Path) -> None:
    """Write `network` to `path` in the shipped format: float16 kernels and an 8-bit graph."""
    info = network.info
    network.info = info.with_priors(get_global_priors(info.outputs))
    graph = export_quantised_graph(
        network, render_roofs(_CALIBRATION_COUNT, info.spec, 0).take(np.arange(_CALIBRATION_COUNT))
    )
    if graph is None:
        raise RoofclError("The trained network has no usable 8-bit graph, so it cannot be shipped.")
    network.info = replace(info, origin=files.compute_digest(hashlib.sha256(graph).hexdigest()))
    network.save(path, graph, torch.float16)


def render_dataset(recipe: Recipe, spec: ChipSpec, directory: Path) -> RenderedRoofs:
    """Return the recipe's roofs, memory-mapped from a file in `directory`."""
    path, dtype = directory / "roofs.bin", get_record_dtype(spec)
    with path.open("ab") as file:
        completed_count = file.tell() // dtype.itemsize // recipe.shard_size * recipe.shard_size
        file.truncate(completed_count * dtype.itemsize)
        for start in range(completed_count, recipe.roof_count, recipe.shard_size):
            file.write(render_roofs(recipe.shard_size, spec, recipe.seed + start).records.data)
    return RenderedRoofs(np.memmap(path, dtype, "r", shape=recipe.roof_count))


def compute_teacher_targets(
    teacher: Network, roofs: RenderedRoofs, recipe: Recipe, directory: Path
) -> TeacherTargets:
    """Return the teacher's logits and features for the first roofs, cached in `directory`."""
    shards = []
    for start in range(0, recipe.teacher_labelled_count, recipe.shard_size):
        path = directory / f"teacher-targets-{start}.npy"
        if not path.exists():
            outputs = _run_teacher(teacher, roofs, start + np.arange(recipe.shard_size))
            with atomic_write(path) as temporary_path:
                np.save(temporary_path, outputs)
        shards.append(np.load(path))
    logits, features = np.hsplit(np.concatenate(shards), [len(RENDERED_SHAPES)])
    return TeacherTargets(logits, features - features.mean(axis=0))


@torch.no_grad()
def _run_teacher(teacher: Network, roofs: RenderedRoofs, rows: np.ndarray) -> np.ndarray:
    """Return the logits, followed by the encoder's features, for each of `rows`."""
    device, outputs = teacher.eval().head.weight.device, []
    with progress.track_progress("Labelling roofs with the teacher", len(rows)) as update:
        for start in range(0, len(rows), _INFERENCE_BATCH_SIZE):
            batch = as_tensors(roofs.take(rows[start : start + _INFERENCE_BATCH_SIZE]))
            logits, features, _ = teacher(batch["chips"].to(device), batch["sides"].to(device))
            outputs.append(torch.cat([logits, features[:, : teacher.encoder.width]], 1).cpu())
            update(start + len(logits), "")
    return torch.cat(outputs).numpy()


def _train_stage(
    objective: RenderedObjective, stage: TrainingStage, seed: int, device: torch.device, stem: Path
) -> None:
    step_count = math.ceil(stage.sample_count / stage.batch_size)
    schedule = Schedule(step_count, None, stage.learning_rate, seed)
    with use_single_device(device) as fabric:
        train(fabric, objective, schedule, f"Training the {stem.name}", stem)
