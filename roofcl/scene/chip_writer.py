"""Extract a plan's cells into a chip store, resuming from the cells already written."""

import hashlib
import shutil
from pathlib import Path

import numpy as np

from roofcl.errors import RoofclError
from roofcl.scene.cells import Arrays, get_result_path, map_cells
from tiles import store
from tiles.cells import Cell, TilingPlan
from tiles.extraction import extract_chips
from tiles.imagery.mosaic import PARALLEL_MIN_RASTERS
from tiles.status import has_chip

_RESERVED_BYTES = 50 * 2**20
_BUILDINGS_PER_OPEN = 10  # extracting this many takes as long as opening a small raster


def store_cells(
    plan: TilingPlan, directory: Path, scheduler: str | None
) -> tuple[np.ndarray, dict[str, np.ndarray], str, list[str]]:
    """Store the chips. Return all statuses, index columns, a pixel digest and unreadable files."""
    directory.mkdir(parents=True, exist_ok=True)
    for cell_index in range(len(plan.rows)):
        if not store.is_shard_complete(directory, cell_index):
            get_result_path(directory, cell_index).unlink(missing_ok=True)
        if not get_result_path(
            directory, cell_index
        ).exists():  # a stale index may not match the shard
            (directory / store.INDEX_FILE).unlink(missing_ok=True)
    stored_bytes = sum(file.stat().st_size for file in directory.glob("*.npy"))
    _require_disk_space(directory, sum(map(len, plan.rows)) * 4 * plan.spec.size**2 - stored_bytes)

    statuses = plan.statuses.copy()
    unreadable = set(plan.mosaic.unreadable_names)
    digests = {}
    shards, shard_rows = np.zeros((2, len(statuses)), np.int32)
    footprint_sizes = np.zeros((len(statuses), 2), np.float32)
    frames = np.zeros((len(statuses), 6), np.float32)
    shifts = np.zeros((len(statuses), 2))
    cells = map_cells(
        "Extracting chips",
        plan,
        directory,
        scheduler,
        _store_cell,
        lambda job_index: (directory, job_index),
        processes=_is_open_time_dominant(plan),
    )
    for cell_index, result in cells:
        rows = plan.rows[cell_index]
        statuses[rows] = result["statuses"]
        rows = rows[has_chip(result["statuses"])]
        shards[rows] = cell_index
        shard_rows[rows] = np.arange(len(rows))
        footprint_sizes[rows], frames[rows] = result["sides"], result["frames"].reshape(-1, 6)
        shifts[rows] = result["shifts"]
        digests[cell_index] = result["digest"].tobytes()
        unreadable.update(result["unreadable"].tolist())
    has_chip_mask = has_chip(statuses)
    columns: dict[str, np.ndarray] = {
        "shard": shards,
        "row": shard_rows,
        "length": footprint_sizes[:, 0],
        "width": footprint_sizes[:, 1],
        "frame": frames,
        "shift": shifts,
    }
    content_hash = hashlib.sha256(b"".join(digests[cell_index] for cell_index in sorted(digests)))
    content_hash.update(shards.tobytes() + shard_rows.tobytes())
    index = {name: values[has_chip_mask] for name, values in columns.items()}
    return statuses, index, content_hash.hexdigest()[:12], sorted(unreadable)


def _is_open_time_dominant(plan: TilingPlan) -> bool:
    """Return True if opening rasters dominates. It holds the GIL, so threads would serialise."""
    open_count = sum(map(len, plan.raster_indices))
    return open_count >= max(PARALLEL_MIN_RASTERS, sum(map(len, plan.rows)) / _BUILDINGS_PER_OPEN)


def _store_cell(cell: Cell, directory: Path, cell_index: int) -> Arrays:
    result = extract_chips(cell)
    store.write_shard(directory, cell_index, result.chips.pixels)
    digest = hashlib.sha256(result.chips.pixels.view("<u4")[:, 3::8, 3::8].tobytes()).digest()
    return {
        "statuses": result.statuses,
        "sides": result.chips.sides,
        "frames": result.chips.frames,
        "shifts": result.shifts,
        "digest": np.frombuffer(digest, np.uint8),
        "unreadable": np.array(result.unreadable, str),
    }


def _require_disk_space(directory: Path, size: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    if size > 0 and size + _RESERVED_BYTES > free_bytes:
        raise RoofclError(
            f"The chips need {(size + _RESERVED_BYTES) / 1e9:.2f} GB, and "
            f"{directory.parents[1]} has {free_bytes / 1e9:.2f} GB free. Free some space, "
            "choose another --workdir, or store fewer chips with --sample N."
        )
