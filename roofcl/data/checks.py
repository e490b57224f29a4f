"""The user's timestamped checks of buildings. The most recent check takes precedence.

The workspace's store is append-only. It is therefore usable when the outputs are unreadable or
deleted, and can distinguish the checks in a stale copy from new ones.
"""

import io
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footprints.columns import DEFAULT_TASK
from roofcl.data.audits import get_audited_mask
from roofcl.data.matching import BuildingKeys, gather_rows, locate_buildings
from roofcl.workspace import files
from roofcl.workspace.state import StoredPath
from roofcl.workspace.workspace import Workspace

_CHECKS_FILE = "checks.parquet"
NO_SOURCE = -1


@dataclass(frozen=True)
class Checks:
    buildings: BuildingKeys
    texts: np.ndarray  # "" for a check that was cleared
    times: np.ndarray  # Unix time in seconds; 0 for a building that was never checked

    @classmethod
    def from_rows(cls, rows: list[list[Any]]) -> "Checks":
        points, ids, texts, times = zip(*rows, strict=True) if rows else [()] * 4
        buildings = BuildingKeys(np.reshape(points, (-1, 7)), np.array(ids, object))
        return cls(buildings, np.array(texts, object), np.array(times, float))

    def to_rows(self) -> list[list[Any]]:
        arrays = self.buildings.points, self.buildings.ids, self.texts, self.times
        return list(map(list, zip(*(array.tolist() for array in arrays), strict=True)))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: np.ndarray) -> "Checks":
        return Checks(self.buildings[rows], self.texts[rows], self.times[rows])

    def __add__(self, other: "Checks") -> "Checks":
        texts, times = np.append(self.texts, other.texts), np.append(self.times, other.times)
        return Checks(self.buildings + other.buildings, texts, times)

    def get_latest(
        self, buildings: BuildingKeys, group_indices: np.ndarray | None = None
    ) -> "Checks":
        """Return the most recent check for each of `buildings`.

        Entries with equal `group_indices` are treated as one building.
        """
        group_indices = np.arange(len(buildings)) if group_indices is None else group_indices
        order = np.argsort(self.times, kind="stable")
        check_groups = gather_rows(group_indices, locate_buildings(self.buildings, buildings), -1)[
            order
        ]
        latest = np.full(len(buildings), -1)
        np.maximum.at(latest, check_groups[check_groups >= 0], np.flatnonzero(check_groups >= 0))
        rows = gather_rows(order, latest[group_indices], -1)
        return Checks(
            buildings, gather_rows(self.texts, rows, ""), gather_rows(self.times, rows, 0)
        )


@dataclass(frozen=True)
class CheckSource:
    """A layer from which checks were imported."""

    edition: str  # the id of the roofcl write that it derives from; "" if it records none
    place: StoredPath
    layer: str = ""  # "" for the layer of an output


