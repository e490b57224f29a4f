"""The prediction pipeline: select the output file, classify the scene, and write the results."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from footprints.columns import MEASUREMENTS, SHIFTS, TaskColumns
from footprints.metadata import OutputMetadata
from roofcl import progress
from roofcl.data.chips import Chips
from roofcl.data.inputs import ImageryId, compute_vector_signature
from roofcl.data.labels import build_vocabulary
from roofcl.data.tasks import get_existing_classes, has_shape, require_same_task
from roofcl.errors import RoofclError
from roofcl.inference.predictions import Predictions
from roofcl.models.model_file import ModelInfo
from roofcl.options import DEFAULT_OUTPUT, PLANES_REQUIREMENT, PredictOptions
from roofcl.output.calibration import calibrate_results
from roofcl.output.columns import CheckColumn, Results, build_check_columns, build_results
from roofcl.output.labels import resolve_output_labels
from roofcl.output.merge import OutputDiff, inspect_destination, require_not_input, require_writable
from roofcl.output.planes import has_planes, require_planes_name_available
from roofcl.output.write import GeoPackageWriter
from roofcl.results import PredictResult
from roofcl.scene.alignment import count_shifts
from roofcl.scene.edits import warn_edited_labels, warn_edited_results
from roofcl.scene.imagery import list_local_files
from roofcl.scene.predictor import Predictor
from roofcl.scene.result_layers import ResultLayer, to_result_layer
from roofcl.scene.scene import Scene
from roofcl.scene.sync import sync_checks
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace
from tiles import status


def choose_output(workspace: Workspace, requested: Path | None, footprints: Path | None) -> Path:
    """Return `requested` if it is set, else the latest output for `footprints`, else the default.

    The default path takes precedence over the latest output if the workspace already uses it.
    """
    if not (requested or workspace.find_output(DEFAULT_OUTPUT)) and footprints:
        for output in reversed(workspace.state.outputs):
            if workspace.is_same_path(output.footprints, footprints) or not output.footprints:
                return workspace.resolve_path(output.place)
    files.normalize_path(requested or DEFAULT_OUTPUT)
    return requested or DEFAULT_OUTPUT


@contextmanager
def create_scratch_directory(output: Path) -> Iterator[Path]:
    """Lock `output` and yield an adjacent scratch directory, kept only if work can be resumed."""
    output = output.resolve()
    directory = output.with_name(f".{output.name}.roofcl")
    directory.mkdir(parents=True, exist_ok=True)
    with files.lock_exclusively(directory / "lock", output.name):
        finished = False
        try:
            yield directory
            finished = True
        finally:
            if finished or not any(directory.glob("*/*.npz")):
                shutil.rmtree(directory, ignore_errors=True)


class PredictionWriter:
    def __init__(
        self, workspace: Workspace, scene: Scene, path: Path, task: str, options: PredictOptions
    ) -> None:
        self.workspace, self.scene, self.options = workspace, scene, options
        self.path, self.task = path, task

    def inspect_output(self, imagery: ImageryId) -> OutputDiff | None:
        """Validate the output path, and return its diff, or None for a new file."""
        scene, path = self.scene, self.path
        diff = inspect_destination(
            path, self.options.overwrite, self.task, scene.buildings, imagery
        )
        if not diff and path.exists() and scene.inputs.is_available():
            require_not_input(path, list_local_files(scene.mosaic))
        if not diff or len(diff.added):
            scene.buildings.require_copyable()
        require_writable(path, is_update=diff is not None)
        if self.options.planes:
            require_planes_name_available(self._get_base_layer(diff))
        return diff

    def predict_and_write(
        self, model: Path, info: ModelInfo, chips: Chips | None, scratch: Path
    ) -> PredictResult:
        buildings, task = self.scene.buildings, self.task
        labels, column = resolve_output_labels(self.workspace, buildings, model, info, self.options)
        predictor = Predictor(self.scene, chips, model, info, self.options)
        diff, checks = self._read_output(predictor.imagery, info)

        layer = self._get_base_layer(diff)
        # Planes and ridge must be consistent with the shape, so a shape task takes precedence.
        is_shape_task = has_shape(info.classes) or not any(
            has_shape(task_metadata.classes) for task_metadata in layer.tasks.values()
        )
        planes_crs = (
            layer.rows.crs if self._needs_planes(model, info, layer, is_shape_task) else None
        )

        predictions = predictor.classify(scratch, planes_crs)
        if diff and diff.rows is not buildings and diff.rows.has_changed:
            diff, checks = self._read_output(predictor.imagery, info)
        if diff:
            self._warn_about_edits(diff, column, labels)
        if diff and len(diff.extra):
            extra_outlines = diff.rows.outlines[diff.extra]
            extra = predictor.classify_outlines(extra_outlines, scratch, planes_crs)
            predictions = predictions.concatenate(extra)
        if not is_shape_task:
            for name in set(MEASUREMENTS) & set(layer.rows.layer.columns):
                predictions.columns.pop(name, None)

        results = build_results(task, predictor.info, predictions, labels, checks, diff)
        results = calibrate_results(results, self.workspace, info, predictor.imagery)
        planes = predictions.planes if planes_crs else None
        writer = GeoPackageWriter(
            buildings, predictor.imagery, results, self.options.overwrite, planes
        )
        record = self._write(writer, diff, info, scratch)
        return self._build_summary(record, results, predictions, sorted(predictor.unreadable))

    def _warn_about_edits(self, diff: OutputDiff, column: str | None, labels: np.ndarray) -> None:
        layer, buildings = diff.layers[-1], self.scene.buildings
        warn_edited_results(layer, self.task)
        if column and layer.rows is not buildings:
            warn_edited_labels(layer, self.task, column, buildings.building_keys, labels)

    def _build_summary(
        self,
        record: OutputMetadata,
        results: Results,
        predictions: Predictions,
        unreadable: list[str],
    ) -> PredictResult:
        buildings, task = self.scene.buildings, self.task
        class_counts = Counter(results.predicted[TaskColumns(task).predicted].tolist())
        unrecognised_count = int((predictions.columns.get("unknown", np.zeros(0)) > 0.5).sum())
        if unrecognised_count > (chip_count := status.has_chip(predictions.statuses).sum()) / 2:
            progress.log_message(
                f"{unrecognised_count:,} of {chip_count:,} chips show no recognisable roof, so "
                "their predictions are unreliable and have low confidence. Check that the "
                "imagery is an aerial photo, not a map, and that cloud or trees do not hide the "
                "roofs."
            )
        return PredictResult(
            self.path,
            record.layer,
            len(predictions),
            status.count_statuses(predictions.statuses),
            {name: class_counts[name] for name in results.classes},
            int((results.checks[task].latest.texts != "").sum()),
            unreadable,
            *count_shifts(np.transpose([predictions.columns[name] for name in SHIFTS])),
            planes=record.planes or None,
            suggested_area=buildings.suggest_area(predictions.statuses[: len(buildings)]),
            unrecognised=unrecognised_count,
        )

    def _get_base_layer(self, diff: OutputDiff | None) -> ResultLayer:
        """Return the layer to update or, for a new output, the layer to copy."""
        return diff.layers[-1] if diff else to_result_layer(self.scene.buildings)

    def _needs_planes(
        self, model: Path, info: ModelInfo, layer: ResultLayer, is_shape_task: bool
    ) -> bool:
        """Return True if planes are requested, or if existing ones would become stale."""
        needs_planes = self.options.planes or (is_shape_task and has_planes(layer))
        if needs_planes and not info.has_decoder:
            raise RoofclError(
                f"{model.name} cannot predict planes: {PLANES_REQUIREMENT}. Train a model that can"
                + (
                    ", or omit --planes."
                    if self.options.planes
                    else f", or delete the planes layer in {layer.path.name}."
                )
            )
        return needs_planes

    def _read_output(
        self, imagery: ImageryId, info: ModelInfo
    ) -> tuple[OutputDiff | None, dict[str, CheckColumn]]:
        buildings, task = self.scene.buildings, self.task
        diff = self.inspect_output(imagery)
        open_layers = diff.layers if diff else []
        store, _ = sync_checks(self.workspace, buildings, buildings.id_column, open_layers)
        checks = build_check_columns(store, task, buildings, diff)

        layer = self._get_base_layer(diff)
        existing_classes = set(layer.tasks[task].classes if task in layer.tasks else [])
        checked, task_state = checks[task].latest.texts, self.workspace.state.tasks.get(task)
        # The task's current model was validated against all its previous classes in training.
        if any(checked) or (task_state and task_state.model.endswith(info.origin)):
            existing_classes |= set(checked) | get_existing_classes(self.workspace, task)
        names = [*info.classes, *(label for _, label in info.labelling.get("provenance", []))]
        vocabularies = [build_vocabulary(info.labelling)]
        require_same_task(task, names, existing_classes, vocabularies)
        return diff, checks

    def _write(
        self, writer: GeoPackageWriter, diff: OutputDiff | None, info: ModelInfo, scratch: Path
    ) -> OutputMetadata:
        workspace, path = self.workspace, self.path
        if workspace.exists:  # register it first, in case the process is killed after writing
            footprints = workspace.serialize_path(self.scene.inputs.footprints)
            write_id = diff.record.edition if diff else ""
            workspace.update_output(path, latest=True, footprints=footprints, edition=write_id)
        record = writer.update(diff, scratch) if diff else writer.create(path)

        has_new_imagery = diff and not writer.imagery.is_same(ImageryId(**diff.record.imagery))
        for other_task in record.tasks.keys() - {self.task} if has_new_imagery else ():
            progress.log_message(
                f"The results for {other_task} are still from the previous imagery. Update them "
                f"with `roofcl predict --task {other_task}`."
            )
        if output_state := workspace.find_output(path):
            models = (
                output_state.models
                if diff and not has_new_imagery
                else dict.fromkeys(record.tasks, "")
            )
            workspace.update_output(
                path,
                edition=record.edition,
                stamp=compute_vector_signature(path),
                classes={
                    task: task_metadata.classes for task, task_metadata in record.tasks.items()
                },
                models=models | {self.task: info.origin},
            )
        return record
