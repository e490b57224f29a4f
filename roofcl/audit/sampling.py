"""Plan an audit: stratify the roofs, and fix their sampling order."""

import numpy as np

from roofcl.data.audits import Audit, compute_sampling_order, get_next_audit_path
from roofcl.data.chips import Chips
from roofcl.errors import RoofclError


def plan_audit(
    chips: Chips, task: str, predicted: np.ndarray, annotated_classes: np.ndarray
) -> Audit:
    """Return a new audit of the unannotated chips, stratified by `predicted` class.

    `annotated_classes` has each chip's class from a label or a check, or "". Annotated chips are
    not sampled: the model may have memorised them, and the map does not use their predictions.
    """
    rows = np.flatnonzero(annotated_classes == "")
    if not len(rows):
        raise RoofclError("Every roof has a label or a check, so no prediction is left to audit.")
    strata = np.unique(predicted[rows], return_inverse=True)[1]
    order = compute_sampling_order(strata, np.random.default_rng())
    # A subsample of chips includes all annotated buildings, and represents the remaining ones.
    unannotated_count = chips.summary["result"]["buildings"] - (len(chips) - len(rows))
    sizes = np.bincount(strata) * (unannotated_count / len(rows) if chips.sample else 1)
    areas = chips.building_keys.signatures[:, 5] ** 2
    annotated_totals = {
        name: [
            float((annotated_classes == name).sum()),
            float(areas[annotated_classes == name].sum()),
        ]
        for name in sorted(set(annotated_classes) - {""})
    }
    path = get_next_audit_path(chips.workspace, task)
    return Audit(
        path,
        chips.building_keys[rows[order]],
        strata[order],
        np.empty(0),
        sizes.tolist(),
        annotated_totals,
    )
