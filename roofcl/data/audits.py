"""An audit's sample: roofs in a random order that is fixed at creation and stratified by class.

The sample is a prefix of that order. It is therefore a stratified random sample wherever the user
stops, and can be extended later, under another model.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from roofcl.data.matching import BuildingKeys, locate_buildings
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace

_MAX_SAMPLE_SIZE = 4000  # roofs; gives intervals of about ±1 percentage point
MIN_STRATUM_SAMPLE_SIZE = 2  # the minimum for estimating a variance

ClassTotals = dict[str, list[float]]  # per class: the building count and total area


@dataclass(frozen=True)
class Audit:
    path: Path
    buildings: BuildingKeys  # in sampling order
    strata: np.ndarray  # each building's stratum index
    drawn_at: np.ndarray  # Unix time in seconds, for each building sampled so far
    sizes: list[float]  # the building count of each stratum
    known: (
        ClassTotals  # of the buildings that a person had already classified; they are in no stratum
    )

    @property
    def sampled_buildings(self) -> BuildingKeys:
        return self.buildings[np.arange(len(self.drawn_at))]

    def extend_sample(self, count: int, timestamp: float) -> "Audit":
        count = min(count, len(self.buildings) - len(self.drawn_at))
        return replace(self, drawn_at=np.append(self.drawn_at, np.full(count, timestamp)))

    def save(self) -> None:
        arrays = self.buildings.points, self.buildings.ids, self.strata, self.drawn_at
        names = "points", "ids", "strata", "drawn_at"
        columns = {name: array.tolist() for name, array in zip(names, arrays, strict=True)}
        files.write_json(self.path, {"sizes": self.sizes, "known": self.known, **columns})

    @classmethod
    def load(cls, path: Path) -> "Audit":
        saved = files.read_json(path)
        try:
            buildings = BuildingKeys(np.array(saved["points"]), np.array(saved["ids"], object))
            strata, drawn_at = np.array(saved["strata"]), np.array(saved["drawn_at"])
            return cls(path, buildings, strata, drawn_at, saved["sizes"], saved["known"])
        except (KeyError, TypeError):
            raise files.make_corrupt_file_error(path) from None


def compute_sampling_order(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return building indices in sampling order, given each building's stratum in `strata`.

    Allocation is proportional to the square root of the stratum size. That lies between
    proportional allocation, which suits the overall accuracy, and equal allocation, which suits the
    accuracy of rare classes.
    """
    sort_keys = np.empty(len(strata))
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        ranks = np.arange(len(members))
        sort_keys[members] = (ranks >= MIN_STRATUM_SAMPLE_SIZE) * ranks / np.sqrt(len(members))
    return np.argsort(sort_keys, kind="stable")[:_MAX_SAMPLE_SIZE]


def get_next_audit_path(workspace: Workspace, task: str) -> Path:
    return (
        workspace.get_labelling_directory(task)
        / f"audit-{len(_list_audit_paths(workspace, task)) + 1:03d}.json"
    )


def find_audit(workspace: Workspace, task: str, buildings: BuildingKeys) -> Audit | None:
    """Return the latest audit of `task` whose sample is mostly among `buildings`, or None.

    The workspace may also contain audits of previous scenes.
    """
    for audit in map(Audit.load, reversed(_list_audit_paths(workspace, task))):
        if (locate_buildings(audit.sampled_buildings, buildings) >= 0).mean() > 0.5:
            return audit
    return None


def get_audited_mask(workspace: Workspace, task: str, buildings: BuildingKeys) -> np.ndarray:
    """Return a mask of the `buildings` that an audit has sampled. No model may train on them."""
    is_audited = np.zeros(len(buildings), bool)
    for audit in map(Audit.load, _list_audit_paths(workspace, task)):
        is_audited |= locate_buildings(buildings, audit.sampled_buildings) >= 0
    return is_audited


def has_audit(workspace: Workspace, task: str) -> bool:
    return bool(_list_audit_paths(workspace, task))


def _list_audit_paths(workspace: Workspace, task: str) -> list[Path]:
    return sorted(workspace.get_labelling_directory(task).glob("audit-*.json"))
