"""Estimate the alignment of footprints with imagery, and diagnose a failure to align."""

import hashlib
from functools import partial

import numpy as np

from roofcl.errors import RoofclError
from roofcl.parallel import map_unordered
from roofcl.scene.buildings import Buildings
from tiles import ground
from tiles.alignment.estimation import Alignment, AlignmentStatus, estimate_alignment
from tiles.alignment.sample import MAX_SHIFT
from tiles.cells import TilingPlan

_ACCURACY_THRESHOLD = 2.0  # metres
_NO_ALIGN_HINT = "To skip alignment, add --no-align."


def find_alignment(buildings: Buildings, plan: TilingPlan, scheduler: str | None) -> Alignment:
    map_function = partial(
        map_unordered, scheduler=scheduler, interrupt=plan.mosaic.cancel_requests
    )
    alignment = estimate_alignment(plan, map_function)
    if alignment.status is AlignmentStatus.blank:
        raise RoofclError(
            f"{plan.mosaic.name} is blank under the footprints of {buildings.name}. Check "
            "that it is the orthophoto, and that --bands selects its colour bands. "
            f"{_NO_ALIGN_HINT}"
        )
    if alignment.status is AlignmentStatus.fits_nowhere:
        raise RoofclError(
            f"The footprints of {buildings.name} do not align with the roofs of "
            f"{plan.mosaic.name} anywhere, even when shifted by up to {MAX_SHIFT:.0f} m. "
            f"{_diagnose_misalignment(plan)} {_NO_ALIGN_HINT}"
        )
    return alignment


def hash_shifts(plan: TilingPlan) -> str:
    """Return a digest of the shifts, which can vary for the same inputs if imagery reads fail."""
    return hashlib.sha256(plan.shifts.tobytes() + bytes([plan.refine])).hexdigest()


def count_shifts(shifts: np.ndarray) -> tuple[int, float]:
    """Return the number of non-zero `shifts` (n, 2), and their median length."""
    lengths = np.hypot(*shifts.T)
    lengths = lengths[lengths > 0]
    return len(lengths), round(float(np.median(lengths)), 2) if len(lengths) else 0.0


def _diagnose_misalignment(plan: TilingPlan) -> str:
    source, target = plan.outlines.crs, plan.mosaic.sources[plan.raster_indices[0][0]].header.crs
    crs_names = ground.format_crs(source), ground.format_crs(target)
    accuracy = ground.get_reprojection_accuracy(
        plan.outlines.centroids[plan.rows[0][0]], source, target
    )
    remedy = "Set the correct CRS with --footprints-crs or --raster-crs."
    if np.isnan(accuracy):
        return (
            "PROJ has no datum shift from {} to {}, so its accuracy is unknown, and may be "
            "hundreds of metres. One CRS may lack its datum. {}".format(*crs_names, remedy)
        )
    if accuracy >= _ACCURACY_THRESHOLD:
        return (
            "PROJ's accuracy from {} to {} is only {:.0f} m: a grid may be missing (see `pyproj "
            "sync`), or a CRS have the wrong datum. {}".format(*crs_names, accuracy, remedy)
        )
    return (
        "A CRS probably has the wrong datum (footprints: {}, imagery: {}), or the "
        "imagery is from another location or date. {}".format(*crs_names, remedy)
    )
