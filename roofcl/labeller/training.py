"""Fine-tune and predict in a subprocess, so that labelling can continue."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from roofcl import progress

_TRAINING_MODULE = "roofcl.cli.retraining"


@dataclass(frozen=True)
class TrainingProgress:
    state: Literal["idle", "running", "finished", "failed"] = "idle"
    title: str = ""  # the current stage, or the outcome once finished
    share: float = 0.0
    notes: list[str] = field(default_factory=list)


class TrainingProcess:
    def __init__(self) -> None:
        self.progress = TrainingProgress()
        self._process: subprocess.Popen[str] | None = None

    @property
    def is_running(self) -> bool:
        return self.progress.state == "running"

    def start(self, keywords: Mapping[str, object]) -> None:
        """Start the subprocess with `keywords` for `finetune`, unless it is already running."""
        if self.is_running:
            return
        self.progress = TrainingProgress("running", "Starting")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _TRAINING_MODULE, json.dumps(keywords, default=str)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        threading.Thread(target=self._read_progress, args=[self._process], daemon=True).start()

    def stop(self) -> None:
        """Terminate the subprocess. The next training run resumes from its last checkpoint."""
        if process := self._process:
            self._process = None
            process.terminate()
            process.wait()
            self.progress = TrainingProgress()

    def _read_progress(self, process: "subprocess.Popen[str]") -> None:
        reported = self.progress
        with process:
            for line in process.stdout or ():
                update = json.loads(line)
                if message := update.pop("note", None):
                    progress.log_message(message)
                    update["notes"] = [*reported.notes, message]
                reported = replace(reported, **update)
                if process is self._process and reported.state == "running":
                    self.progress = reported
        if reported.state == "running":
            reported = replace(
                reported,
                state="failed",
                title="Training exited unexpectedly. See the terminal for the error.",
            )
        if process is self._process:
            self.progress = reported
