"""A training step, and the random number generators derived from it."""

from typing import NamedTuple

import numpy as np
import torch


class Step(NamedTuple):
    """The position in a run. All randomness derives from it, so resuming needs no RNG state."""

    seed: int
    step_index: int
    progress: float  # from 0 to 1
    rank: int = 0
    world_size: int = 1

    def create_shared_rng(self, stream_index: int = 0) -> np.random.Generator:
        """Return a generator that is identical on every rank."""
        return np.random.default_rng([self.seed, self.step_index, stream_index])

    def get_local_seed(self) -> int:
        """Return a seed that differs for every step and rank."""
        return int(
            np.random.SeedSequence([self.seed, self.step_index, self.rank]).generate_state(1)[0]
        )

    def create_generator(self, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(self.get_local_seed())

    def get_local_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self.world_size, -1)[self.rank]
