"""The chip store keeps no file open between reads, as Windows and macOS require."""

import os
from pathlib import Path

import numpy as np
import pytest

from tiles import store
from tiles.errors import TilesError

linux_only = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")


def make_store(name, shard_count):
    """Create a store with two chips per shard, each filled with its index."""
    directory, indices = Path(name).resolve(), np.arange(2 * shard_count)
    chips = np.broadcast_to(indices[:, None, None, None], (2 * shard_count, 32, 32, 4)).astype(
        np.uint8
    )
    for shard in range(shard_count):
        store.write_shard(directory, shard, chips[2 * shard : 2 * shard + 2].copy())
    columns = {"fid": indices, "shard": indices // 2, "row": indices % 2}
    store.write_index(directory, columns | {"length": indices, "width": indices})
    return store.ChipStore(directory)


@linux_only
def test_no_file_stays_mapped_or_open():
    chips = make_store("chips", 3)
    assert chips.take(np.arange(6)).pixels[:, 0, 0, 0].tolist() == list(range(6))
    open_paths = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(chips.directory) not in Path("/proc/self/maps").read_text() + "".join(open_paths)


def test_large_stores_are_readable_within_file_descriptor_limit():
    resource = pytest.importorskip("resource")
    stores = [make_store(name, 140) for name in "ab"]
    rows = np.random.default_rng(0).permutation(280)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        batches = [chips.take(rows) for chips in stores]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert all((batch.pixels[:, -1, -1, -1] == rows % 256).all() for batch in batches)


def test_each_shard_header_is_parsed_once(monkeypatch):
    chips, parsed, read_magic = make_store("chips", 300), [], np.lib.format.read_magic
    monkeypatch.setattr(np.lib.format, "read_magic", lambda f: parsed.append(f) or read_magic(f))
    for _ in range(3):
        chips.take(np.arange(600))
    assert len(parsed) == 300


@pytest.mark.parametrize("length", [0, 50, 5000])
def test_truncated_shard_raises_error(length):
    chips = make_store("chips", 2)
    os.truncate(store.get_shard_path(chips.directory, 1), length)
    assert [store.is_shard_complete(chips.directory, shard) for shard in (0, 1)] == [True, False]
    with pytest.raises(TilesError, match=r"corrupt.*000001\.npy"):
        chips.take(np.arange(4))
