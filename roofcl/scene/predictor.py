"""Classify a layer's buildings: from stored chips if they are current, otherwise by streaming."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from footprints.columns import SHIFTS
from footprints.planes import PlaneRows
from roofcl import progress, versions
from roofcl.data.chips import Chips
from roofcl.data.inputs import ImageryId
from roofcl.data.provenance import is_same_scene
from roofcl.inference.classifier import Classifier, forward_rows
from roofcl.inference.loading import load_classifier
from roofcl.inference.predictions import Predictions, classify_chips
from roofcl.inference.priors import adapt_priors, select_prior_sample
from roofcl.models.model_file import ModelInfo, read_graph
from roofcl.options import PredictOptions
from roofcl.parallel import map_unordered
from roofcl.scene.alignment import hash_shifts
from roofcl.scene.cells import Arrays, map_cells
from roofcl.scene.sampling import plan_parts
from roofcl.scene.scene import Scene
from roofcl.workspace import files
from tiles.batch import ChipBatch
from tiles.cells import Cell, TilingPlan
from tiles.errors import UnreadableError
from tiles.extraction import extract_chips
from tiles.imagery.paths import is_url
from tiles.outlines import Outlines
from tiles.status import has_chip

ModelKey = tuple[Path, str, str, bool]  # the arguments of `load_classifier`
PlaneSpec = tuple[str, bool]  # the planes' CRS, and whether to align them
_PLANE_PREFIX = "plane_"  # prefix of the arrays that have one row per plane
_BATCH_SIZE = 256
_MIN_BUILDINGS_FOR_GPU = 10_000  # for fewer, CPU inference is faster than importing torch
_MAX_STORED_CHIPS = 100_000  # above this count, prefer streaming because it is resumable


class Predictor:
    def __init__(
        self,
        scene: Scene,
        chips: Chips | None,
        model: Path,
        info: ModelInfo,
        options: PredictOptions,
    ) -> None:
        self.scene, self.info, self.scheduler = scene, info, options.scheduler
        device = options.device
        is_small = len(scene.buildings) < _MIN_BUILDINGS_FOR_GPU
        if device == "auto" and is_small and not options.exact and read_graph(model):
            device = "cpu"
        self.model: ModelKey = (model.resolve(), info.origin, device, options.exact)
        self.unreadable: set[str] = set()
        self.chips = (
            chips if chips and self._can_reuse_chips(chips) and self._is_current(chips) else None
        )

    @property
    def imagery(self) -> ImageryId:
        return self.chips.imagery if self.chips else self.scene.imagery

    def classify(self, scratch_directory: Path, planes_crs: str | None) -> Predictions:
        """Return the buildings' predictions. Afterwards, `info` has the priors that were used."""
        planes = self._get_plane_spec(planes_crs)
        if self.chips:
            self._adapt_priors_to_chips(self.chips)
            return self._classify_from_store(self.chips, planes)
        plan = self.scene.build_plan(self.info.spec, self.scheduler)
        if not self.scheduler:
            load_classifier(*self.model)  # warm the cache before the threads start
        self._adapt_priors_to_plan(plan)
        return self._classify_streaming(
            plan, scratch_directory, self.scene.buildings.geometry_digest, planes
        )

    def _is_training_scene(self) -> bool:
        hashes, signatures = self.info.scene_hashes, self.scene.buildings.building_keys.signatures
        return hashes is None or is_same_scene(hashes, self.info.scene_building_count, signatures)

    def _adapt_priors_to_chips(self, chips: Chips) -> None:
        if not self._is_training_scene():
            rows = select_prior_sample(len(chips))
            logits, _ = forward_rows(load_classifier(*self.model).forward, chips, rows, True)
            self.info = adapt_priors(self.info, logits)

    def _adapt_priors_to_plan(self, plan: TilingPlan) -> None:
        if not plan.rows or self._is_training_scene():
            return
        rows = np.sort(np.concatenate(plan.rows))
        rows = rows[select_prior_sample(len(rows))]
        sample, _ = plan_parts(plan, [rows.tolist()])
        jobs = ((index, (sample.get_cell(index), self.model)) for index in range(len(sample.rows)))
        results = map_unordered(
            _compute_cell_logits, jobs, self.scheduler, plan.mosaic.cancel_requests
        )
        logits = [row for _, cell_logits in sorted(results) for row in cell_logits]
        if logits:
            self.info = adapt_priors(self.info, np.array(logits))

    def classify_outlines(
        self, outlines: Outlines, scratch_directory: Path, planes_crs: str | None
    ) -> Predictions:
        alignment = self.scene.get_alignment(self.scheduler)
        plan = alignment.build_plan(outlines, self.scene.mosaic, self.info.spec)
        geometry_digest = files.compute_digest(outlines.compute_signatures().tolist())
        return self._classify_streaming(
            plan, scratch_directory, geometry_digest, self._get_plane_spec(planes_crs)
        )

    def _get_plane_spec(self, crs: str | None) -> PlaneSpec | None:
        return (crs, self.scene.inputs.options.align) if crs else None

    def _can_reuse_chips(self, chips: Chips) -> bool:
        inputs, buildings = self.scene.inputs, self.scene.buildings
        if chips.inputs.options.area != inputs.options.area:
            return False
        if chips.geometry_digest != buildings.geometry_digest:
            progress.log_message(
                f"The fids or outlines of {buildings.name} have changed since tiling, so the "
                "chips are extracted again."
            )
            return False
        settings_match = chips.spec == self.info.spec and chips.inputs.options == inputs.options
        should_stream = self.scheduler or (len(chips) > _MAX_STORED_CHIPS and inputs.is_available())
        # Format 1 chips have no frames, so their orientation is unknown.
        lacks_frames = self.info.has_decoder and not chips.take(np.arange(1)).has_frames
        return settings_match and not (
            chips.sample or should_stream or (lacks_frames and inputs.is_available())
        )

    def _is_current(self, chips: Chips) -> bool:
        """Return True if `chips` match the imagery, or if the imagery is unavailable.

        On another machine, for example, only the stored chips may exist.
        """
        scene = self.scene
        if not scene.inputs.is_available():
            return True
        try:
            is_same = scene.imagery.is_same(chips.imagery)
        except UnreadableError as error:
            if not all(map(is_url, scene.inputs.imagery)):
                raise
            progress.log_message(f"{error} The stored chips are used.")
            return True
        if not is_same:
            progress.log_message(
                f"{scene.imagery.name} has changed since tiling, so the chips are extracted again."
            )
        version_matches = chips.imagery_version in (None, scene.imagery_version)
        return is_same and version_matches and not chips.unreadable

    def _classify_from_store(self, chips: Chips, planes: PlaneSpec | None) -> Predictions:
        predictions = Predictions(chips.read_statuses())
        self.unreadable.update(chips.unreadable)
        building_indices, completed_count = np.flatnonzero(has_chip(predictions.statuses)), 0
        batches = np.array_split(np.arange(len(chips)), len(chips) // _BATCH_SIZE + 1)
        classifier = replace(load_classifier(*self.model), info=self.info)
        outlines = self.scene.buildings.outlines
        jobs = (
            (index, (classifier, chips, batch, outlines[building_indices[batch]], planes))
            for index, batch in enumerate(batches)
        )
        with progress.track_progress("Classifying", len(chips)) as update:
            for index, result in map_unordered(_classify_stored_chips, jobs, None):
                _fill_predictions(predictions, building_indices[batches[index]], result)
                completed_count += len(batches[index])
                update(completed_count, f"{completed_count:,} buildings")
        return predictions

    def _classify_streaming(
        self,
        plan: TilingPlan,
        scratch_directory: Path,
        geometry_digest: str,
        planes: PlaneSpec | None,
    ) -> Predictions:
        predictions = Predictions(plan.statuses)
        self.unreadable.update(self.scene.mosaic.unreadable_names)
        cache_directory = scratch_directory / files.compute_digest(
            geometry_digest,
            self.scene.imagery_version,
            hash_shifts(plan),
            self.model[1:],
            np.round(self.info.output_priors, 4).tolist(),
            planes,
            versions.PREDICTIONS,
        )
        cells = map_cells(
            "Classifying",
            plan,
            cache_directory,
            self.scheduler,
            _classify_cell,
            lambda _: (self.model, self.info, planes),
        )
        for cell_index, result in cells:
            rows = plan.rows[cell_index]
            columns = dict(result)
            predictions.statuses[rows] = statuses = columns.pop("statuses")
            self.unreadable.update(columns.pop("unreadable").tolist())
            _fill_predictions(predictions, rows[has_chip(statuses)], columns)
        return predictions


def _classify_stored_chips(
    classifier: Classifier,
    chips: Chips,
    rows: np.ndarray,
    outlines: Outlines,
    planes: PlaneSpec | None,
) -> Arrays:
    return _classify_batch(classifier, chips.take(rows), chips.shifts[rows], outlines, planes)


def _compute_cell_logits(cell: Cell, model: ModelKey) -> list[np.ndarray]:
    """Return the logits of one view of each chip of `cell`."""
    chips = extract_chips(cell).chips
    return list(load_classifier(*model).forward(chips)[0]) if len(chips) else []


def _classify_cell(
    cell: Cell, model: ModelKey, info: ModelInfo, planes: PlaneSpec | None
) -> Arrays:
    result, classifier = extract_chips(cell), replace(load_classifier(*model), info=info)
    outlines = cell.outlines[has_chip(result.statuses)]
    return {
        "statuses": result.statuses,
        "unreadable": np.array(result.unreadable, str),
        **_classify_batch(classifier, result.chips, result.shifts, outlines, planes),
    }


def _classify_batch(
    classifier: Classifier,
    chips: ChipBatch,
    shifts: np.ndarray,
    outlines: Outlines,
    planes: PlaneSpec | None,
) -> Arrays:
    """Return the prediction columns of `chips`, and their roof planes if `planes` is set."""
    columns, slopes = classify_chips(classifier, chips)
    if planes and slopes:
        from roofcl.planes.polygons import compute_plane_rows  # SciPy's solver is slow to import

        rows, shifts = compute_plane_rows(slopes, outlines, shifts, *planes)
        columns |= {_PLANE_PREFIX + name: values for name, values in vars(rows).items()}
    return columns | dict(zip(SHIFTS, shifts.T, strict=True))


def _fill_predictions(predictions: Predictions, rows: np.ndarray, arrays: Arrays) -> None:
    planes = {
        name.removeprefix(_PLANE_PREFIX): arrays[name]
        for name in arrays
        if name.startswith(_PLANE_PREFIX)
    }
    predictions.set_rows(
        rows, {name: arrays[name] for name in arrays if not name.startswith(_PLANE_PREFIX)}
    )
    if planes:
        predictions.planes.append(PlaneRows(**planes | {"owners": rows[planes["owners"]]}))
