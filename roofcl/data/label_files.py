"""The workspace's cache of labels from a separate file. This module does not require GDAL."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footprints.errors import FootprintsError
from footprints.labels import find_column
from roofcl.data.inputs import compute_vector_signature
from roofcl.data.matching import BuildingKeys, gather_rows, match_buildings
from roofcl.errors import RoofclError
from roofcl.options import LabelColumn
from roofcl.results import JoinResult
from roofcl.workspace import files
from roofcl.workspace.state import LabelFile
from roofcl.workspace.workspace import Workspace
from tiles.atomic import atomic_write

LabelColumnT = TypeVar("LabelColumnT", bound=LabelColumn)


@dataclass(frozen=True)
class JoinedLabels:
    """Joined labels, keyed by building geometry so that they apply to any chips or output."""

    buildings: BuildingKeys
    texts: np.ndarray
    counts: JoinResult

    def get_labels(self, buildings: BuildingKeys) -> np.ndarray:
        return gather_rows(self.texts, match_buildings(buildings, self.buildings), "")

    def save(self, workspace: Workspace, options: LabelColumn) -> None:
        columns = {str(index): values for index, values in enumerate(self.buildings.points.T)}
        table = pa.table(
            columns | {"label": pa.array(self.texts, pa.string())},
            metadata={"counts": json.dumps(asdict(self.counts))},
        )
        with atomic_write(_get_cache_path(workspace, options)) as temporary_path:
            pq.write_table(table, temporary_path)
        with workspace.lock_state():
            latest = {str(options.labels).casefold(): describe_label_file(options, workspace)}
            workspace.update(label_files=workspace.state.label_files | latest)

    @classmethod
    def load(cls, workspace: Workspace, options: LabelColumn) -> Self:
        if not (path := _get_cache_path(workspace, options)).exists():
            raise RoofclError(
                f'This workspace has not read column "{options.labels}" of {options.labels_from} '
                "yet. Run once with the same --labels and --labels-from where the footprints "
                "file is available."
            )
        try:
            table = pq.read_table(path)
        except (OSError, pa.ArrowException):
            raise files.make_corrupt_file_error(path) from None
        *points, texts = (column.to_numpy() for column in table.columns)
        buildings = BuildingKeys(np.column_stack(points), np.full(len(texts), "", object))
        return cls(buildings, texts, JoinResult(**json.loads(table.schema.metadata[b"counts"])))


def is_label_file_cached_only(workspace: Workspace, options: LabelColumn) -> bool:
    """Return True if `options.labels_from` is missing, but was read before and is cached.

    This happens in a workspace that was moved to another machine.
    """
    path, state = options.labels_from, workspace.state
    if not path or path.exists() or not _get_cache_path(workspace, options).exists():
        return False
    label_files = [*state.label_files.values(), *map(state.get_label_file, state.tasks)]
    return any(file and workspace.is_same_path(file.place, path) for file in label_files)


def describe_label_file(options: LabelColumn, workspace: Workspace) -> LabelFile | None:
    if not (path := options.labels_from):
        return None
    return LabelFile(
        workspace.serialize_path(path), compute_vector_signature(path), options.id, options.encoding
    )


def apply_label_file(
    options: LabelColumnT, label_file: LabelFile | None, workspace: Workspace
) -> LabelColumnT:
    """Return `options` with its unset fields filled in from `label_file`."""
    if not label_file:
        return options
    return replace(
        options,
        labels_from=options.labels_from or workspace.resolve_path(label_file.place),
        id=options.id or label_file.id,
        encoding=options.encoding or label_file.encoding,
    )


def resolve_label_file(
    options: LabelColumnT, columns: Iterable[str], workspace: Workspace
) -> LabelColumnT:
    """Return `options`, completed from the file in which its label column was last found.

    That file is used if `options.labels_from` names it, or if no file is named and the column is
    not among the footprints' `columns`.
    """
    label_file = workspace.state.label_files.get(str(options.labels).casefold())
    if options.labels_from:
        is_same = label_file and workspace.is_same_path(label_file.place, options.labels_from)
        return apply_label_file(options, label_file if is_same else None, workspace)
    try:
        find_column(str(options.labels), columns, "")
    except FootprintsError:
        return apply_label_file(options, label_file, workspace)
    return options


def _get_cache_path(workspace: Workspace, options: LabelColumn) -> Path:
    name = files.compute_digest(
        Path(options.labels_from or "").name, str(options.labels).casefold()
    )
    return workspace.root / "labels" / f"{name}.parquet"
