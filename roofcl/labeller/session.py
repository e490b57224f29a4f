"""The operations behind the page's API. Requests arrive on several threads and are serialised."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from footprints.colours import assign_colours
from footprints.labels import UNCLEAR, is_unclear, make_class_key, normalize_value
from roofcl.labeller import thumbnails
from roofcl.labeller.annotations import Change
from roofcl.labeller.job import Job
from roofcl.labeller.output_sync import OutputSynchroniser
from roofcl.labeller.pages import View
from roofcl.labeller.training import TrainingProcess
from roofcl.options import FinetuneOptions
from roofcl.results import LabelResult
from roofcl.shapes import SHAPE_COLOURS, SHAPES
from roofcl.workspace.workspace import Workspace

_EMBEDDING_TIMEOUT = 5.0  # seconds that the first page waits for a model's first suggestions


class Session:
    def __init__(self, workspace: Workspace, options: FinetuneOptions, has_gdal: bool) -> None:
        self._workspace, self._options, self._has_gdal = workspace, options, has_gdal
        self._lock, self._change_count = threading.RLock(), 0
        self._job, self._thread_pools = Job(workspace, options, None), ThreadpoolController()
        self.training = TrainingProcess()
        self._outputs = OutputSynchroniser(
            self._job.chips, options.task, has_gdal, lambda: self.training.is_running
        )

    def get_state(self) -> dict[str, Any]:
        with self._lock_job() as job:
            annotations, audit_state = job.annotations, job.audit_state
            counts = Counter(annotations.annotated_classes[annotations.checked])
            colours = assign_colours(annotations.classes, self._outputs.colours, SHAPE_COLOURS)
            return {
                "task": annotations.task,
                "footprints": job.chips.inputs.footprints.name,
                "roofs": len(job.chips),
                "checked": int(annotations.checked.sum()),
                "unclear": counts[""],
                "labelled": int(
                    ((annotations.annotated_classes != "") & ~annotations.checked).sum()
                ),
                "classes": [
                    {
                        "name": name,
                        "colour": colours[make_class_key(name)],
                        "checks": counts[name],
                        "examples": int((annotations.targets == class_index).sum()),
                    }
                    for class_index, name in enumerate(annotations.classes)
                ],
                "shapes": list(SHAPES),
                "hasModel": job.has_model,
                "embedding": {"done": job.embeddings.embedded_count, "error": job.embeddings.error},
                "training": asdict(self.training.progress),
                "outputError": self._outputs.error,
                "audit": {
                    "answered": audit_state.annotated_count,
                    "waiting": len(audit_state.pending_rows),
                    "canGrow": audit_state.can_extend,
                    "figures": audit_state.result and asdict(audit_state.result),
                },
            }

    def get_page(self, view: View, count: int, skipped_ids: list[str]) -> list[dict[str, Any]]:
        """Return up to `count` roofs for `view`, excluding `skipped_ids`."""
        with self._lock_job() as job:
            if job.has_model and not job.embeddings.current.model:
                job.embeddings.ready_event.wait(_EMBEDDING_TIMEOUT)
            rows = self._select_rows(job, view, count, job.resolve_roof_ids(skipped_ids))
            page_thumbnails = (
                thumbnails.render_thumbnails(job.chips.take(rows)) if len(rows) else []
            )
            return [
                self._serialise_roof(job, row) | {"picture": asdict(thumbnail)}
                for row, thumbnail in zip(rows.tolist(), page_thumbnails, strict=True)
            ]

    def get_checks(self, ids: list[str]) -> dict[str, str]:
        with self._lock_job() as job:
            return {
                id: _get_displayed_check(job, row)
                for id, row in zip(ids, job.resolve_roof_ids(ids), strict=True)
            }

    def read_thumbnails(self, ids: list[str], large: bool) -> dict[str, thumbnails.Thumbnail]:
        """Return thumbnails from the imagery by roof id; none if the imagery is unavailable."""
        with self._lock_job() as job:
            rows = job.resolve_roof_ids(ids)
        if not (self._has_gdal and job.chips.inputs.is_available()):
            return {}
        from roofcl.labeller.imagery_thumbnails import get_thumbnail_reader

        spec = thumbnails.DETAIL_SPEC if large else thumbnails.GRID_SPEC
        thumbnail_by_row = get_thumbnail_reader(job.chips).read_thumbnails(rows, spec)
        return {job.get_roof_id(row): thumbnail for row, thumbnail in thumbnail_by_row.items()}

    def save_annotations(self, changes: list[tuple[str, str, str | None]]) -> list[dict[str, Any]]:
        """Save `changes`, each (roof id, check, expected check or None); return their inverses."""
        with self._lock_job() as job:
            rows = job.resolve_roof_ids([id for id, _, _ in changes]).tolist()
            inverse_changes = job.annotations.save_changes(
                [Change(row, *change[1:]) for row, change in zip(rows, changes, strict=True)]
            )
            self._change_count += len(inverse_changes)
            self._outputs.schedule_write()
            return [
                {
                    "id": job.get_roof_id(change.row),
                    "text": change.text,
                    "expected": change.expected,
                }
                for change in inverse_changes
            ]

    def add_classes(self, names: list[str]) -> list[str]:
        """Add the classes `names`, and return them as spelt in the class list."""
        with self._lock_job() as job:
            for name in names:
                job.annotations.add_class(name)
            return job.annotations.resolve_class_names(list(map(normalize_value, names))).tolist()

    def rename_class(self, old: str, new: str) -> str:
        """Rename class `old` to `new`, and return the name as spelt in the class list."""
        with self._lock_job() as job:
            job.annotations.rename_class(old, new)
            self._outputs.schedule_write()
            return job.annotations.resolve_class_names([old])[0]

    def extend_audit(self, count: int) -> None:
        with self._lock_job() as job, self._workspace.lock_state():
            job.annotations.refresh()
            job.audit_state.extend_sample(count)
            job.annotations.reload()

    def start_training(self) -> None:
        with self._lock_job():
            self.training.start(vars(self._options) | {"workdir": self._workspace.root})

    def close(self) -> LabelResult:
        with self._lock:
            self.training.stop()
            self._job.embeddings.stop()
            self._outputs.close()
            check_count = int(self._job.annotations.checked.sum())
            return LabelResult(self._options.task, check_count, self._change_count)

    @contextmanager
    def _lock_job(self) -> Iterator[Job]:
        """Acquire the lock and yield the job, refreshed with changes made by other programs."""
        # The matrices are small, so more BLAS threads would only add synchronisation overhead.
        with self._lock, self._thread_pools.limit(limits=1, user_api="blas"):
            self._outputs.read()
            if not self._job.is_current:
                self._job.embeddings.stop()
                self._job = Job(self._workspace, self._options, self._job)
            self._job.annotations.refresh()
            yield self._job

    @staticmethod
    def _select_rows(job: Job, view: View, count: int, skipped_rows: np.ndarray) -> np.ndarray:
        match view.view_type:
            case "review":
                return job.page_selector.select_for_review(skipped_rows, count)
            case "class":
                return job.page_selector.select_by_class(view.subject, skipped_rows, count)
            case "like":
                return job.page_selector.select_similar(
                    job.resolve_roof_ids([view.subject])[0], skipped_rows, count
                )
            case "doubted":
                return job.page_selector.select_likely_mislabelled(skipped_rows, count)
            case "checked":
                return job.page_selector.select_checked(skipped_rows, count)
            case "audit":
                return job.audit_state.pending_rows[:count]

    @staticmethod
    def _serialise_roof(job: Job, row: int) -> dict[str, Any]:
        """Serialise the roof at `row`. To avoid bias, audited roofs get no suggestion or label."""
        is_blind = bool(job.annotations.audited[row])
        return {
            "id": job.get_roof_id(row),
            "fid": str(job.chips.fids[row]),
            "sides": job.chips.sides[row].tolist(),
            "check": _get_displayed_check(job, row),
            "suggestion": "" if is_blind else job.page_selector.get_suggestion(row),
            "label": "" if is_blind else job.annotations.get_label(row),
        }


def _get_displayed_check(job: Job, row: int) -> str:
    """Return the check to display for `row`; "" if it predates being sampled for the audit."""
    text = job.annotations.checks.texts[row]
    if not text or row in job.audit_state.pending_rows:
        return ""
    return job.annotations.annotated_classes[row] or (UNCLEAR if is_unclear(text) else text)
