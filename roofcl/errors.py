"""The exception that roofcl raises for every error that a user can fix."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from footprints.errors import FootprintsError
from tiles.errors import TilesError


class RoofclError(Exception):
    """An error whose message states what is wrong, in which file, and how to fix it."""


@contextmanager
def translate_errors() -> Iterator[None]:
    """Convert imagery, footprint, OS and SQLite errors to `RoofclError`.

    Decorates each public function, so that callers have one exception type to catch.
    """
    try:
        yield
    except (TilesError, FootprintsError) as error:
        raise RoofclError(str(error)) from error
    except OSError as error:
        path_prefix = f"{error.filename}: " if error.filename else ""
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Free some disk space and run the same command to resume." * is_disk_full
        raise RoofclError(f"{path_prefix}{error.strerror or error}.{advice}") from error
    except sqlite3.Error as error:
        raise RoofclError(
            f"The GeoPackage could not be read or written ({error}), and is unchanged. Check that "
            "it is not truncated, that the disk has free space and that no other program is "
            "writing to it."
        ) from error
