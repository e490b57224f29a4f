"""A workspace of rendered chips in the layout that `tile` writes, for a machine with no GDAL."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from roofcl.data.chips import ATTRIBUTES_FILE
from roofcl.data.inputs import ImageryId, Inputs, compute_vector_signature
from roofcl.data.synthetic import RENDERED_SHAPES, render_roofs
from roofcl.options import InputOptions
from roofcl.workspace import files
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace
from tiles import store
from tiles.framing import ChipSpec

LABELS = "roof_type"
_CLASSES = "flat", "gabled", "hipped"


def render_workspace(root: Path, count: int, size: int) -> Path:
    """Write a workspace of `count` chips of `size` pixels to `root`, and return `root`.

    Every second roof is labelled if its shape is in `_CLASSES`. The buildings lie in a row.
    """
    workspace, spec, rows = Workspace(root), ChipSpec(size), np.arange(count)
    roofs, chips_directory = (
        render_roofs(count, spec, seed=1),
        workspace.root / "chips" / "rendered",
    )
    chips_directory.mkdir(parents=True)
    chips = roofs.take(rows)
    store.write_shard(chips_directory, 0, chips.pixels)
    length, width = chips.sides.T
    index = {"fid": rows + 1, "shard": 0 * rows, "row": rows, "length": length, "width": width}
    store.write_index(chips_directory, index | {"signature": np.outer(rows, [50.0, 0, 0, 0, 0, 0])})

    inputs = Inputs([str(root / "absent.tif")], root / "absent.gpkg", InputOptions())
    shapes = np.array(RENDERED_SHAPES)[roofs.shapes]
    labels = np.where(np.isin(shapes, _CLASSES) & (rows % 2 == 0), shapes, "")
    metadata = {"stamp": compute_vector_signature(inputs.footprints)}
    pq.write_table(pa.table({LABELS: labels}, metadata=metadata), chips_directory / ATTRIBUTES_FILE)
    summary = {
        "inputs": inputs.to_json(workspace),
        "spec": asdict(spec),
        "content": files.compute_digest(count, size),
        "geometry": "",
        "imagery": asdict(ImageryId("", "absent.tif")),
        "sample": None,
        "result": {"unreadable": [], "buildings": count},
    }
    files.write_json(chips_directory / SUMMARY_FILE, summary)
    with workspace.lock_step("tile"):
        workspace.update(chips=workspace.get_relative_path(chips_directory))
    return root
