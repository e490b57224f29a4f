"""Rendered roofs for training."""

from dataclasses import dataclass
from itertools import starmap

import numpy as np

from roofcl import progress
from roofcl.parallel import starmap_in_processes
from roofcl.rendering.chips import LABEL_MAP_SIZE, TRAITS, render_chip
from roofcl.shapes import SHAPES, UNKNOWN
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec

_FREQUENCIES = {name: shape.sampling_weight for name, shape in SHAPES.items()} | {UNKNOWN: 3.0}
RENDERED_SHAPES = list(_FREQUENCIES)
MAX_RENDERED_COUNT = 2000  # per run, in addition to the real roofs
_MULTIPROCESSING_THRESHOLD = 600


@dataclass(frozen=True)
class RenderedRoofs:
    """A structured array with a record for each roof, which may be a memory-mapped file."""

    records: np.ndarray

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: np.ndarray) -> ChipBatch:
        return ChipBatch.without_frames(self.records["pixels"][rows], self.records["sides"][rows])

    @property
    def shapes(self) -> np.ndarray:
        """Indices into `RENDERED_SHAPES`."""
        return self.records["shape"]

    @property
    def label_maps(self) -> np.ndarray:
        return self.records["label_maps"]

    @property
    def traits(self) -> np.ndarray:
        return self.records["traits"]


def get_record_dtype(spec: ChipSpec) -> np.dtype:
    """Return the dtype of `RenderedRoofs.records`, whose fields are those of `RenderedChip`."""
    return np.dtype(
        [
            ("pixels", np.uint8, (spec.size, spec.size, 4)),
            ("sides", np.float32, 2),
            ("shape", np.int64),
            ("label_maps", np.uint8, (2, LABEL_MAP_SIZE, LABEL_MAP_SIZE)),
            ("traits", np.float32, len(TRAITS)),
        ]
    )


def render_roofs(count: int, spec: ChipSpec, seed: int) -> RenderedRoofs:
    """Return `count` random roofs as chips of `spec`."""
    rng, weights = np.random.default_rng(seed), np.array(list(_FREQUENCIES.values()))
    shapes = rng.choice(len(weights), count, p=weights / weights.sum())
    jobs = (
        (RENDERED_SHAPES[shape], roof_seed, spec)
        for shape, roof_seed in zip(shapes, rng.integers(2**62, size=count).tolist(), strict=True)
    )
    records = np.empty(count, get_record_dtype(spec))
    mapper = starmap_in_processes if count > _MULTIPROCESSING_THRESHOLD else starmap
    with progress.track_progress("Rendering roofs", count) as update:
        for row, roof in enumerate(mapper(render_chip, jobs)):
            shape_index = RENDERED_SHAPES.index(roof.shape)
            records[row] = roof.pixels, roof.sides, shape_index, roof.label_maps, roof.traits
            update(row + 1, "")
    return RenderedRoofs(records)
