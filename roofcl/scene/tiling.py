"""Extract chips into a workspace."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from roofcl import versions
from roofcl.data.chips import STATUSES_FILE
from roofcl.errors import RoofclError
from roofcl.options import LabelOptions, TileOptions
from roofcl.results import TileResult
from roofcl.scene.alignment import count_shifts, hash_shifts
from roofcl.scene.buildings import Buildings
from roofcl.scene.chip_writer import store_cells
from roofcl.scene.imagery import list_local_files
from roofcl.scene.labels import join_labels, read_building_labels
from roofcl.scene.sampling import (
    find_annotated_rows,
    link_stored_cells,
    plan_parts,
    select_sample_parts,
)
from roofcl.scene.scene import Scene
from roofcl.scene.sync import store_attributes, sync_checks
from roofcl.workspace import files, summaries
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace
from tiles import status, store
from tiles.alignment.estimation import AlignmentStatus
from tiles.alignment.previews import render_alignment_previews
from tiles.atomic import atomic_write
from tiles.cells import TilingPlan
from tiles.contact_sheet import encode_jpeg, render_contact_sheet, stack_images
from tiles.extraction import CHIP_REQUIREMENTS
from tiles.framing import ChipSpec
from tiles.imagery.paths import find_rasters

_CONTACT_SHEET_CHIP_COUNT = 96
_PREVIEW_COUNT = 4


def tile_scene(
    workspace: Workspace, scene: Scene, options: TileOptions, labelling: LabelOptions
) -> TileResult:
    spec = ChipSpec(options.size, options.framing)
    buildings = scene.buildings
    buildings.require_copyable()
    labels = read_building_labels(buildings, labelling, workspace)
    plan = full_plan = scene.build_plan(spec, options.scheduler)
    aligned = scene.get_alignment(options.scheduler).status is AlignmentStatus.fits

    with workspace.lock_step("tile"):
        workspace.update()  # create the workspace, so that the checks are persisted
        if labelling.labels_from:
            join_labels(buildings, labelling, workspace).save(workspace, labelling)
        checks, _ = sync_checks(workspace, buildings, buildings.id_column)
        sample = options.sample if (options.sample or np.inf) < sum(map(len, plan.rows)) else None
        source_digest = files.compute_digest(
            buildings.geometry_digest,
            scene.imagery_version,
            hash_shifts(plan),
            spec,
            sample,
            versions.CHIPS,
        )
        previous_summary, parts, rows = (
            _read_matching_summary(workspace, source_digest),
            [],
            np.arange(len(buildings)),
        )
        if sample:
            annotated_rows = find_annotated_rows(buildings, labels, checks, labelling)
            parts = select_sample_parts(
                plan, sample, annotated_rows, previous_summary.get("parts", [])
            )
            plan, rows = plan_parts(plan, parts)
        directory = workspace.root / "chips" / files.compute_digest(source_digest, parts)
        reused = summaries.is_finished(directory)
        if previous_summary and not reused:
            link_stored_cells(workspace.get_chips_directory(), directory)

        statuses, unreadable, content_digest = _write_chip_store(
            directory, buildings, plan, rows, options.scheduler
        )
        chips = store.ChipStore(directory)
        contact_sheet_path = _write_contact_sheet(chips, full_plan, rows[status.has_chip(statuses)])
        counts = len(buildings), len(chips), status.count_statuses(statuses)
        shifts, area = count_shifts(chips.shifts), buildings.suggest_area(full_plan.statuses)
        result = TileResult(*counts, unreadable, contact_sheet_path, reused, aligned, *shifts, area)
        summaries.save_summary(
            directory,
            result,
            spec=asdict(spec),
            content=content_digest,
            source=source_digest,
            sample=sample,
            parts=parts,
            first_cut=previous_summary["first_cut"]
            if len(parts) > 1
            else [len(plan.rows), content_digest],
            **_collect_input_metadata(scene, workspace),
        )
        workspace.update(chips=workspace.get_relative_path(directory))
        for other in directory.parent.iterdir():
            if other != directory and _is_chip_directory(other):
                shutil.rmtree(other)
    return result


def _write_chip_store(
    directory: Path, buildings: Buildings, plan: TilingPlan, rows: np.ndarray, scheduler: str | None
) -> tuple[np.ndarray, list[str], str]:
    """Store the chips of `rows`, and return their statuses, unreadable files and a pixel digest."""
    statuses, index, content_digest, unreadable = store_cells(plan, directory, scheduler)
    chip_rows = rows[status.has_chip(statuses)]
    if not len(chip_rows):
        raise _make_no_chips_error(buildings, statuses, unreadable)
    index |= {
        "fid": buildings.shapes.fids[chip_rows],
        "signature": buildings.outlines[chip_rows].compute_signatures(),
    }
    store.write_index(directory, index)
    with atomic_write(directory / STATUSES_FILE) as temporary_path:
        np.save(temporary_path, statuses)
    store_attributes(directory, buildings, chip_rows)
    return statuses, unreadable, content_digest


def _read_matching_summary(workspace: Workspace, source_digest: str) -> dict[str, Any]:
    """Return the summary of the workspace's chips if it matches `source_digest`, else `{}`."""
    if workspace.state.chips and summaries.is_finished(workspace.get_chips_directory()):
        summary = files.read_json(workspace.get_chips_directory() / SUMMARY_FILE)
        if summary.get("source") == source_digest:
            return summary
    return {}


