"""The columns that roofcl adds to the user's layer."""

from collections.abc import Iterable

DEFAULT_TASK = "roof"
STATUS = "roof_status"
SHIFTS = "roof_shift_x", "roof_shift_y"
RIDGE, FLAT_FRACTION, COLOUR = "roof_ridge", "roof_flat_share", "roof_colour"
VISIBLE_FRACTION, SOLAR_FRACTION = "roof_visible_share", "roof_solar_share"
MEASUREMENTS = RIDGE, FLAT_FRACTION, COLOUR, VISIBLE_FRACTION, SOLAR_FRACTION
SHARED_COLUMNS = (STATUS, *SHIFTS, *MEASUREMENTS)  # common to all tasks


class TaskColumns:
    """The column names of one task."""

    def __init__(self, task: str) -> None:
        self.predicted = f"{task}_class"
        self.confidence = f"{task}_confidence"
        self.review = f"{task}_review"
        self.checked = f"{task}_checked"
        self.final = f"{task}_final"
        self.source = f"{task}_source"
        self.fixed = list(vars(self).values())
        self.probability_prefix = f"{task}_p_"

    def get_probability_columns(self, classes: Iterable[str]) -> list[str]:
        return [self.probability_prefix + name for name in classes]

    def find_classes(self, columns: Iterable[str]) -> list[str]:
        """Return the classes that have a probability column in `columns`."""
        prefix = self.probability_prefix
        return [name.removeprefix(prefix) for name in columns if name.startswith(prefix)]


def detect_tasks(columns: Iterable[str]) -> list[str]:
    """Return the tasks whose status, class, checked and final columns are all in `columns`.

    Only an output, or an export of one, has all these names.
    """
    columns = list(columns)
    tasks = (name.removesuffix("_checked") for name in columns if name.endswith("_checked"))
    return [
        task
        for task in tasks
        if {STATUS, TaskColumns(task).predicted, TaskColumns(task).final} <= set(columns)
    ]


def find_managed_columns(columns: Iterable[str], tasks: Iterable[str]) -> list[str]:
    """Return those of `columns` whose names roofcl uses for `tasks`, ignoring case."""
    task_columns = list(map(TaskColumns, tasks))
    fixed_names = (
        {*SHARED_COLUMNS, *(name for task in task_columns for name in task.fixed)}
        if task_columns
        else set()
    )
    prefixes = tuple(task.probability_prefix for task in task_columns)
    return [
        name for name in columns if name.lower() in fixed_names or name.lower().startswith(prefixes)
    ]
