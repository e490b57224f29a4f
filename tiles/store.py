"""The chip store: `.npy` shards and a Parquet index. It does not require GDAL.

No shard stays open or memory-mapped between reads: Windows cannot replace an open file, and macOS
limits a process to 256 file descriptors.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiles.atomic import atomic_write
from tiles.batch import ChipBatch
from tiles.errors import TilesError

INDEX_FILE = "index.parquet"


@dataclass(frozen=True)
class _Shard:
    path: str
    chip_shape: tuple[int, ...]
    data_offset: int  # byte offset of the pixel data

    @classmethod
    def from_path(cls, path: Path) -> "_Shard":
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, *_ = np.lib.format.read_array_header_1_0(file)
            if path.stat().st_size != file.tell() + math.prod(shape):
                raise ValueError("The shard is truncated.")
            return cls(str(path), shape[1:], file.tell())

    def read(self, row: int, chip: np.ndarray) -> None:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.data_offset + row * chip.size)
            if file.readinto(chip.data) != chip.size:
                raise ValueError("The shard is truncated.")


class ChipStore:
    """The stored chips, in the order of their buildings in the footprint layer.

    `store[i]` is a height x width x 4 uint8 array: red, green, blue and the footprint mask.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            with pq.ParquetFile(directory / INDEX_FILE) as index:
                self._index = index.read()
        except (OSError, pa.ArrowException):
            raise self._make_corruption_error(INDEX_FILE) from None
        self.fids, self._shard_indices, self._rows = map(self.get_column, ("fid", "shard", "row"))
        self.sides = np.stack([self.get_column("length"), self.get_column("width")], axis=1)
        self._frames = np.full((len(self.fids), 2, 3), np.nan, np.float32)  # absent in format 1
        if "frame" in self._index.column_names:
            self._frames = self.get_column("frame").reshape(-1, 2, 3)
        self.shifts = np.zeros((len(self.fids), 2))  # metres east and north; zero in format 1
        if "shift" in self._index.column_names:
            self.shifts = self.get_column("shift")
        self._shard_cache: dict[int, _Shard] = {}

    def __len__(self) -> int:
        return len(self.fids)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.take(np.array([index])).clear_missing_flags().pixels[0]

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Pickle only the directory, so that a worker process reads the shards itself."""
        return ChipStore, (self.directory,)

    def take(self, rows: np.ndarray) -> ChipBatch:
        locations = zip(self._shard_indices[rows].tolist(), self._rows[rows].tolist(), strict=True)
        pixels = np.empty(0, np.uint8)
        for index, (shard_index, row) in enumerate(locations):
            try:
                shard = self._get_shard(shard_index)
                if index == 0:
                    pixels = np.empty((len(rows), *shard.chip_shape), np.uint8)
                shard.read(row, pixels[index])
            except (FileNotFoundError, ValueError):
                raise self._make_corruption_error(
                    get_shard_path(self.directory, shard_index).name
                ) from None
        return ChipBatch(pixels, self.sides[rows], self._frames[rows])

    def get_column(self, name: str) -> np.ndarray:
        values = self._index[name].combine_chunks()
        if pa.types.is_fixed_size_list(values.type):
            return values.flatten().to_numpy().reshape(-1, values.type.list_size)
        return values.to_numpy()

    def _get_shard(self, shard_index: int) -> _Shard:
        if shard_index not in self._shard_cache:
            self._shard_cache[shard_index] = _Shard.from_path(
                get_shard_path(self.directory, shard_index)
            )
        return self._shard_cache[shard_index]

    def _make_corruption_error(self, name: str) -> TilesError:
        return TilesError(
            f"The chip store is corrupt: {self.directory / name} cannot be read. "
            "Run `roofcl tile` again."
        )


def get_shard_path(directory: Path, shard_index: int) -> Path:
    return directory / f"{shard_index:06d}.npy"


def write_shard(directory: Path, shard_index: int, chips: np.ndarray) -> None:
    with (
        atomic_write(get_shard_path(directory, shard_index)) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        # Avoid np.save: its error on a full disk does not name the cause.
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(chips))
        file.write(chips.reshape(-1).data)


def is_shard_complete(directory: Path, shard_index: int) -> bool:
    try:
        _Shard.from_path(get_shard_path(directory, shard_index))
    except (FileNotFoundError, ValueError):
        return False
    return True


def write_index(directory: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Write the index, with one row per chip.

    `columns` holds fid, shard, row, length, width, frame, shift and any other numeric columns.
    """
    arrays = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        if values.ndim == 2
        else values
        for name, values in columns.items()
    }
    with atomic_write(directory / INDEX_FILE) as temporary_path:
        pq.write_table(pa.table(arrays), temporary_path, use_dictionary=False)
