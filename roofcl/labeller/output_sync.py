"""Synchronise checks between the workspace and its GeoPackages, in both directions."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from footprints.errors import FootprintsError
from roofcl import progress
from roofcl.data.checks import get_store_signature
from roofcl.data.chips import Chips
from roofcl.data.inputs import compute_vector_signature
from roofcl.errors import RoofclError, translate_errors

_DEBOUNCE_SECONDS = 2.0  # seconds after the last change before the output is written


class OutputSynchroniser:
    """Synchronises a task's outputs. GDAL is imported only if there is one to read or write."""

    def __init__(
        self, chips: Chips, task: str, has_gdal: bool, is_busy: Callable[[], bool]
    ) -> None:
        """Start the writer thread. It waits while `is_busy()`, when a prediction is pending."""
        self._workspace, self._id_column = chips.workspace, chips.inputs.options.id
        self._footprints = chips.inputs.footprints
        self._task, self._has_gdal, self._is_busy = task, has_gdal, is_busy
        self._file_signatures = [output.stamp for output in self._workspace.state.outputs]
        self._write_deadline: float | None = None
        self._lock, self._stop_event = threading.Lock(), threading.Event()
        self.error = ""
        self.colours: dict[str, str] = {}  # the output's class colours, by class key
        self._read_colours()
        if self._has_unwritten_checks():  # e.g. the previous server was killed
            self.schedule_write()
        self._thread = threading.Thread(target=self._run, name="outputs", daemon=True)
        self._thread.start()

    @property
    def has_pending_write(self) -> bool:
        return self._write_deadline is not None

    def read(self) -> None:
        """Import the checks that were saved in QGIS since the last synchronisation."""
        if self._read_file_signatures() != self._file_signatures and self._lock.acquire(
            blocking=False
        ):
            try:
                self._sync(write=False)
            finally:
                self._lock.release()

    def schedule_write(self) -> None:
        self._write_deadline = time.monotonic() + _DEBOUNCE_SECONDS

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        if self.has_pending_write:
            self._write()

    def _run(self) -> None:
        while not self._stop_event.wait(_DEBOUNCE_SECONDS / 8):
            if (
                self._write_deadline
                and self._write_deadline < time.monotonic()
                and not self._is_busy()
            ):
                self._write()

    def _write(self) -> None:
        deadline = self._write_deadline
        try:
            with self._lock, translate_errors():
                is_written = self._sync(write=True)
            self.error = ""
        except RoofclError as error:
            if str(error) != self.error:
                progress.log_message(f"{error} Your checks are saved in the workspace.")
            self.error, is_written = str(error), False
        if not is_written:
            self.schedule_write()
        elif self._write_deadline == deadline:
            self._write_deadline = None

    def _sync(self, write: bool) -> bool:
        if not (self._has_gdal and (file_signatures := self._read_file_signatures())):
            return True
        from roofcl.output.checks import write_checks
        from roofcl.scene.sync import sync_checks

        store, layers = sync_checks(self._workspace, None, self._id_column)
        self._file_signatures = file_signatures
        self._read_colours()
        if not write:
            return True
        target_layers = (layer for layer in layers if layer.path == self._find_target_output())
        written = [
            write_checks(self._workspace, store, layer, self._task) for layer in target_layers
        ]
        self._file_signatures = [output.stamp for output in self._workspace.state.outputs]
        return all(written)

    def _read_colours(self) -> None:
        if self._has_gdal and (path := self._find_target_output()):
            from footprints.metadata import read_geopackage_info

            with suppress(FootprintsError):  # sync_checks reports a corrupt file
                if (record := read_geopackage_info(path).metadata) and self._task in record.tasks:
                    self.colours = record.tasks[self._task].colours

    def _has_unwritten_checks(self) -> bool:
        _, checked_at = get_store_signature(self._workspace) or (0, 0)
        path = self._find_target_output()
        return path is not None and path.stat().st_mtime_ns < checked_at

    def _find_target_output(self) -> Path | None:
        """Return the task's latest output for these footprints. Other outputs are only read."""
        workspace = self._workspace
        for output in reversed(workspace.state.outputs):
            has_same_footprints = not output.footprints or workspace.is_same_path(
                output.footprints, self._footprints
            )
            path = workspace.resolve_path(output.place)
            if has_same_footprints and self._task in output.classes and path.exists():
                return path
        return None

    def _read_file_signatures(self) -> list[str | None]:
        paths = (
            self._workspace.resolve_path(output.place) for output in self._workspace.state.outputs
        )
        return [compute_vector_signature(path) if path.exists() else None for path in paths]
