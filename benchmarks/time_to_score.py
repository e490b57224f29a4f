"""Nearest-neighbour macro-F1 against training time: roofcl's pretraining and lightly's SimCLR.

roofcl uses its default method. Both start from ImageNet's ResNet-18 and train on the same chips.
Labels are used only for scoring: each chip in the held-out blocks is classified by its nearest
labelled chips outside them.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from lightly import loss, transforms
from lightly.models import modules
from PIL import Image
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from torch import Tensor, nn

import roofcl
from benchmarks.contestants.resnet18_baseline import NORMALISE
from benchmarks.contestants.training_jobs import create_image_loader, run_baseline_step
from benchmarks.scenes import ALL_LABELS, Scene
from roofcl.comparison.trials import Split
from roofcl.data.chips import Chips
from roofcl.data.labels import read_labels
from roofcl.inference.embeddings import compute_unit_embeddings
from roofcl.models.backbones import build_backbone
from roofcl.models.devices import get_training_dtype, select_device
from roofcl.models.downloads import fetch_public_weights
from roofcl.models.model_file import Architecture
from roofcl.models.network import Network
from roofcl.options import LabelOptions

_NEIGHBOUR_COUNT = 20
_LIGHTLY_BATCH, _LIGHTLY_LR = 256, 0.06  # as in its examples/pytorch/simclr.py
_EVALUATION_FRACTIONS = (
    1 / 15,
    1 / 6,
    1 / 3,
    2 / 3,
    1,
)  # fractions of the time at which lightly is scored
_ROOFCL_FRACTIONS = _EVALUATION_FRACTIONS[:3]

Scores = Iterator[tuple[float, float]]  # (training seconds, macro-F1)


def compute_knn_score(split: Split, embed: Callable[[np.ndarray], np.ndarray]) -> float:
    rows = split.labels.rows
    features, targets, validation_mask = (
        embed(rows),
        split.labels.targets[rows],
        split.validation_mask[rows],
    )
    features = normalize(features - features.mean(axis=0))
    neighbours = KNeighborsClassifier(_NEIGHBOUR_COUNT, weights="distance")
    predictions = neighbours.fit(features[~validation_mask], targets[~validation_mask]).predict(
        features[validation_mask]
    )
    return f1_score(targets[validation_mask], predictions, average="macro")


def train_roofcl(split: Split, device: torch.device, minutes: float) -> Scores:
    """Yield (seconds, macro-F1) for roofcl, including setup time.

    Each duration is a separate run, because the schedule is fitted to it.
    """
    options = {"workdir": split.chips.workspace.root, "device": str(device), "weights": "public"}

    def score_weights(weights: Path) -> float:
        return compute_knn_score(
            split, partial(compute_unit_embeddings, Network.load(weights).to(device), split.chips)
        )

    yield 0, score_weights(roofcl.fetch(**options))
    for time_fraction in _ROOFCL_FRACTIONS:
        start_time = time.perf_counter()
        encoder = roofcl.pretrain(minutes=time_fraction * minutes, **options).encoder
        yield time.perf_counter() - start_time, score_weights(encoder)


class _Images:
    def __init__(self, chips: Chips) -> None:
        self.chips = chips
        self.transform = transforms.SimCLRTransform(input_size=chips.spec.size, gaussian_blur=0.0)

    def __len__(self) -> int:
        return len(self.chips)

    def __getitem__(self, index: int) -> list[Tensor]:
        return self.transform(Image.fromarray(self.chips[index][..., :3]))


def train_lightly(split: Split, device: torch.device, minutes: float) -> Scores:
    """Yield (seconds, macro-F1) during one lightly run, excluding the time spent scoring."""
    torch.manual_seed(0)
    name = "resnet18.a1_in1k"
    backbone, _ = build_backbone(
        Architecture(name), split.chips.spec.size, fetch_public_weights(name)
    )
    model = nn.Sequential(backbone, modules.SimCLRProjectionHead(512, 512, 128)).to(device)
    criterion, optimiser = loss.NTXentLoss(), torch.optim.SGD(model.parameters(), _LIGHTLY_LR)
    loader = create_image_loader(_Images(split.chips), min(_LIGHTLY_BATCH, len(split.chips)))
    pairs, seconds = chain.from_iterable(repeat(loader)), 0.0

    @torch.no_grad()
    def embed(rows: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(split.chips.take(rows).colours).permute(0, 3, 1, 2)
        parts = [backbone.eval()(NORMALISE(part).to(device)) for part in images.split(64)]
        return torch.cat(parts).cpu().numpy()

    def compute_loss(first: Tensor, second: Tensor) -> Tensor:
        return criterion(model(first), model(second))

    for time_fraction in (0, *_EVALUATION_FRACTIONS):
        start_time = time.perf_counter() - seconds
        model.train()
        while seconds < 60 * time_fraction * minutes:
            run_baseline_step(
                next(pairs), compute_loss, optimiser, device, get_training_dtype(device)
            )
            seconds = time.perf_counter() - start_time
        yield seconds, compute_knn_score(split, embed)


def compare_training_curves(split: Split, device: torch.device, minutes: float) -> None:
    print("| Implementation | Seconds | Macro-F1 |\n|---|---|---|")
    precision = str(get_training_dtype(device)).removeprefix("torch.")
    curves = {f"lightly, {precision}": train_lightly, "roofcl": train_roofcl}
    points = {name: [] for name in curves}
    for name, implementation in curves.items():
        for seconds, macro_f1 in implementation(split, device, minutes):
            points[name].append((seconds, macro_f1))
            print(f"| {name} | {seconds:.0f} | {macro_f1:.3f} |", flush=True)
    (*_, (baseline_seconds, target_f1)), roofcl_points = points.values()
    seconds_to_target = next(
        (seconds for seconds, macro_f1 in roofcl_points if macro_f1 >= target_f1), None
    )
    outcome = (
        "does not reach that"
        if seconds_to_target is None
        else f"has that after {seconds_to_target:.0f} s"
    )
    print(f"\nlightly has {target_f1:.3f} after {baseline_seconds:.0f} s. roofcl {outcome}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help=f"a scene with training labels in {ALL_LABELS}")
    parser.add_argument("--minutes", type=float, default=15, help="lightly's time budget")
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    scene = Scene(arguments.scene)
    with tempfile.TemporaryDirectory() as workdir:
        roofcl.tile(scene.imagery, scene.footprints, size=arguments.size, workdir=workdir)
        chips = roofcl.open_chips(workdir)
        split = Split(chips, read_labels(chips, LabelOptions(labels=ALL_LABELS)))
        compare_training_curves(split, select_device(arguments.device), arguments.minutes)


if __name__ == "__main__":
    main()
