"""Sample a file's bytes at evenly spaced offsets, identically for local and remote files."""

import os
import zipfile

from tiles.imagery import remote
from tiles.imagery.paths import get_suffix, is_url, split_subpath

_SAMPLE_COUNT = 8
_SAMPLE_BYTES = 4096


def sample_bytes(location: str) -> bytes:
    """Return the sampled bytes, or the CRC of a zip member. Empty if `location` is not a file."""
    if is_url(location):
        offsets = _compute_offsets(remote.fetch_file_size(location))
        return b"".join(
            remote.fetch_range(location, offset, _SAMPLE_BYTES).content for offset in offsets
        )
    location, subpath = split_subpath(location)
    if get_suffix(location) == ".zip":
        with zipfile.ZipFile(location) as archive:
            return archive.getinfo(subpath).CRC.to_bytes(4)
    if not os.path.isfile(location):
        return b""
    chunks = [os.fsencode(subpath)]
    with open(location, "rb", buffering=0) as file:
        for offset in _compute_offsets(os.path.getsize(location)):
            file.seek(offset)
            chunks.append(file.read(_SAMPLE_BYTES))
    return b"".join(chunks)


def _compute_offsets(file_size: int) -> list[int]:
    return [index * file_size // _SAMPLE_COUNT for index in range(_SAMPLE_COUNT)]
