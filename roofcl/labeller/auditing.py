"""Run an audit from the labelling page."""

import time
from functools import cached_property

import numpy as np

from roofcl.audit.sampling import plan_audit
from roofcl.audit.scoring import evaluate_audit, is_checked_after_sampling, refresh_audit_result
from roofcl.data.audits import Audit, find_audit
from roofcl.data.chips import Chips
from roofcl.data.matching import locate_buildings
from roofcl.errors import RoofclError
from roofcl.inference.classifier import predict_classes
from roofcl.labeller.annotations import Annotations
from roofcl.labeller.learning.embeddings import EmbeddingWorker
from roofcl.results import AuditResult
from roofcl.workspace.audit_metrics import save_audit_metrics


class AuditState:
    """The state of the audit for one revision of the annotations."""

    def __init__(self, chips: Chips, answers: Annotations, embeddings: EmbeddingWorker) -> None:
        self._chips, self._annotations, self._embeddings = chips, answers, embeddings
        self._audit = audit = find_audit(chips.workspace, answers.task, answers.buildings)
        self.pending_rows = np.empty(0, int)  # sampled rows that are not yet annotated
        self.annotated_count, self.can_extend = 0, True
        if audit:
            rows = locate_buildings(audit.sampled_buildings, answers.buildings)
            is_annotated = is_checked_after_sampling(audit, answers.checks[rows]) & (rows >= 0)
            # In sampling order the strata alternate, which would reveal the predictions.
            shuffled = np.random.default_rng(len(rows)).permutation(len(rows))
            self.pending_rows = rows[shuffled[(~is_annotated & (rows >= 0))[shuffled]]]
            self.annotated_count, self.can_extend = (
                int(is_annotated.sum()),
                len(rows) < len(audit.buildings),
            )

    @cached_property
    def result(self) -> AuditResult | None:
        """The audit's results. Once all chips are embedded, these need no forward pass."""
        chips, task, snapshot = self._chips, self._annotations.task, self._embeddings.current
        if not (self._audit and snapshot.model):
            return None
        if snapshot.probabilities is None or not self._embeddings.is_complete:
            return refresh_audit_result(chips.workspace, task)
        result = evaluate_audit(
            self._audit, chips, task, snapshot.model, snapshot.probabilities.__getitem__
        )
        save_audit_metrics(
            chips.workspace, task, snapshot.model.origin, result, chips.content_digest
        )
        return result

    def extend_sample(self, count: int) -> None:
        """Sample `count` more roofs, but only if all sampled roofs are annotated.

        Skipping the difficult ones would bias the accuracy upwards.
        """
        if not len(self.pending_rows) and self.can_extend:
            (self._audit or self._create_audit()).extend_sample(count, time.time()).save()

    def _create_audit(self) -> Audit:
        snapshot = self._embeddings.current
        if snapshot.model is None or snapshot.probabilities is None:
            raise RoofclError("An audit requires a model, and there is none yet. Train one first.")
        if not self._embeddings.is_complete:
            raise RoofclError(
                "The roof embeddings are still being computed. Try again when they are complete."
            )
        predicted = predict_classes(snapshot.model, snapshot.probabilities)
        return plan_audit(
            self._chips, self._annotations.task, predicted, self._annotations.annotated_classes
        )
