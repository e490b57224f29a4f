"""The exception that this package raises for invalid input."""

from collections.abc import Iterable
from itertools import islice

DATA_SOURCES_HINT = "See docs/sources.md for open data sources."


class FootprintsError(Exception):
    """Invalid input. The message names the problem, the file and the remedy."""


def format_list(names: Iterable[object], max_count: int = 30) -> str:
    """Join `names` with commas for a message, truncating the list after `max_count` items."""
    items = [str(name) for name in islice(names, max_count + 1)]
    return ", ".join(items[:max_count]) + (", ..." if len(items) > max_count else "")
