"""Hold out spatial blocks for validation. Neighbours are similar, so a random split is biased."""

import numpy as np

MIN_LABELS_FOR_VALIDATION = 25  # in total; with fewer labels, all are used for training
_VALIDATION_FRACTION = 0.2
_MAX_BLOCK_COUNT = 40
_TRIAL_COUNT = 300


def compute_validation_mask(
    positions: np.ndarray, targets: np.ndarray, seed: int = 0
) -> np.ndarray:
    """Return a mask of the chips that lie in a validation block.

    The blocks contain about 20% of each class's labels in `targets`, and never more than 50%.
    """
    is_labelled = targets >= 0
    if is_labelled.sum() < MIN_LABELS_FOR_VALIDATION:
        return np.zeros(len(targets), bool)
    blocks = np.zeros(len(targets), int)
    block_count = int(min(_MAX_BLOCK_COUNT, is_labelled.sum() // 2))
    _partition_rows(positions, is_labelled, np.arange(len(targets)), blocks, block_count)
    class_fractions = np.zeros((block_count, targets.max() + 1))
    np.add.at(class_fractions, (blocks[is_labelled], targets[is_labelled]), 1)
    class_fractions = class_fractions[:, class_fractions.any(axis=0)]
    class_fractions /= class_fractions.sum(axis=0)

    def sample_blocks(rng: np.random.Generator) -> list[int]:
        selected: list[int] = []
        for block in rng.permutation(block_count).tolist():
            if (
                len(selected) < _VALIDATION_FRACTION * block_count
                and class_fractions[[*selected, block]].sum(axis=0).max() <= 0.5
            ):
                selected.append(block)
        return selected

    rng = np.random.default_rng(seed)
    candidates = (sample_blocks(rng) for _ in range(_TRIAL_COUNT))
    return np.isin(
        blocks,
        min(
            candidates,
            key=lambda selected: (
                (class_fractions[selected].sum(axis=0) - _VALIDATION_FRACTION) ** 2
            ).sum(),
        ),
    )


def _partition_rows(
    positions: np.ndarray,
    is_labelled: np.ndarray,
    rows: np.ndarray,
    blocks: np.ndarray,
    block_count: int,
) -> None:
    """Partition `rows` into `block_count` blocks with equal label counts, writing to `blocks`.

    Each recursion bisects the longest axis of the labelled `positions`.
    """
    if block_count == 1 or is_labelled[rows].sum() < 2:
        return
    coordinates = positions[rows, np.ptp(positions[rows[is_labelled[rows]]], axis=0).argmax()]
    lower_count = block_count // 2
    is_upper = coordinates > np.quantile(coordinates[is_labelled[rows]], lower_count / block_count)
    blocks[rows[is_upper]] += lower_count
    _partition_rows(positions, is_labelled, rows[~is_upper], blocks, lower_count)
    _partition_rows(positions, is_labelled, rows[is_upper], blocks, block_count - lower_count)
