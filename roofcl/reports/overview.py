"""Summarise a workspace's results for its current chips, and list those that are stale.

For speed, this compares file sizes and modification times, and imports NumPy only if they differ.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from roofcl.data.inputs import ImageryId, Inputs, compute_vector_signature
from roofcl.errors import RoofclError, translate_errors
from roofcl.results import FinetuneResult, PretrainResult, TileResult
from roofcl.workspace import files, summaries
from roofcl.workspace.audit_metrics import load_audit_metrics
from roofcl.workspace.state import Task
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace


class Overview:
    """The results in a workspace that has chips. Scores measured on another scene are omitted."""

    def __init__(self, workspace: Workspace, task: str | None) -> None:
        self.workspace, self.state = workspace, workspace.state
        self.task = self.state.resolve_task_name(task)
        self._chips_summary = files.read_json(workspace.get_chips_directory() / SUMMARY_FILE)
        self.inputs = Inputs.from_json(self._chips_summary["inputs"], workspace)
        self.imagery = ImageryId.from_chips_summary(self._chips_summary)

    def load_tile_result(self) -> TileResult:
        return summaries.load_summary(self.workspace.get_chips_directory(), TileResult)

    def load_pretrain_result(self) -> PretrainResult | None:
        if not self.state.encoder:
            return None
        result = summaries.load_summary(self.workspace.root / self.state.encoder, PretrainResult)
        return (
            result
            if self.is_from_current_chips(self.state.encoder)
            else replace(result, probe=None)
        )

    def load_finetune_result(self) -> FinetuneResult | None:
        if not (task := self.state.tasks.get(self.task)):
            return None
        result = summaries.load_summary(self.workspace.root / task.model, FinetuneResult)
        result = replace(
            result,
            audit=load_audit_metrics(self.workspace, self.task, self._chips_summary["content"]),
        )
        return result if self._is_from_current_scene(task) else replace(result, evaluation=None)

    def list_outputs(self) -> list[Path]:
        paths = (self.workspace.resolve_path(output.place) for output in self.state.outputs)
        return [path for path in paths if path.exists()]

    def read_summary(self, directory: str) -> dict[str, Any]:
        return files.read_json(self.workspace.root / directory / SUMMARY_FILE)

    def is_from_current_chips(self, directory: str) -> bool:
        """Return True if the result in `directory` was computed from the current chips.

        A format 1 comparison does not record its chips, and counts as current.
        """
        content, first_extraction = (
            self._chips_summary["content"],
            self._chips_summary.get("first_cut", []),
        )
        used_chips = self.read_summary(directory).get("settings", {}).get("chips", content)
        return used_chips == content or used_chips in first_extraction

    def describe_stale_chips(self) -> Iterator[str]:
        chips, footprints = self._chips_summary, self.inputs.footprints
        members = map(self.workspace.resolve_path, chips.get("imagery_members", []))
        if not self.inputs.is_available():
            return
        with suppress(RoofclError), translate_errors():
            if chips.get("imagery_stamp") not in (
                None,
                self.inputs.compute_imagery_signature(members),
            ):
                yield f"The chips: {self.imagery.name} has changed since tiling."
        stored_signatures = chips.get("footprints_stamp"), chips.get("area_stamp")
        if (
            stored_signatures
            != (compute_vector_signature(footprints), self.inputs.compute_area_signature())
            and self._has_changed_geometries()
        ):
            yield f"The chips: the buildings of {footprints.name} have changed since tiling."

    def describe_stale_models(self) -> Iterator[str]:
        for name, task in self.state.tasks.items():
            if not self._is_from_current_scene(task):
                other = task.imagery["name"] if task.imagery else "other chips"
                yield f"The model for {name} was trained and scored on another scene ({other})."
            elif not self.is_from_current_chips(task.model):
                yield f"The model for {name}: the chips have changed since training."
            elif task.has_new_checks:
                yield f"The model for {name}: there are checks that it was not trained on."
            elif modified_path := self._find_modified_label_file(task):
                yield f"The model for {name}: {modified_path.name} was modified after training."
        for output in self.state.outputs:
            path = self.workspace.resolve_path(output.place)
            if path.exists() and output.stamp not in (None, "", compute_vector_signature(path)):
                yield f"{path.name} was modified after roofcl read its checks."

    def describe_stale_outputs(self) -> Iterator[str]:
        for output in self.state.outputs:
            path = self.workspace.resolve_path(output.place)
            for name, origin in output.models.items() if path.exists() else ():
                if name in self.state.tasks and origin != Path(self.state.tasks[name].model).name:
                    yield f"{path.name}: its results for {name} are not from the latest model."

    def _find_modified_label_file(self, task: Task) -> Path | None:
        """Return the label file of `task` if it has changed since training."""
        path, file_signature = self.inputs.footprints, task.footprints_stamp
        if task.label_file:
            path, file_signature = (
                self.workspace.resolve_path(task.label_file.place),
                task.label_file.stamp,
            )
        has_labels = task.labelling.get("labels") and not self.workspace.find_output(path)
        is_modified = path.exists() and file_signature not in (None, compute_vector_signature(path))
        return path if has_labels and is_modified else None

    def _is_from_current_scene(self, task: Task) -> bool:
        same_imagery = task.imagery and self.imagery.is_same(ImageryId(**task.imagery))
        same_footprints = self.workspace.is_same_path(task.footprints, self.inputs.footprints)
        return self.is_from_current_chips(task.model) or bool(same_imagery and same_footprints)

    def _has_changed_geometries(self) -> bool:
        """Return True if geometries changed, not only attributes. Without GDAL, assume they did."""
        with suppress(ImportError, RoofclError), translate_errors():
            from roofcl.scene.scene import Scene

            return Scene(self.inputs).buildings.geometry_digest != self._chips_summary["geometry"]
        return True
