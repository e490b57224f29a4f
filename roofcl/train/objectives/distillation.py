"""Distillation during pretraining: each view also predicts DINOv2's embedding of the full chip.

Two views of a chip only train invariances. DINOv2 encodes properties that the synthetic-pretrained
weights lack, such as materials and clutter, and distillation transfers them for this scene's roofs.
"""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from sklearn.decomposition import PCA
from torch import Tensor

from roofcl import progress
from roofcl.data.samplers import subsample_rows
from roofcl.models.dinov2 import Dinov2, concatenate_tokens
from tiles.batch import ChipSource

EMBEDDING_WIDTH = 128
LOSS_WEIGHT = 10.0  # relative to the contrastive loss
_PCA_SAMPLE_SIZE = 2048  # maximum chips that the PCA is fitted on


@dataclass(frozen=True)
class TeacherEmbeddings:
    """The principal components of DINOv2's features, for a subset of the chips."""

    indices: np.ndarray  # for each chip, its row of `values`
    values: np.ndarray  # the last row is zero, and is used for chips without an embedding

    @classmethod
    def from_chips(cls, dinov2: Dinov2, chips: ChipSource, count: int) -> "TeacherEmbeddings":
        rows = subsample_rows(np.arange(len(chips)), count)
        # Each chunk is strided over the scene, so the first is representative for the PCA.
        chunk_count = len(rows) // _PCA_SAMPLE_SIZE + 1
        rows = np.concatenate([rows[offset::chunk_count] for offset in range(chunk_count)])
        values = np.zeros((len(rows) + 1, EMBEDDING_WIDTH), np.float32)
        pca, completed_count = None, 0
        with progress.track_progress("Extracting DINOv2 features", len(rows)) as update:

            def report_progress(chunk_progress: int) -> None:
                update(completed_count + chunk_progress, "")

            for chunk in np.array_split(rows, chunk_count):
                features = concatenate_tokens(
                    dinov2.extract_features(chips, chunk, report_progress)
                )
                width = min(EMBEDDING_WIDTH, *features.shape)
                pca = pca or PCA(width, random_state=0).fit(features)
                values[completed_count : completed_count + len(chunk), :width] = pca.transform(
                    features
                )
                completed_count += len(chunk)
        indices = np.full(len(chips), -1)
        indices[rows] = np.arange(len(rows))
        return cls(indices, values)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.values[self.indices[rows]]


def distillation_loss(predictions: Tensor, embeddings: Tensor) -> Tensor:
    """Return the mean cosine distance from `predictions` (2n, d) to `embeddings` (n, d).

    Each chip has two views. Chips with an all-zero embedding are ignored.
    """
    embeddings = embeddings.repeat(2, 1)
    has_embedding = embeddings.ne(0).any(1)
    cosine_distances = 1 - F.cosine_similarity(predictions.float(), embeddings)
    return (cosine_distances * has_embedding).sum() / has_embedding.sum().clamp(min=1)
