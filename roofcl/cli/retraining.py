"""The labelling page's training subprocess: `finetune`, `predict` and `report`.

It takes `finetune`'s keywords as JSON, and reports progress as JSON lines. If the page's server is
killed, writing the next line fails and ends this process too.
"""

import json
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from typing import Any, TextIO

import roofcl
from roofcl import progress


class _JsonLinesReporter(progress.ProgressReporter):
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def track_progress(
        self, title: str, total: float
    ) -> AbstractContextManager[progress.ProgressCallback]:
        self.emit_event(title=title, share=0)
        return nullcontext(
            lambda completed, detail: self.emit_event(share=float(completed / total))
        )

    def log_message(self, text: str) -> None:
        self.emit_event(note=text)

    def emit_event(self, **event: object) -> None:
        print(json.dumps(event), file=self._stream, flush=True)


def retrain(keywords: dict[str, Any]) -> None:
    reporter = _JsonLinesReporter(sys.stdout)
    task_options = {name: keywords[name] for name in ("workdir", "task")}
    try:
        with progress.use_reporter(reporter), redirect_stdout(sys.stderr):
            result = roofcl.finetune(**keywords)
            output = roofcl.predict(**task_options, device=keywords["device"]).output
            reporter.emit_event(title="Writing the report", share=0)
            roofcl.report(**task_options)
    except roofcl.RoofclError as error:
        reporter.emit_event(state="failed", title=str(error))
    else:
        if rare_classes := ", ".join(result.too_rare):
            reporter.log_message(f"Classes excluded for having too few labels: {rare_classes}.")
        reporter.emit_event(state="finished", title=f"{output.name} is up to date.")


if __name__ == "__main__":
    try:
        retrain(json.loads(sys.argv[1]))
    except (KeyboardInterrupt, BrokenPipeError):
        sys.exit(1)
