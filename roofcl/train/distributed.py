"""Launch training on one device, on several, or as one rank started by torchrun or SLURM."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins import ClusterEnvironment, MixedPrecision, Precision
from lightning.fabric.plugins.environments import (
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from roofcl import progress
from roofcl.errors import RoofclError, translate_errors
from roofcl.models.devices import get_training_dtype

Result = TypeVar("Result")


class _SrunEnvironment(SLURMEnvironment):
    """Treats each task as a node with one device, however SLURM allocated tasks and GPUs."""

    def __init__(self) -> None:
        """Skip Fabric's validation, which rejects `srun -n 4`."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        pass

    @property
    def main_address(self) -> str:
        root_address = self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
        return os.environ.get("MASTER_ADDR", root_address)

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()


class _Autocast(MixedPrecision):
    def convert_input(self, data: Any) -> Any:
        """Return `data` unchanged: Fabric would round a batch's sizes and offsets to 16 bits."""
        return data


def get_launcher_ranks() -> tuple[int, int]:
    """Return the rank and world size set by an external launcher, or (0, 1) without one."""
    environment = os.environ
    if "LOCAL_WORLD_SIZE" in environment:
        return int(environment["RANK"]), int(environment["WORLD_SIZE"])
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return int(environment["SLURM_PROCID"]), int(environment["SLURM_STEP_NUM_TASKS"])
    return 0, 1


def _get_launcher_settings(device: torch.device, world_size: int) -> dict[str, Any]:
    if local_world_size := int(os.environ.get("LOCAL_WORLD_SIZE", 0)):
        return {
            "devices": local_world_size,
            "num_nodes": world_size // local_world_size,
            "cluster": TorchElasticEnvironment(),
        }
    devices: int | list[int] = 1
    if device.type == "cuda":  # a task sees either all GPUs of its node, or only its own
        devices = [int(os.environ["SLURM_LOCALID"]) % torch.cuda.device_count()]
    return {"devices": devices, "num_nodes": world_size, "cluster": _SrunEnvironment()}


@contextmanager
def use_single_device(device: torch.device) -> Iterator[Fabric]:
    """Yield a Fabric for this process and `device` only, ignoring any cluster environment."""
    with _suppress_lightning_logs(), torch.random.fork_rng(devices=[]):
        devices = 1 if device.index is None else [device.index]
        yield _create_fabric(device, LightningEnvironment(), devices=devices)


def launch(job: Callable[[Fabric], Result], device: torch.device, devices: int) -> Result:
    """Run `job` on every rank. If this call spawns the ranks, return rank 0's result."""
    _, world_size = get_launcher_ranks()
    if world_size > 1:
        with _suppress_lightning_logs():
            fabric = _create_fabric(
                device, strategy="ddp", **_get_launcher_settings(device, world_size)
            )
            fabric.launch()
            try:
                return job(fabric)
            finally:
                torch.distributed.destroy_process_group()
    if devices == 1:
        with use_single_device(device) as fabric:
            return job(fabric)
    if device.type == "mps" or (device.type == "cuda" and devices > torch.cuda.device_count()):
        raise RoofclError(f"--devices ({devices}) exceeds the number of {device.type} devices.")
    with _suppress_lightning_logs():
        fabric = _create_fabric(
            device, LightningEnvironment(), devices=devices, strategy="ddp_spawn"
        )
        result = fabric.launch(
            partial(_run_spawned_rank, job=job, listener=type(progress.get_reporter()))
        ).value
    if isinstance(result, RoofclError):
        raise result
    return result


def _run_spawned_rank(
    fabric: Fabric, job: Callable[[Fabric], Result], listener: type[progress.ProgressReporter]
) -> SimpleNamespace:
    """Run `job` and wrap its result, since Fabric would try to mutate a frozen dataclass."""
    with (
        _suppress_lightning_logs(),
        progress.use_reporter(listener() if fabric.is_global_zero else progress.ProgressReporter()),
    ):
        try:
            with translate_errors():
                return SimpleNamespace(value=job(fabric))
        except RoofclError as error:  # if raised, it would reach the user inside a traceback
            return SimpleNamespace(value=error)


def _create_fabric(device: torch.device, cluster: ClusterEnvironment, **settings: Any) -> Fabric:
    return Fabric(
        accelerator=device.type, plugins=[cluster, _create_precision_plugin(device)], **settings
    )


def _create_precision_plugin(device: torch.device) -> Precision:
    """Return the precision plugin. float16 adds a gradient scaler to prevent underflow."""
    dtype = get_training_dtype(device)
    if dtype == torch.float32:
        return Precision()
    return _Autocast("16-mixed" if dtype == torch.float16 else "bf16-mixed", device.type)


@contextmanager
def _suppress_lightning_logs() -> Iterator[None]:
    logger = logging.getLogger("lightning.fabric")
    loggers = {entry: entry.level for entry in (logger, logging.getLogger("lightning.pytorch"))}
    for entry in loggers:
        entry.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for entry, level in loggers.items():
            entry.setLevel(level)
