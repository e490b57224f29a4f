"""Transfer chips to the device: per batch, or once if they fit in its memory."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from roofcl.models.devices import get_free_memory
from tiles.batch import ChipBatch, ChipSource

Batch = dict[str, Tensor]

_MAX_MEMORY_FRACTION = 0.25  # of free device memory; activations need the rest
_CHUNK_SIZE = 4096


class DeviceCache:
    def __init__(self) -> None:
        self._cached_batches: dict[int, Batch] = {}  # keyed by id(source)

    @property
    def is_resident(self) -> bool:
        return bool(self._cached_batches)

    def preload(self, sources: Sequence[ChipSource], device: torch.device, to_see: int) -> None:
        """Copy all `sources` to `device`, or none of them, since a batch may mix sources.

        They are copied if they fit in 25% of the free memory and the run samples at least one
        epoch.
        """
        byte_count = sum(
            len(source) * source.take(np.arange(1)).pixels.nbytes for source in sources
        )
        if (
            byte_count < _MAX_MEMORY_FRACTION * get_free_memory(device)
            and sum(map(len, sources)) <= to_see
        ):
            self._cached_batches = {
                id(source): _copy_to_device(source, device) for source in sources
            }

    def take(self, source: ChipSource, rows: np.ndarray) -> Batch:
        """Return the "chips" and "sides" tensors of `rows`."""
        if not (cached := self._cached_batches.get(id(source))):
            return as_tensors(source.take(rows))
        indices = to_device(torch.from_numpy(rows), cached["chips"].device)
        return {name: values.index_select(0, indices) for name, values in cached.items()}


def as_tensors(chips: ChipBatch) -> Batch:
    return {"chips": torch.from_numpy(chips.pixels), "sides": torch.from_numpy(chips.sides)}


def pin_memory(tensor: Tensor, device: torch.device) -> Tensor:
    """Return `tensor` in pinned memory if `device` is CUDA, for a non-blocking transfer."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor
    with torch.cuda.device(device):  # otherwise a loader thread also initialises GPU 0
        return tensor.contiguous().pin_memory()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return pin_memory(tensor, device).to(device, non_blocking=device.type == "cuda")


def _copy_to_device(source: ChipSource, device: torch.device) -> Batch:
    """Copy `source` to `device` in chunks, since the GPU may have more memory than the host."""
    tensors = {
        name: first.new_empty(len(source), *first.shape[1:], device=device)
        for name, first in as_tensors(source.take(np.arange(1))).items()
    }
    for start in range(0, len(source), _CHUNK_SIZE):
        end = min(start + _CHUNK_SIZE, len(source))
        for name, values in as_tensors(source.take(np.arange(start, end))).items():
            tensors[name][start:end] = values
    return tensors
