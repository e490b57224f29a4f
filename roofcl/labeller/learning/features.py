"""Feature preprocessing for the page's linear head and its sample selection."""

import cv2
import numpy as np

from tiles.batch import ChipBatch

_COMPONENT_COUNT = 128
_FEATURE_NORM = 3.0  # RMS norm of the features; sets the effective strength of the L2 penalty
_PCA_SAMPLE_SIZE = 4096
_THUMBNAIL_SIZE = 6


def standardise_features(features: np.ndarray) -> np.ndarray:
    """Project `features` onto their centred principal components, by decreasing variance."""
    sample = features[:: len(features) // _PCA_SAMPLE_SIZE + 1].astype(np.float32)
    centre = sample.mean(axis=0)
    variances, axes = np.linalg.eigh((sample - centre).T @ (sample - centre) / len(sample))
    axes = axes[:, ::-1][:, :_COMPONENT_COUNT] * (_FEATURE_NORM / np.sqrt(variances.sum() + 1e-9))
    return features.astype(np.float32) @ axes - centre @ axes


def compute_appearance_features(chips: ChipBatch) -> np.ndarray:
    """Return colour, shading and size features, which are fast and need no network."""
    size = _THUMBNAIL_SIZE, _THUMBNAIL_SIZE
    thumbnails = np.stack(
        [cv2.resize(chip, size, interpolation=cv2.INTER_AREA) for chip in chips.pixels]
    )
    log_pixels = np.log(thumbnails[..., :3] / 255 + 0.04)
    grey = log_pixels.mean(axis=3, keepdims=True)
    colour = (log_pixels - grey)[:, 1:-1, 1:-1].mean(axis=(1, 2))
    shading = grey.reshape(len(chips), -1) / _THUMBNAIL_SIZE
    return np.column_stack([4 * colour, shading, np.log(chips.sides.clip(0.5)) / 2])
