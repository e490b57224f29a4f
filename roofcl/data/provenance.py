"""Hashes that identify a model's scene and labels without revealing building positions."""

import numpy as np

from footprints.labels import make_class_key

Provenance = list[tuple[int, str]]  # (hash, label) for a sample of the labelled buildings
_MAX_SAMPLE_SIZE = 200
_HASH_MULTIPLIERS = np.random.PCG64(0).random_raw(6) | np.uint64(1)


def compute_provenance(signatures: np.ndarray, labels: np.ndarray) -> Provenance:
    rows = np.flatnonzero(labels != "")
    rows = rows[:: len(rows) // _MAX_SAMPLE_SIZE + 1]
    return list(
        zip(
            _hash_signatures(signatures[rows]).tolist(),
            map(make_class_key, labels[rows]),
            strict=True,
        )
    )


def has_same_labels(provenance: Provenance, signatures: np.ndarray, labels: np.ndarray) -> bool:
    """Return True if most buildings in both `provenance` and `signatures` have the same label.

    Return False if they have no labelled building in common.
    """
    training_labels, hashes = dict(provenance), _hash_signatures(signatures)
    rows = np.flatnonzero(np.isin(hashes, list(training_labels)) & (labels != ""))
    return 2 * sum(
        training_labels[hashes[row]] == make_class_key(labels[row]) for row in rows
    ) > len(rows)


def sample_hashes(signatures: np.ndarray) -> list[int]:
    """Return the hashes of evenly spaced buildings among `signatures`."""
    return _hash_signatures(signatures[:: len(signatures) // _MAX_SAMPLE_SIZE + 1]).tolist()


def is_same_scene(hashes: list[int], building_count: int, signatures: np.ndarray) -> bool:
    """Return True if most `signatures` are among the `building_count` that `hashes` sample."""
    if not hashes:
        return False
    return bool(
        2 * np.isin(hashes, _hash_signatures(signatures)).mean() * building_count >= len(signatures)
    )


def _hash_signatures(signatures: np.ndarray) -> np.ndarray:
    """Hash position and size, rounded to 0.5 m. The hashes are too short to reveal a position."""
    cells = np.rint(2 * np.nan_to_num(signatures)).astype(np.int64).view(np.uint64)
    return ((cells * _HASH_MULTIPLIERS).sum(axis=1) >> np.uint64(24)).astype(np.int64)
