"""Evaluate a task's model against the annotations of its audit."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from footprints.labels import unify_spelling
from roofcl.audit.calibration import fit_temperature
from roofcl.audit.estimators import Sample
from roofcl.data.audits import Audit, ClassTotals, find_audit, has_audit
from roofcl.data.checks import Checks, CheckStore
from roofcl.data.chips import Chips
from roofcl.data.class_list import ClassList
from roofcl.data.matching import locate_buildings
from roofcl.inference.classifier import predict_classes
from roofcl.inference.loading import load_classifier
from roofcl.inference.predictions import classify_chips
from roofcl.models.model_file import ModelInfo, read_model_info
from roofcl.results import AuditResult
from roofcl.workspace.audit_metrics import save_audit_metrics
from roofcl.workspace.workspace import Workspace

MIN_AUDITED_COUNT = 20  # below this, no results are reported


def is_checked_after_sampling(audit: Audit, latest: Checks) -> np.ndarray:
    """Return whether each roof was checked after it was sampled, with its prediction hidden."""
    return (latest.texts != "") & (latest.times >= audit.drawn_at)


def refresh_audit_result(workspace: Workspace, task: str) -> AuditResult | None:
    """Recompute and save the audit's results for the current model and checks of `task`."""
    if not (has_audit(workspace, task) and task in workspace.state.tasks):
        return None
    chips, path = Chips(workspace), workspace.get_model_path(task)
    info, audit = read_model_info(path), find_audit(workspace, task, chips.building_keys)
    result = None
    if audit and info.spec == chips.spec:
        result = evaluate_audit(
            audit, chips, task, info, lambda rows: _predict_probabilities(path, info, chips, rows)
        )
    save_audit_metrics(workspace, task, info.origin, result, chips.content_digest)
    return result


def evaluate_audit(
    audit: Audit,
    chips: Chips,
    task: str,
    info: ModelInfo,
    predict_probabilities: Callable[[np.ndarray], np.ndarray],
) -> AuditResult | None:
    """Return the audit's results, or None if there are too few annotations.

    `predict_probabilities` maps chip rows to class probabilities.
    """
    latest = CheckStore(chips.workspace).get_latest(task, audit.sampled_buildings)
    rows = locate_buildings(audit.sampled_buildings, chips.building_keys)
    indices = np.flatnonzero(is_checked_after_sampling(audit, latest) & (rows >= 0))
    if len(indices) < min(MIN_AUDITED_COUNT, len(audit.buildings)):
        return None
    class_list = ClassList.load(chips.workspace, task)
    vocabulary = class_list.build_vocabulary(info.labelling)

    def resolve_class_names(texts: Iterable[str]) -> np.ndarray:
        names = vocabulary.translate(np.array(list(texts), object))
        return unify_spelling(names, [*info.classes, *class_list.names])

    probabilities, classes = predict_probabilities(rows[indices]), resolve_class_names(info.classes)
    class_indices = predict_classes(info, probabilities)
    sample = Sample(
        np.array(audit.sizes),
        audit.strata[indices],
        classes[class_indices],
        resolve_class_names(latest.texts[indices]),
        audit.sampled_buildings.signatures[indices, 5] ** 2,
    )
    if not (sample.covers_all_strata and (accuracy := sample.accuracy())):
        return None
    annotated_totals: ClassTotals = {}
    for name, totals in zip(resolve_class_names(audit.known), audit.known.values(), strict=True):
        annotated_totals[name] = np.add(annotated_totals.get(name, 0), totals).tolist()
    annotated_totals.pop("", None)
    is_clear, is_correct = sample.reference != "", sample.reference == sample.predicted
    return AuditResult(
        audited=len(indices),
        unclear=int((~is_clear).sum()),
        population=round(sum(audit.sizes)),
        accuracy=accuracy,
        classes=sample.estimate_per_class(
            sorted({*sample.predicted, *sample.reference, *annotated_totals} - {""}),
            annotated_totals,
        ),
        more_to_halve=sample.more_to_halve(),
        temperature=fit_temperature(
            probabilities[is_clear],
            class_indices[is_clear],
            is_correct[is_clear],
            sample.weights[is_clear],
        ),
    )


def _predict_probabilities(
    path: Path, info: ModelInfo, chips: Chips, rows: np.ndarray
) -> np.ndarray:
    classifier = load_classifier(path.resolve(), info.origin, "cpu", False)
    return classify_chips(classifier, chips.take(rows))[0]["probabilities"]