class CheckStore:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.sources: list[CheckSource] = []
        self._checks = Checks.from_rows([])
        self._tasks, self._source_indices = np.empty(0, object), np.empty(0, int)
        if (workspace.root / _CHECKS_FILE).exists():
            self._load(workspace.root / _CHECKS_FILE)
        else:
            self._load_format_1()

    @classmethod
    @contextmanager
    def open_transaction(cls, workspace: Workspace) -> Iterator["CheckStore"]:
        """Yield the store, and save changes on exit. If `workspace` does not exist, save none."""
        with workspace.lock_state() if workspace.exists else nullcontext():
            store = cls(workspace)
            initial_count, initial_sources = len(store._checks), list(store.sources)
            yield store
            if workspace.exists and (initial_count, initial_sources) != (
                len(store._checks),
                store.sources,
            ):
                store._save()
                for task in set(store._tasks[initial_count:]) & workspace.state.tasks.keys():
                    if store.has_new_training_labels(task, since=initial_count):
                        workspace.update_task(task, has_new_checks=True)

    def __len__(self) -> int:
        return len(self._checks)

    def has_new_training_labels(self, task: str, since: int) -> bool:
        """Return True if `task` has a check at index `since` or later that training would use."""
        new_rows = since + np.flatnonzero(self._tasks[since:] == task)
        return not get_audited_mask(self.workspace, task, self._checks.buildings[new_rows]).all()

    @property
    def tasks(self) -> list[str]:
        return sorted(set(self._tasks))

    def get_history(self, task: str, source_indices: list[int] | None = None) -> Checks:
        """Return all checks of `task`, or only those from the sources in `source_indices`."""
        source_mask = (
            True if source_indices is None else np.isin(self._source_indices, source_indices)
        )
        return self._checks[(self._tasks == task) & source_mask]

    def get_latest(self, task: str, buildings: BuildingKeys) -> Checks:
        return self.get_history(task).get_latest(buildings)

    def set(
        self,
        task: str,
        buildings: BuildingKeys,
        texts: np.ndarray,
        times: np.ndarray | None = None,
        copy: int = NO_SOURCE,
    ) -> None:
        """Append checks at `times` (default: now). Buildings with no geometry are skipped."""
        times = np.full(len(buildings), time.time()) if times is None else times
        added = Checks(buildings, texts, times)[np.isfinite(buildings.points).all(axis=1)]
        self._checks += added
        self._tasks = np.append(self._tasks, np.full(len(added), task, object))
        self._source_indices = np.append(self._source_indices, np.full(len(added), copy))

    def clear(
        self,
        task: str,
        buildings: BuildingKeys,
        times: np.ndarray | None = None,
        copy: int = NO_SOURCE,
    ) -> None:
        self.set(task, buildings, np.full(len(buildings), "", object), times, copy)

    def merge_newer_checks(self, task: str, checks: Checks) -> None:
        """Append those of `checks` that are newer than the stored check of their building."""
        newer_checks = checks[checks.times > self.get_latest(task, checks.buildings).times]
        self.set(task, newer_checks.buildings, newer_checks.texts, newer_checks.times)

    def _save(self) -> None:
        checks = self._checks
        columns = {
            "signature": pa.FixedSizeListArray.from_arrays(checks.buildings.points.ravel(), 7),
            "id": pa.array(checks.buildings.ids, pa.string()),
            "text": pa.array(checks.texts, pa.string()),
            "time": checks.times,
            "task": pa.array(self._tasks, pa.string()),
            "copy": self._source_indices,
        }
        sources_json = json.dumps([asdict(source) for source in self.sources])
        buffer = io.BytesIO()
        pq.write_table(pa.table(columns, metadata={"copies": sources_json}), buffer)
        files.write_bytes(self.workspace.root / _CHECKS_FILE, buffer.getvalue())

    def _load(self, path: Path) -> None:
        table, self._checks = _read_checks(path)
        self._tasks, self._source_indices = table["task"].to_numpy(), table["copy"].to_numpy()
        self.sources = [
            CheckSource(**source) for source in json.loads(table.schema.metadata[b"copies"])
        ]

    def _load_format_1(self) -> None:
        """Load format 1, which has one file per output, named by a digest of the output's path."""
        output_paths = {
            files.compute_digest(entry.place[0]): entry.place
            for entry in self.workspace.state.outputs
        }
        for path in sorted((self.workspace.root / "checks").glob("[!.]*.parquet")):
            source_index, checks = NO_SOURCE, _read_checks(path)[1]
            if path.stem in output_paths:
                source_index = len(self.sources)
                self.sources.append(CheckSource("", output_paths[path.stem]))
            building_keys = BuildingKeys.from_signatures(
                checks.buildings.points, checks.buildings.ids
            )
            self.set(DEFAULT_TASK, building_keys, checks.texts, checks.times, source_index)


def get_store_signature(workspace: Workspace) -> tuple[int, int] | None:
    """Return a file signature that changes whenever the store does."""
    return files.get_file_signature(workspace.root / _CHECKS_FILE)


def _read_checks(path: Path) -> tuple[pa.Table, Checks]:
    try:
        with pq.ParquetFile(path) as file:
            table = file.read()
    except (OSError, pa.ArrowException):
        raise files.make_corrupt_file_error(path) from None
    signatures = table["signature"].combine_chunks()
    points = signatures.flatten().to_numpy().reshape(-1, signatures.type.list_size)
    ids, texts, times = (table[name].to_numpy() for name in ("id", "text", "time"))
    return table, Checks(BuildingKeys(points, ids), texts, times)
