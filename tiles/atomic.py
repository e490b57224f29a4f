"""Atomic file writes: write a temporary file in the same directory, then rename it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_TEMP_PREFIX = ".partial-"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_TEMP_PREFIX}{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_stale_temp_files(directory: Path, name: str = "") -> None:
    """Remove the temporary files that a killed process left in `directory`.

    If `name` is set, remove only those for that file name and its journal.
    """
    for entry in directory.glob(f"{_TEMP_PREFIX}*"):
        if not name or entry.name.split("-", 2)[2] in (name, f"{name}-journal"):
            entry.unlink(missing_ok=True)
