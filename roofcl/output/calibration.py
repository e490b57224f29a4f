"""Calibrate the output's confidences with the temperature fitted to the audit."""

from dataclasses import replace

import numpy as np

from footprints.columns import TaskColumns
from roofcl.audit.calibration import apply_temperature
from roofcl.audit.scoring import refresh_audit_result
from roofcl.data.chips import Chips
from roofcl.data.inputs import ImageryId
from roofcl.models.model_file import ModelInfo
from roofcl.output.columns import Results
from roofcl.workspace.workspace import Workspace


def calibrate_results(
    results: Results, workspace: Workspace, info: ModelInfo, imagery: ImageryId
) -> Results:
    """Return `results` with calibrated probabilities and confidences.

    An audit is valid only for the task's current model and the imagery that was audited. For any
    other `info` or `imagery`, `results` is returned unchanged.
    """
    task_state = workspace.state.tasks.get(results.task)
    if not (task_state and task_state.model.endswith(info.origin)):
        return results
    audit_result = refresh_audit_result(workspace, results.task)
    if not (audit_result and imagery.is_same(Chips(workspace).imagery)):
        return results
    names, columns = TaskColumns(results.task), results.predicted
    probability_columns = names.get_probability_columns(results.classes)
    uncalibrated = np.column_stack([columns[name] for name in probability_columns])
    probabilities = apply_temperature(uncalibrated, audit_result.temperature).round(6)
    class_indices = (columns[names.predicted][:, None] == np.array(results.classes, object)).argmax(
        axis=1
    )
    confidence = {names.confidence: probabilities[np.arange(len(probabilities)), class_indices]}
    return replace(
        results,
        predicted=columns
        | dict(zip(probability_columns, probabilities.T, strict=True))
        | confidence,
    )
