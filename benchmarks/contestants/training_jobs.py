"""Training and inference jobs on generated chips: roofcl, lightly and kymatio."""

import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torchvision
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D
from lightly import loss, transforms
from lightly.models import modules, utils
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.timing import Job
from roofcl.data.augmentations import ROOF_VIEW, augment_chips, chips_to_images
from roofcl.data.step import Step
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.methods import METHODS
from roofcl.methods.paper_views import PaperView
from roofcl.models.adapters import build_adapter
from roofcl.models.devices import get_training_dtype
from roofcl.models.model_file import Architecture, ModelInfo
from roofcl.models.network import Network
from roofcl.parallel import get_cpu_count
from roofcl.train.distributed import use_single_device
from roofcl.train.loop import Schedule, train
from roofcl.train.memory import disable_malloc_trim
from roofcl.train.objectives.contrastive import ContrastiveData, ContrastiveObjective
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec


@dataclass(frozen=True)
class Setup:
    device: torch.device
    size: int
    batch_size: int
    steps: int

    @property
    def chip_count(self) -> int:
        return self.steps * self.batch_size

    def read_synchronised_clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def build_network(self, architecture: Architecture) -> Network:
        return Network(ModelInfo(architecture, ChipSpec(self.size), "", ["a", "b"]))


class RandomChips:
    """Random pixels, served as chips for roofcl and as images for lightly."""

    def __init__(self, setup: Setup, transform: Callable | None = None) -> None:
        self.chips = np.random.default_rng(0).integers(
            0, 256, (4 * setup.batch_size, setup.size, setup.size, 4), np.uint8
        )
        self.count, self.transform = 2 * setup.chip_count, transform
        self.sides = np.full((self.count, 2), 10, np.float32)

    def __len__(self) -> int:
        return self.count

    def take(self, rows: np.ndarray) -> ChipBatch:
        return ChipBatch.without_frames(self.chips[rows % len(self.chips)], self.sides[rows])

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(Image.fromarray(self.chips[index % len(self.chips), :, :, :3]))


class Kymatio(nn.Module):
    def __init__(self, size: int, scales: int, orientations: int) -> None:
        super().__init__()
        self.transform = ScatteringTorch2D(scales, (size, size), orientations)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.transform(images.contiguous()).flatten(1, 2)


def make_roofcl_job(
    setup: Setup,
    name: str,
    architecture: Architecture,
    compiled: bool = False,
    resident: bool = True,
) -> Job:
    """Return a job that runs roofcl's training loop for a warm-up interval and a timed one."""
    network = setup.build_network(architecture)
    settings = METHODS[name].recipes["roofcl"]
    method = METHODS[name](network.encoder, settings, 1000)
    objective = ContrastiveObjective(
        network, method, None, ContrastiveData(RandomChips(setup), setup.batch_size, settings.views)
    )
    if compiled:
        objective.to(setup.device).compile_encoders()
    if not resident:
        objective.get_sources = list
    schedule = Schedule(2 * setup.steps, None, 1e-4, 0, round_steps=setup.steps)

    def job() -> float:
        with tempfile.TemporaryDirectory() as directory, use_single_device(setup.device) as fabric:
            history = train(fabric, objective, schedule, "", Path(directory) / "metrics")
        return setup.chip_count / history.rounds[-1]["chips_per_second"]

    return job


def make_lightly_byol_job(setup: Setup, autocast: bool) -> Job:
    """Return a job that trains as in lightly's examples/pytorch/byol.py."""
    online = nn.Sequential(_build_resnet(), modules.BYOLProjectionHead(512, 1024, 256))
    target = copy.deepcopy(online).requires_grad_(False)
    predictor = modules.BYOLPredictionHead(256, 1024, 256)
    criterion = loss.NegativeCosineSimilarity()

    def compute_loss(first: Tensor, second: Tensor) -> Tensor:
        utils.update_momentum(online, target, m=0.996)
        pairs = (first, second), (second, first)
        return sum(criterion(predictor(online(a)), target(b)) for a, b in pairs) / 2

    transform = transforms.BYOLTransform(
        transforms.BYOLView1Transform(input_size=setup.size),
        transforms.BYOLView2Transform(input_size=setup.size),
    )
    model = nn.ModuleList([online, predictor, target])
    return _make_baseline_training_job(setup, model, transform, compute_loss, autocast)


def make_lightly_simclr_job(setup: Setup, autocast: bool) -> Job:
    """Return a job that trains as in lightly's examples/pytorch/simclr.py."""
    model = nn.Sequential(_build_resnet(), modules.SimCLRProjectionHead(512, 512, 128))
    return _make_baseline_simclr_job(setup, model, autocast)


