"""The directory that stores a job's chips, encoders and models.

Each result is stored in a directory named by a digest of all its inputs. A step is therefore
complete if its directory is, and a new result never overwrites an old one. `workspace.json`
references the latest results.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from roofcl.errors import RoofclError
from roofcl.options import DEFAULT_WORKDIR, WORKDIR_VARIABLE, Workdir
from roofcl.workspace import files
from roofcl.workspace.state import FORMAT, Output, State, StoredPath, Task

MODEL_FILE = "model.safetensors"
ENCODER_FILE = "encoder.safetensors"
SAMPLE_FILE = "portrait.npz"
SUMMARY_FILE = "summary.json"  # written last: it marks a directory as complete
_STEPS = ("tile", "pretrain", "finetune", "compare")


class Workspace:
    def __init__(self, workdir: Workdir = None) -> None:
        directory = workdir or os.environ.get(WORKDIR_VARIABLE) or DEFAULT_WORKDIR
        self.root = files.normalize_path(directory)
        self.weights_directory = self.root / "weights"
        self._state_path = self.root / "workspace.json"

    @property
    def exists(self) -> bool:
        return self._state_path.exists()

    @property
    def state(self) -> State:
        if not self.exists:
            return State()
        saved = files.read_json(self._state_path)
        try:
            if saved["format"] > FORMAT:
                raise RoofclError(f"{self.root} was made by a newer roofcl. Upgrade roofcl.")
            return State.from_json(saved)
        except (KeyError, TypeError):
            raise files.make_corrupt_file_error(self._state_path) from None

    def update(self, **changes: Any) -> None:
        with self.lock_state():
            files.write_json(self._state_path, asdict(replace(self.state, **changes)))

    def get_chips_directory(self) -> Path:
        if not self.state.chips:
            raise RoofclError(
                f"There are no chips in {self.root}. Run `roofcl tile IMAGERY FOOTPRINTS` first, "
                "or select another workspace with --workdir."
            )
        return self.root / self.state.chips

    def get_model_path(self, task: str | None) -> Path:
        state = self.state
        if task_state := state.tasks.get(name := state.resolve_task_name(task)):
            return self.root / task_state.model / MODEL_FILE
        if state.tasks:
            raise RoofclError(
                f'There is no model for the task "{name}" in {self.root}. Set --task to one of: '
                f"{', '.join(state.tasks)}."
            )
        raise RoofclError(
            f"There is no model in {self.root}. Run `roofcl finetune` or `roofcl run` first, "
            "or pass a model file with --model."
        )

    def get_labelling_directory(self, task: str) -> Path:
        """Return the directory for the labelling page's classes and audits of `task`."""
        return self.root / "labelling" / task

    @contextmanager
    def lock_step(self, step: str) -> Iterator[None]:
        """Hold the lock of `step`. Tiling removes the chips, so "tile" locks all steps."""
        self.state  # noqa: B018  (rejects a corrupt or newer workspace before modifying it)
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            for name in _STEPS if step == "tile" else [step]:
                stack.enter_context(
                    files.lock_exclusively(self.root / "locks" / name, str(self.root))
                )
            yield

    def get_relative_path(self, directory: Path) -> str:
        return directory.relative_to(self.root).as_posix()

    def set_task(self, name: str, task: Task) -> None:
        with self.lock_state():
            self.update(tasks=self.state.tasks | {name: task})

    def update_task(self, name: str, **changes: Any) -> None:
        with self.lock_state():
            self.set_task(name, replace(self.state.tasks[name], **changes))

    def find_output(self, path: Path) -> Output | None:
        return next(
            (entry for entry in self.state.outputs if self.is_same_path(entry.place, path)), None
        )

    def update_output(self, path: Path, latest: bool = False, **changes: Any) -> None:
        """Register or update the output at `path`, so that its checks are read from now on.

        A missing output with the same `edition` is treated as moved to `path`.
        """
        with self.lock_state():
            outputs, existing = self.state.outputs, self.find_output(path)
            entry = replace(existing or Output([]), place=self.serialize_path(path), **changes)
            index = outputs.index(existing) if existing and not latest else len(outputs)
            updated = [
                other
                for other in [*outputs[:index], entry, *outputs[index:]]
                if other is entry or (other != existing and not self._has_moved(other, entry))
            ]
            if updated != outputs:
                self.update(outputs=updated)

    def _has_moved(self, output: Output, destination: Output) -> bool:
        return (
            output.edition == destination.edition != ""
            and not self.resolve_path(output.place).exists()
        )

    def serialize_path(self, path: str | Path) -> StoredPath:
        """Return the external `path` in relative and absolute form.

        The result stays resolvable when the workspace is moved, with or without that file.
        """
        absolute_path = Path(os.path.abspath(path))
        same_drive = absolute_path.anchor == self.root.anchor
        return [
            Path(
                os.path.relpath(absolute_path, self.root) if same_drive else absolute_path
            ).as_posix(),
            str(absolute_path),
        ]

    def resolve_path(self, stored_path: StoredPath) -> Path:
        """Return the current path for a `stored_path` from `serialize_path`."""
        from_root = Path(os.path.normpath(self.root / stored_path[0]))
        return (
            from_root
            if from_root.exists() or not Path(stored_path[1]).parent.exists()
            else Path(stored_path[1])
        )

    def is_same_path(self, stored_path: StoredPath | None, path: Path) -> bool:
        candidates = (
            (self.root / stored_path[0], self.resolve_path(stored_path)) if stored_path else ()
        )
        return any(candidate.resolve() == path.resolve() for candidate in candidates)

    def lock_state(self) -> FileLock:
        """Return the lock that guards read-modify-write access to the state and the checks."""
        return FileLock(self.root / "locks" / "state", is_singleton=True)
