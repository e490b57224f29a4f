"""The schema of `workspace.json`: the latest result of each step."""

from dataclasses import dataclass, field
from typing import Any

from footprints.columns import DEFAULT_TASK
from roofcl.parsing import parse_lowercase_list
from roofcl.shapes import SHAPES

FORMAT = 2

StoredPath = list[str]  # [path relative to the workspace, absolute path]


@dataclass(frozen=True)
class LabelFile:
    """The file passed to `--labels-from`, and the options used to read it."""

    place: StoredPath
    stamp: str
    id: str | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Task:
    """A task's latest model, and its training inputs."""

    model: str
    labelling: dict[str, Any]
    imagery: dict[str, Any] | None = None
    footprints: StoredPath | None = None
    footprints_stamp: str | None = None
    has_new_checks: bool = False
    label_file: LabelFile | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Task":
        file = saved.pop("label_file", None)
        return cls(**saved, label_file=file and LabelFile(**file))


@dataclass(frozen=True)
class Output:
    """The last observed state of an output."""

    place: StoredPath
    footprints: StoredPath | None = None
    edition: str = ""
    stamp: str | None = None  # None once the file is known to be missing; "" in format 1
    classes: dict[str, list[str]] = field(default_factory=dict)  # by task
    models: dict[str, str] = field(default_factory=dict)  # model origin, by task


@dataclass(frozen=True)
class State:
    format: int = FORMAT
    chips: str | None = None
    encoder: str | None = None
    comparison: str | None = None
    tasks: dict[str, Task] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)  # most recently written last
    label_files: dict[str, LabelFile] = field(default_factory=dict)  # latest, by column
    # True if `run` pretrained the encoder automatically. Without labels, the initial weights
    # perform better.
    encoder_needs_labels: bool = False

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "State":
        if saved["format"] == 1:
            task = {
                "model": saved["model"],
                "labelling": _drop_unsupported_shapes(saved["labelling"]),
            }
            saved["tasks"] = {DEFAULT_TASK: task} if task["model"] else {}
            saved["outputs"] = [
                {"place": stored_path, "stamp": ""} for stored_path in saved["outputs"]
            ]
        tasks = {name: Task.from_json(task) for name, task in saved["tasks"].items()}
        outputs = [Output(**output) for output in saved["outputs"]]
        label_files = {
            name: LabelFile(**file) for name, file in saved.get("label_files", {}).items()
        }
        latest = saved["chips"], saved["encoder"], saved["comparison"]
        return cls(
            FORMAT, *latest, tasks, outputs, label_files, saved.get("encoder_needs_labels", False)
        )

    def get_labelling(self, task: str) -> dict[str, Any]:
        """Return the options that defined the classes of the latest model of `task`."""
        return self.tasks[task].labelling if task in self.tasks else {}

    def get_label_file(self, task: str) -> LabelFile | None:
        return self.tasks[task].label_file if task in self.tasks else None

    def resolve_task_name(self, name: str | None) -> str:
        """Return `name`, or else the only task that has a model, or else the default task."""
        return name or (next(iter(self.tasks)) if len(self.tasks) == 1 else DEFAULT_TASK)


def _drop_unsupported_shapes(labelling: dict[str, Any]) -> dict[str, Any]:
    """Remove unsupported shapes from `labelling`: format 1 allowed `many`, no longer trainable."""
    if not labelling.get("shapes"):
        return labelling
    shapes = [shape for shape in parse_lowercase_list(labelling["shapes"]) if shape in SHAPES]
    return labelling | {"shapes": shapes if len(set(shapes)) > 1 else None}