def make_kymatio_simclr_job(setup: Setup, architecture: Architecture) -> Job:
    """Return a float32 SimCLR job with roofcl's adapter and head on kymatio's transform."""
    size, scales = setup.size, architecture.scales
    scattering = Kymatio(size, scales, architecture.orientations)
    channels = scattering(torch.zeros(1, 3, size, size)).shape[1]
    method = METHODS["scatsimclr"]
    model = nn.Sequential(
        scattering,
        build_adapter(channels, size >> scales, architecture.adapter),
        method.build_head(128 * 4 * 4, method.recipes["roofcl"].hidden),
    )
    return _make_baseline_simclr_job(setup, model, autocast=False)


def _build_resnet() -> nn.Module:
    return nn.Sequential(*list(torchvision.models.resnet18().children())[:-1], nn.Flatten())


def _make_baseline_simclr_job(setup: Setup, model: nn.Module, autocast: bool) -> Job:
    criterion = loss.NTXentLoss()
    transform = transforms.SimCLRTransform(input_size=setup.size, gaussian_blur=0.0)
    return _make_baseline_training_job(
        setup, model, transform, lambda a, b: criterion(model(a), model(b)), autocast
    )


def _make_baseline_training_job(
    setup: Setup, model: nn.Module, transform: Callable, compute_loss: Callable, autocast: bool
) -> Job:
    """Return a job that trains `model` for `setup.steps` warm-up steps and as many timed ones."""
    optimiser = torch.optim.SGD(model.to(setup.device).parameters(), lr=0.06)
    loader = create_image_loader(RandomChips(setup, transform), setup.batch_size)
    dtype = get_training_dtype(setup.device) if autocast else torch.float32

    def job() -> float:
        batches = iter(loader)
        for _ in range(2):
            start_time = setup.read_synchronised_clock()
            for pair in islice(batches, setup.steps):
                run_baseline_step(pair, compute_loss, optimiser, setup.device, dtype)
        return setup.read_synchronised_clock() - start_time

    return job


def create_image_loader(images: Dataset, batch_size: int) -> DataLoader:
    worker_options = {"num_workers": min(8, get_cpu_count()), "multiprocessing_context": "fork"}
    return DataLoader(images, batch_size, shuffle=True, drop_last=True, **worker_options)


def run_baseline_step(
    pair: list[Tensor],
    compute_loss: Callable,
    optimiser: torch.optim.Optimizer,
    device: torch.device,
    dtype: torch.dtype,
) -> None:
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        loss_value = compute_loss(*(images.to(device) for images in pair))
    loss_value.backward()
    optimiser.step()
    optimiser.zero_grad()


def make_augmentation_job(setup: Setup, on_device: bool) -> Job:
    """Return a job that augments chips into roofnet's input.

    It uses the default views if `on_device` is true, else SimCLR's views without blur.
    """
    chips, step = RandomChips(setup).take(np.arange(setup.batch_size)).pixels, Step(0, 0, 0)
    batch, generator = torch.from_numpy(chips).to(setup.device), step.create_generator(setup.device)
    pipeline = PaperView().build_pipeline(setup.size, ["blur"], strong_affine=False)
    pixels = setup.build_network(Architecture()).encoder.pixels
    clock = time.process_time if setup.device.type == "cpu" else setup.read_synchronised_clock

    def make_views() -> Tensor:
        if on_device:
            return augment_chips(batch, ROOF_VIEW, pixels, generator)
        return chips_to_images(
            torch.from_numpy(pipeline.augment_batch(chips, step)).to(setup.device), pixels
        )

    @disable_malloc_trim()  # as in training
    def job() -> float:
        make_views()
        start_time = clock()
        for _ in range(setup.steps):
            make_views()
        return clock() - start_time

    return job


def make_scattering_job(
    setup: Setup, transform_class: type[nn.Module], scales: int, orientations: int
) -> Job:
    transform = transform_class(setup.size, scales, orientations).to(setup.device)
    images = torch.rand(setup.batch_size, 3, setup.size, setup.size, device=setup.device)
    transform(images[:1])
    return lambda: (transform(images), setup.read_synchronised_clock())


def make_inference_job(setup: Setup, architecture: Architecture, exact: bool) -> Job:
    forward = build_torch_forward(setup.build_network(architecture).to(setup.device), exact)
    chips = RandomChips(setup)
    job = partial(forward, chips.take(np.arange(len(chips))))
    job()
    return job