def _collect_input_metadata(scene: Scene, workspace: Workspace) -> dict[str, Any]:
    """Return the metadata used later to detect changes to the inputs."""
    input_rasters = find_rasters(scene.inputs.imagery)
    members = [Path(file) for file in list_local_files(scene.mosaic) if file not in input_rasters]
    return {
        "inputs": scene.inputs.to_json(workspace),
        "geometry": scene.buildings.geometry_digest,
        "footprints_stamp": scene.buildings.file_signature,
        "area_stamp": scene.inputs.compute_area_signature(),
        "imagery": asdict(scene.imagery),
        "imagery_version": scene.imagery_version,
        "imagery_members": list(map(workspace.serialize_path, members)),
        "imagery_stamp": scene.inputs.compute_imagery_signature(members),
    }


def _write_contact_sheet(
    chips: store.ChipStore, plan: TilingPlan, building_indices: np.ndarray
) -> Path:
    """Write the contact sheet and return its path. `building_indices` maps chips to `plan` rows."""
    shifts = plan.shifts.copy()
    shifts[building_indices] = chips.shifts
    # Skip the first and last rows, which tend to lie at the edge of the imagery.
    preview_indices = np.unique(
        np.linspace(0, len(chips), 2 * _PREVIEW_COUNT + 1)[1::2].astype(int)
    )
    views = render_alignment_previews(
        plan.outlines, shifts, plan.mosaic, building_indices[preview_indices]
    )
    chip_indices = np.unique(np.linspace(0, len(chips) - 1, _CONTACT_SHEET_CHIP_COUNT).astype(int))
    path = chips.directory / "contact-sheet.jpg"
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(
            encode_jpeg(
                stack_images([views, render_contact_sheet(chips.take(chip_indices).pixels)])
            )
        )
    return path


def _is_chip_directory(path: Path) -> bool:
    """Return True if `path` is a directory named by a digest; `chips` may also hold user files."""
    return path.is_dir() and len(path.name) == 12 and set(path.name) <= set("0123456789abcdef")


def _make_no_chips_error(
    buildings: Buildings, statuses: np.ndarray, unreadable: list[str]
) -> RoofclError:
    counts = ", ".join(
        f"{count:,} {name}" for name, count in status.count_statuses(statuses).items()
    )
    unreadable_suffix = (
        f" These files cannot be read: {', '.join(unreadable[:5])}." if unreadable else ""
    )
    return RoofclError(
        f"No building of {buildings.name} got a chip ({counts}). "
        f"{CHIP_REQUIREMENTS}{unreadable_suffix}"
    )
