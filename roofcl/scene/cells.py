"""Map a function over the cells of a plan, resumably after the process is killed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from roofcl import progress
from roofcl.parallel import map_unordered, starmap_in_processes
from tiles.atomic import atomic_write, remove_stale_temp_files
from tiles.cells import TilingPlan

Arrays = Mapping[str, np.ndarray]


def map_cells(
    title: str,
    plan: TilingPlan,
    directory: Path,
    scheduler: str | None,
    function: Callable[..., Arrays],
    arguments: Callable[[int], tuple[Any, ...]],
    processes: bool = False,
) -> Iterator[tuple[int, Arrays]]:
    """Yield each cell's index and `function(cell, *arguments(index))`, cached in `directory`.

    A result with unreadable imagery is not cached, because the failure may be transient.
    """
    remove_stale_temp_files(directory)
    pending, completed_count = [], 0
    with progress.track_progress(title, sum(map(len, plan.rows))) as update:
        for cell_index, rows in enumerate(plan.rows):
            if (cached := _read_result(directory, cell_index)) is None:
                pending.append(cell_index)
            else:
                completed_count += len(rows)
                yield cell_index, cached
        jobs = ((plan.get_cell(cell_index), *arguments(cell_index)) for cell_index in pending)
        results: Iterator[tuple[int, Arrays]]
        if processes and not scheduler:
            results = zip(pending, starmap_in_processes(function, jobs), strict=True)
        else:
            indexed_jobs = zip(pending, jobs, strict=True)
            results = map_unordered(function, indexed_jobs, scheduler, plan.mosaic.cancel_requests)
        for cell_index, result in results:
            if not len(result["unreadable"]):
                with atomic_write(get_result_path(directory, cell_index)) as temporary_path:
                    np.savez(temporary_path, allow_pickle=False, **result)
            completed_count += len(plan.rows[cell_index])
            update(completed_count, f"{completed_count:,} buildings")
            yield cell_index, result
    plan.mosaic.release()


def get_result_path(directory: Path, cell_index: int) -> Path:
    return directory / f"{cell_index:06d}.npz"


def _read_result(directory: Path, cell_index: int) -> Arrays | None:
    with (
        suppress(OSError, ValueError, EOFError, BadZipFile),
        get_result_path(directory, cell_index).open("rb") as file,
    ):
        return dict(np.load(file))
    return None
