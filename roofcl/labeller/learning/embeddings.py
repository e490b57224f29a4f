"""Chip embeddings, computed once in a background thread and cached in the workspace."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from roofcl import progress, versions
from roofcl.data.chips import Chips
from roofcl.errors import RoofclError, translate_errors
from roofcl.inference.classifier import Forward, compute_probabilities
from roofcl.labeller.learning.encoders import Encoder
from roofcl.labeller.learning.features import compute_appearance_features, standardise_features
from roofcl.models.model_file import ModelInfo
from roofcl.workspace import files
from tiles.atomic import atomic_write

_BATCH_SIZE = 256  # chips; the first batch is enough to open the page
_BLOCK_SIZE = 4096  # chips per file
_FIRST_BLOCK_ENDS = _BATCH_SIZE, 4 * _BATCH_SIZE  # end offsets of the first blocks
_APPEARANCE_SAMPLE_SIZE = 500

Block = dict[str, np.ndarray]  # chip rows, features and, with a model, its probabilities


@dataclass(frozen=True)
class EmbeddingSnapshot:
    """The embeddings computed so far."""

    rows: np.ndarray
    features: np.ndarray
    model: ModelInfo | None = None
    probabilities: np.ndarray | None = None  # predicted by `model`


class EmbeddingWorker:
    """Computes embeddings in a background thread.

    `current` is usable immediately. It holds appearance features or a previous model's embeddings,
    until those of `encoder` replace them.
    """

    def __init__(
        self,
        chips: Chips,
        task: str,
        encoder: Encoder,
        answered: np.ndarray,
        previous: EmbeddingSnapshot | None,
    ) -> None:
        """Start embedding: some chips to display, then the `answered` ones, then the rest."""
        self._chips, self._encoder = chips, encoder
        self._cache_directory = chips.workspace.get_labelling_directory(task) / "embeddings"
        shuffled = np.random.default_rng(0).permutation(len(chips))
        priorities = np.where(answered[shuffled], 1, 2)
        priorities[np.flatnonzero(priorities == 2)[: _BATCH_SIZE // 2]] = 0
        self._order = shuffled[np.argsort(priorities, kind="stable")]
        self._min_snapshot_size = len(previous.rows) if previous else 0
        self.current = previous or self._embed_by_appearance(
            np.sort(shuffled[:_APPEARANCE_SAMPLE_SIZE])
        )
        self.embedded_count, self.error = 0, ""
        self.ready_event, self._stop_event = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="embedding", daemon=True)
        self._thread.start()

    @property
    def is_complete(self) -> bool:
        return self.embedded_count == len(self._chips)

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def _embed_by_appearance(self, rows: np.ndarray) -> EmbeddingSnapshot:
        return EmbeddingSnapshot(
            rows, standardise_features(compute_appearance_features(self._chips.take(rows)))
        )

    def _run(self) -> None:
        try:
            with translate_errors():
                self._embed(*self._encoder.load())
        except RoofclError as error:
            self.error = str(error)
            progress.log_message(
                f"{error} Meanwhile, the page compares roofs by basic image features only."
            )
        finally:
            self.ready_event.set()

    def _embed(self, origin: str, load: Callable[[], Forward]) -> None:
        directory = self._cache_directory / files.compute_digest(
            self._chips.content_digest, origin, versions.PREDICTIONS
        )
        for other in self._cache_directory.glob("*"):
            if other != directory:
                shutil.rmtree(other, ignore_errors=True)
        pending_rows = self._order
        if blocks := list(_load_blocks(directory)):
            self._publish_snapshot(blocks)
            pending_rows = pending_rows[
                ~np.isin(pending_rows, np.concatenate([block["rows"] for block in blocks]))
            ]
        if not len(pending_rows):
            return
        forward = load()
        ends = [*_FIRST_BLOCK_ENDS, *range(_BLOCK_SIZE, len(pending_rows), _BLOCK_SIZE)]
        for rows in np.split(pending_rows, [end for end in ends if end < len(pending_rows)]):
            parts = []
            for part in np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE)):
                if self._stop_event.is_set():
                    return
                parts.append(self._encode(forward, part))
            blocks.append(_concatenate_blocks(parts))
            with atomic_write(
                directory / f"{files.compute_digest(rows.tolist())}.npz"
            ) as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **blocks[-1])
            self._publish_snapshot(blocks)

    def _encode(self, forward: Forward, rows: np.ndarray) -> Block:
        logits, features = forward(self._chips.take(rows))[:2]
        block = {"rows": rows, "features": features.astype(np.float16)}
        if model := self._encoder.model:
            block["probabilities"] = compute_probabilities(model, logits).astype(np.float32)
        return block

    def _publish_snapshot(self, blocks: list[Block]) -> None:
        merged = _concatenate_blocks(blocks)
        # Two servers may have embedded the same rows.
        rows, unique_indices = np.unique(merged["rows"], return_index=True)
        if len(rows) >= self._min_snapshot_size:
            model_probabilities = (
                merged["probabilities"][unique_indices] if self._encoder.model else None
            )
            features = standardise_features(merged["features"][unique_indices])
            self.current = EmbeddingSnapshot(
                rows, features, self._encoder.model, model_probabilities
            )
        self.embedded_count = len(rows)
        self.ready_event.set()


def _load_blocks(directory: Path) -> Iterator[Block]:
    """Yield the blocks in `directory`. Corrupt files are skipped; their chips are re-embedded."""
    for path in sorted(directory.glob("[!.]*.npz")):
        with suppress(OSError, ValueError, EOFError, BadZipFile), path.open("rb") as file:
            yield dict(np.load(file))


def _concatenate_blocks(blocks: list[Block]) -> Block:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
