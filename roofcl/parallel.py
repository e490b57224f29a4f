"""Map a function over cells, on local threads or processes or on a Dask cluster."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from roofcl.errors import RoofclError

Result = TypeVar("Result")
_MAX_WORKERS = 12  # each holds an imagery window and its chips; more would only use more memory
_CONNECT_TIMEOUT_SECONDS = 10


def get_cpu_count() -> int:
    """Return the number of CPUs available to this process, which SLURM or taskset may limit."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def starmap_in_processes(
    function: Callable[..., Result], jobs: Iterable[tuple]
) -> Iterator[Result]:
    """Like `itertools.starmap`, but in worker processes, for a `function` that holds the GIL.

    The processes take about a second to start.
    """
    from joblib import Parallel, delayed

    pool = Parallel(
        min(get_cpu_count(), _MAX_WORKERS),
        return_as="generator",
        idle_worker_timeout=5,
        initializer=_initialise_worker,
        initargs=(os.getpid(),),
    )
    return pool(delayed(function)(*arguments) for arguments in jobs)


def _initialise_worker(parent_pid: int) -> None:
    """Make this worker ignore SIGINT and, on POSIX, exit when process `parent_pid` dies."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # on Windows, a virtual environment's launcher is the parent
        threading.Thread(target=watch_parent, daemon=True).start()


def map_unordered(
    function: Callable[..., Result],
    jobs: Iterable[tuple[int, tuple]],
    scheduler: str | None,
    interrupt: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Result]]:
    """Yield `(index, function(*arguments))` for each `(index, arguments)` of `jobs` when done.

    `scheduler` is a Dask address, or None for local threads. At most two jobs per slot are pending,
    which bounds memory. If iteration stops early, `interrupt` is called so that the running jobs
    can exit sooner.
    """
    jobs = iter(jobs)
    with _open_executor(scheduler) as (executor, slot_count):
        pending: dict[Future[Result], int] = {}
        try:
            while True:
                for index, arguments in islice(jobs, 2 * slot_count - len(pending)):
                    pending[executor.submit(function, *arguments)] = index
                if not pending:
                    return
                for future in wait(pending, return_when=FIRST_COMPLETED).done:
                    yield pending.pop(future), future.result()
        finally:
            for future in pending:
                future.cancel()
            if pending:
                interrupt()


@contextmanager
def _open_executor(scheduler: str | None) -> Iterator[tuple[Executor, int]]:
    if scheduler is None:
        thread_count = min(get_cpu_count(), _MAX_WORKERS)
        with ThreadPoolExecutor(thread_count) as pool:
            yield pool, thread_count
        return
    try:
        from distributed import Client
    except ImportError:
        raise RoofclError(
            '--scheduler needs Dask. Install the extra: pip install ".[cluster]"'
        ) from None
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise RoofclError(
            f"Cannot connect to a Dask scheduler at {scheduler}. Start one with "
            "`dask scheduler`, and its workers with `dask worker ADDRESS`."
        ) from None
    with client:
        yield client.get_executor(pure=False), max(8, sum(client.nthreads().values()))
