"""Select the device, and the precision, memory format and batch size for it."""

import math
import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from roofcl import progress
from roofcl.errors import RoofclError

_INSTALL_HINT = "See pytorch.org/get-started to install a torch build for your GPU."
CUDA_BATCH_SIZE = 256  # with smaller batches, kernel launch overhead dominates
_MAX_LR_SCALE = 3.0


def select_device(name: str) -> torch.device:
    if name == "auto":
        return _detect_device()
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise RoofclError(
            f'Invalid value "{name}" for --device. Expected one of: auto, cpu, mps, cuda, cuda:N.'
        )
    device = torch.device(name)
    device_counts = {
        "cuda": torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available(),
        "cpu": 1,
    }
    if (device.index or 0) >= device_counts[device.type]:
        raise RoofclError(f"torch finds no {name} device. Omit --device, or pass cpu.")
    if device.type == "cuda" and (error_message := _get_cuda_error(device)):
        raise RoofclError(f"{error_message} {_INSTALL_HINT} Or pass --device cpu.")
    return device


@cache  # so that a command with several steps logs the message once
def _detect_device() -> torch.device:
    if torch.cuda.device_count():
        if not (error_message := _get_cuda_error(torch.device("cuda"))):
            return torch.device("cuda")
        progress.log_message(f"{error_message} Falling back to the CPU. {_INSTALL_HINT}")
    elif not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        progress.log_message(
            f"An NVIDIA GPU is present, but torch is built for the CPU only. {_INSTALL_HINT}"
        )
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def _get_cuda_error(device: torch.device) -> str | None:
    """Return an error message if torch cannot run a kernel on `device`, else None.

    torch also counts GPUs that it has no kernels for, or whose driver is too old.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"This torch build cannot use the NVIDIA GPU ({str(error).splitlines()[0]})."
    return None


def get_memory_format(device: torch.device) -> torch.memory_format:
    """Return channels-last, which is faster, unless `device` is MPS.

    On MPS, torch before 2.14 computes wrong gradients in that format.
    """
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


@contextmanager
def enable_cudnn_benchmark() -> Iterator[None]:
    """Enable cuDNN autotuning. Use it with a fixed batch size: each new size can take seconds."""
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


def has_bfloat16(device: torch.device) -> bool:
    """Return True if `device` has native bfloat16. Emulation is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def get_training_dtype(device: torch.device) -> torch.dtype:
    """Return the training dtype. GPUs before Volta lack tensor cores, so float16 gains nothing."""
    if has_bfloat16(device):
        return torch.bfloat16
    if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0):
        return torch.float16
    return torch.float32


def get_compile_mode(device: torch.device) -> str | None:
    """Return the `torch.compile` mode for `device`.

    CUDA graphs replay all kernels of a pass in one launch. Distributed training would split them.
    """
    is_single_process = not (
        torch.distributed.is_available() and torch.distributed.is_initialized()
    )
    return "reduce-overhead" if device.type == "cuda" and is_single_process else None


def get_free_memory(device: torch.device) -> int:
    """Return the free memory of `device` in bytes, or 0 if it has no dedicated memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def compute_batch_lr_scale(device: torch.device, batch_size: int, base_batch_size: int) -> float:
    """Return the learning rate multiplier for `batch_size`, relative to `base_batch_size`.

    On CUDA, Adam's rate scales with the square root of the batch size (Malladi et al. 2022), up to
    `_MAX_LR_SCALE`.
    """
    return (
        min(math.sqrt(batch_size / base_batch_size), _MAX_LR_SCALE)
        if device.type == "cuda"
        else 1.0
    )


def get_schedule_scale(device: torch.device) -> float:
    """Return the multiplier of a default schedule's length, relative to a float32 CPU."""
    return {"cuda": 8.0, "mps": 4.0}.get(device.type, 1.5 if has_bfloat16(device) else 1.0)
