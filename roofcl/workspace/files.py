"""Workspace file operations: atomic writes, reads with clear errors, digests and locks."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from roofcl.errors import RoofclError
from tiles.atomic import atomic_write, remove_stale_temp_files


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json.dumps(value, indent=1, default=str).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        raise make_corrupt_file_error(path) from None


def make_corrupt_file_error(path: Path) -> RoofclError:
    return RoofclError(
        f"{path} is corrupt or missing. Restore it from a backup, or use another --workdir."
    )


def compute_digest(*parts: object) -> str:
    """Return a 12-character hash of `parts`, for use as a cache key."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]


def get_file_signature(path: str | Path) -> tuple[int, int] | None:
    """Return the size and mtime in nanoseconds of `path`, or None if it is not a file."""
    if not os.path.isfile(path):
        return None
    stat_result = os.stat(path)
    return stat_result.st_size, stat_result.st_mtime_ns


def normalize_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute path. It must be valid UTF-8 for GDAL, Arrow and safetensors."""
    absolute_path = os.path.abspath(os.path.expanduser(path))
    if absolute_path != (printable_path := os.fsencode(absolute_path).decode(errors="replace")):
        raise RoofclError(
            f"The path {printable_path} is not valid UTF-8. Rename that file or directory."
        )
    return Path(absolute_path)


def check_overwrite(path: Path, marker: bytes, overwrite: bool) -> None:
    """Raise RoofclError if `path` exists without roofcl's `marker`, unless `overwrite` is set.

    Also removes the temporary files that a killed run left for `path`.
    """
    remove_stale_temp_files(path.parent, path.name)
    if path.exists() and not overwrite:
        content = path.read_bytes()
        if marker not in content[:4096] + content[-65536:]:
            raise RoofclError(
                f"{path} exists, and roofcl did not write it. Choose another -o, or pass "
                "--overwrite."
            )


@contextmanager
def lock_exclusively(lock_file: Path, resource: str) -> Iterator[None]:
    """Hold `lock_file`, or raise RoofclError naming `resource` if another process holds it.

    The operating system releases the lock when its holder exits.
    """
    lock = FileLock(lock_file, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise RoofclError(
            f"Another roofcl command has locked {resource}. Wait until it finishes, or stop it."
        ) from None
    try:
        yield
    finally:
        lock.release()
