"""Progress on standard error: bars in a terminal, and log lines when piped."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from roofcl.cli.formatting import format_result
from roofcl.progress import ProgressCallback, ProgressReporter

_SECONDS_BETWEEN_LINES = 15


class ConsoleReporter(ProgressReporter):
    def track_progress(self, title: str, total: float) -> AbstractContextManager[ProgressCallback]:
        return (
            _show_progress_bar(title, total)
            if sys.stderr.isatty()
            else _print_progress_lines(title, total)
        )

    def log_message(self, text: str) -> None:
        print(f"Note: {text}", file=sys.stderr, flush=True)

    def report_result(self, result: object) -> None:
        print("\n".join(format_result(result)), flush=True)


@contextmanager
def _show_progress_bar(title: str, total: float) -> Iterator[ProgressCallback]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TextColumn("{task.fields[detail]}"),
        bars.TimeRemainingColumn(),
        "left",
    )
    with bars.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task(title, total=total, detail="")
        yield lambda completed, detail: bar.update(task, completed=completed, detail=detail)


@contextmanager
def _print_progress_lines(title: str, total: float) -> Iterator[ProgressCallback]:
    first_update: tuple[float, float] | None = None  # a resumed task starts above 0
    last_print_time = time.monotonic()

    def update(completed: float, detail: str) -> None:
        nonlocal first_update, last_print_time
        now = time.monotonic()
        first_update = first_update or (now, completed)
        if now - last_print_time >= _SECONDS_BETWEEN_LINES and completed > first_update[1]:
            remaining_seconds = (
                (total - completed) * (now - first_update[0]) / (completed - first_update[1])
            )
            parts = (
                f"{completed / total:.0%}",
                detail,
                f"{remaining_seconds // 60:.0f}:{int(remaining_seconds % 60):02d} left",
            )
            print(f"{title}: {', '.join(filter(None, parts))}", file=sys.stderr, flush=True)
            last_print_time = now

    print(f"{title}...", file=sys.stderr, flush=True)
    yield update
