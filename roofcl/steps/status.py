from footprints.columns import DEFAULT_TASK, TaskColumns
from roofcl.errors import translate_errors
from roofcl.options import TaskChoice, Workdir
from roofcl.reports.overview import Overview
from roofcl.results import StatusResult
from roofcl.workspace.workspace import Workspace


@translate_errors()
def status(*, workdir: Workdir = None, task: str | None = None) -> StatusResult:
    """Return the workspace's contents, its stale results, and the recommended next command."""
    options, workspace = TaskChoice.from_arguments(locals()), Workspace(workdir)
    if not workspace.state.chips:
        first_command = "roofcl run IMAGERY FOOTPRINTS, or roofcl tile IMAGERY FOOTPRINTS"
        return StatusResult(workspace.root, None, None, None, [], first_command)
    overview = Overview(workspace, options.task)
    model, outputs = overview.load_finetune_result(), overview.list_outputs()
    stale_chips, stale_models = (
        list(overview.describe_stale_chips()),
        list(overview.describe_stale_models()),
    )
    stale_outputs = list(overview.describe_stale_outputs())

    task_flag = "" if overview.task == DEFAULT_TASK else f" --task {overview.task}"
    retrain_commands = f"roofcl finetune{task_flag} and roofcl predict{task_flag}"
    if stale_chips:
        next_step = "roofcl run IMAGERY FOOTPRINTS again"
    elif not model:
        next_step = f"roofcl finetune{task_flag}, with --labels COLUMN if you have labels"
        next_step += f"; or roofcl label{task_flag}"
    elif stale_models:
        next_step = retrain_commands
    elif stale_outputs or not outputs:
        next_step = f"roofcl predict{task_flag}"
    else:
        check_column = TaskColumns(overview.task).checked
        next_step = (
            f"roofcl label{task_flag}; or fill in {check_column} in QGIS, then {retrain_commands}"
        )
    return StatusResult(
        workspace.root,
        overview.load_tile_result(),
        overview.load_pretrain_result(),
        model,
        outputs,
        next_step,
        sorted(overview.state.tasks),
        stale_chips + stale_models + stale_outputs,
        model.audit if model else None,
    )
