"""A workspace's chips and their tiling metadata. This module does not require GDAL."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from footprints.labels import find_column, normalize_column
from roofcl.data.inputs import ImageryId, Inputs, compute_vector_signature
from roofcl.data.matching import BuildingKeys
from roofcl.errors import translate_errors
from roofcl.options import Workdir
from roofcl.workspace import files
from roofcl.workspace.workspace import SUMMARY_FILE, Workspace
from tiles.batch import ChipBatch
from tiles.framing import ChipSpec
from tiles.store import ChipStore

STATUSES_FILE = "statuses.npy"
ATTRIBUTES_FILE = "attributes.parquet"


class Chips(ChipStore):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace.get_chips_directory())
        self.workspace = workspace
        self.summary = summary = files.read_json(self.directory / SUMMARY_FILE)
        summary["inputs"]["options"].setdefault("align", False)  # format 1 had no alignment
        self.inputs = Inputs.from_json(summary["inputs"], workspace)
        self.spec = ChipSpec(**summary["spec"])
        self.content_digest: str = summary["content"]  # a digest of the pixels
        self.geometry_digest: str = summary["geometry"]  # a digest of the footprints
        self.imagery = ImageryId.from_chips_summary(summary)
        self.imagery_version: str | None = summary.get("imagery_version")
        self.sample: int | None = summary["sample"]
        self.unreadable: list[str] = summary["result"]["unreadable"]

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return type(self), (self.workspace,)

    @property
    def signatures(self) -> np.ndarray:
        return self.get_column("signature")

    @property
    def positions(self) -> np.ndarray:
        """Each building's geocentric position (n, 3), in metres."""
        return self.signatures[:, :3]

    @property
    def building_keys(self) -> BuildingKeys:
        id_column = self.inputs.options.id
        return BuildingKeys.from_signatures(
            self.signatures, self.read_text_column(id_column) if id_column else None
        )

    @property
    def columns(self) -> list[str]:
        """The names of the footprints' columns that could contain labels."""
        with self._open_attributes() as parquet_file:
            return parquet_file.schema_arrow.names

    def read_text_column(self, name: str) -> np.ndarray:
        column = find_column(name, self.columns, self.inputs.footprints.name)
        with self._open_attributes() as parquet_file:
            return normalize_column(parquet_file.read([column])[column])

    def has_current_attributes(self) -> bool:
        """Return True if the attributes were copied after the footprints were last modified."""
        try:
            stored_signature = (
                pq.read_schema(self.directory / ATTRIBUTES_FILE).metadata[b"stamp"].decode()
            )
        except (OSError, pa.ArrowException):
            return False
        return stored_signature == compute_vector_signature(self.inputs.footprints)

    @contextmanager
    def _open_attributes(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.directory / ATTRIBUTES_FILE) as parquet_file:
                yield parquet_file
        except (OSError, pa.ArrowException):
            raise files.make_corrupt_file_error(self.directory / ATTRIBUTES_FILE) from None

    def read_statuses(self) -> np.ndarray:
        """Return the status of every tiled building, whether or not it has a chip."""
        try:
            return np.load(self.directory / STATUSES_FILE)
        except (OSError, ValueError, EOFError):
            raise self._make_corruption_error(STATUSES_FILE) from None


class InitialChips(Chips):
    """The initially extracted sample, for pretraining. Later checks do not change it."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        shard_count, self.content_digest = self.summary.get("first_cut") or (
            np.inf,
            self.content_digest,
        )
        self._initial_rows = np.flatnonzero(self.get_column("shard") < shard_count)

    def __len__(self) -> int:
        return len(self._initial_rows)

    def take(self, rows: np.ndarray) -> ChipBatch:
        return super().take(self._initial_rows[rows])


@translate_errors()
def open_chips(workdir: Workdir = None) -> Chips:
    """Open the chips that `tile` stored in `workdir`.

    The result has a length and `.fids`. `[i]` is a height x width x 4 uint8 array: red, green,
    blue, and the footprint's mask.
    """
    return Chips(Workspace(workdir))
