"""Progress reporting for the steps. Silent until a reporter is installed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

ProgressCallback = Callable[
    [float, str], None
]  # takes the completed amount and a short detail text


class ProgressReporter:
    """The default reporter, which discards everything. The CLI installs a subclass that prints."""

    def track_progress(self, title: str, total: float) -> AbstractContextManager[ProgressCallback]:
        return nullcontext(lambda completed, detail: None)

    def log_message(self, text: str) -> None:
        """Report a message to the user."""

    def report_result(self, result: object) -> None:
        """Report the result of one step of a multi-step command."""


_reporters = [ProgressReporter()]


def get_reporter() -> ProgressReporter:
    return _reporters[-1]


@contextmanager
def use_reporter(reporter: ProgressReporter) -> Iterator[None]:
    _reporters.append(reporter)
    try:
        yield
    finally:
        _reporters.pop()


def track_progress(title: str, total: float) -> AbstractContextManager[ProgressCallback]:
    return get_reporter().track_progress(title, total)


def log_message(text: str) -> None:
    get_reporter().log_message(text)
