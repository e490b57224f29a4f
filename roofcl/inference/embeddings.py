"""A network's logits and embeddings of many chips."""

import numpy as np

from roofcl.inference.classifier import Classifier, forward_rows
from roofcl.inference.torch_backend import build_torch_forward
from roofcl.models.network import Network
from tiles.batch import ChipSource


def compute_logits(
    network: Network, chips: ChipSource, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return logits and features as `predict` does, with extra views of uncertain roofs."""
    return forward_rows(
        Classifier(network.info, build_torch_forward(network)).compute_outputs, chips, rows
    )


def compute_unit_embeddings(network: Network, chips: ChipSource, rows: np.ndarray) -> np.ndarray:
    """Return the encoder's features, centred and L2-normalised, for clustering and probes."""
    features = forward_rows(build_torch_forward(network), chips, rows)[1][
        :, : network.encoder.width
    ]
    features = features - features.mean(axis=0)
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)
