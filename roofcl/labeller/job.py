"""The labelling state of one task, for the workspace's current chips and model."""

from typing import Any

import numpy as np

from roofcl.data.chips import Chips
from roofcl.data.tasks import get_existing_classes
from roofcl.errors import RoofclError
from roofcl.labeller.annotations import Annotations
from roofcl.labeller.auditing import AuditState
from roofcl.labeller.learning.embeddings import EmbeddingWorker
from roofcl.labeller.learning.encoders import choose_encoder
from roofcl.labeller.pages import PageSelector
from roofcl.options import FinetuneOptions
from roofcl.shapes import get_zero_shot_classes
from roofcl.workspace.workspace import Workspace


class Job:
    def __init__(
        self, workspace: Workspace, options: FinetuneOptions, previous: "Job | None"
    ) -> None:
        self._task, self._state_key = options.task, _get_state_key(workspace, options.task)
        self.chips = chips = Chips(workspace)
        encoder = choose_encoder(chips, options)
        classes = (
            encoder.model.classes if encoder.model else get_existing_classes(workspace, self._task)
        )
        shapes = get_zero_shot_classes(options.shapes) if options.shapes else []
        self.annotations = Annotations(chips, options, [*shapes, *sorted(classes)])
        self.has_model = encoder.model is not None

        same_chips = previous and previous.chips.content_digest == chips.content_digest
        previous_snapshot = previous.embeddings.current if previous and same_chips else None
        self.embeddings: EmbeddingWorker = EmbeddingWorker(
            chips, self._task, encoder, self.annotations.annotated_classes != "", previous_snapshot
        )
        self._page_selector: PageSelector | None = None
        self._audit_state: AuditState | None = None
        self._audit_revision = 0

    @property
    def is_current(self) -> bool:
        return self._state_key == _get_state_key(self.chips.workspace, self._task)

    @property
    def page_selector(self) -> PageSelector:
        pages, snapshot = self._page_selector, self.embeddings.current
        if not (
            pages and pages.revision == self.annotations.revision and pages.snapshot is snapshot
        ):
            self._page_selector = pages = PageSelector(self.annotations, snapshot)
        return pages

    @property
    def audit_state(self) -> AuditState:
        if not (self._audit_state and self._audit_revision == self.annotations.revision):
            self._audit_state = AuditState(self.chips, self.annotations, self.embeddings)
            self._audit_revision = self.annotations.revision
        return self._audit_state

    def get_roof_id(self, row: int) -> str:
        """Return the roof id of chip `row`.

        It stays valid when the same footprints are tiled again, and is invalid for other
        footprints.
        """
        return f"{self.chips.geometry_digest}:{self.chips.fids[row]}"

    def resolve_roof_ids(self, ids: list[Any]) -> np.ndarray:
        parts = [str(id).partition(":") for id in ids]
        try:
            fids = np.array([int(fid) for _, _, fid in parts], np.int64)
        except (ValueError, OverflowError):
            raise RoofclError('Invalid roof id: expected "<geometry digest>:<fid>".') from None
        rows = np.searchsorted(self.chips.fids, fids).clip(max=len(self.chips) - 1)
        if (self.chips.fids[rows] != fids).any() or any(
            part[0] != self.chips.geometry_digest for part in parts
        ):
            raise RoofclError("The buildings in the workspace have changed. Reload this page.")
        return rows


def _get_state_key(workspace: Workspace, task: str) -> object:
    state = workspace.state
    return state.chips, state.tasks[task].model if task in state.tasks else None
