"""Cache an audit's metrics next to it, so that `status` and `predict` need not recompute them."""

from dataclasses import asdict

from roofcl.results import AuditResult
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace

_METRICS_FILE = "figures.json"


def save_audit_metrics(
    workspace: Workspace,
    task: str,
    model_origin: str,
    metrics: AuditResult | None,
    chips_digest: str,
) -> None:
    """Save `metrics` for `task`, keyed by `model_origin` and `chips_digest`."""
    saved = {"model": model_origin, "chips": chips_digest, "figures": metrics and asdict(metrics)}
    files.write_json(workspace.get_labelling_directory(task) / _METRICS_FILE, saved)


def load_audit_metrics(workspace: Workspace, task: str, chips_digest: str) -> AuditResult | None:
    """Return the saved metrics, or None unless they match the task's model and `chips_digest`."""
    path, task_state = (
        workspace.get_labelling_directory(task) / _METRICS_FILE,
        workspace.state.tasks.get(task),
    )
    if not (task_state and path.exists()):
        return None
    saved = files.read_json(path)
    try:
        are_current = task_state.model.endswith(saved["model"]) and saved["chips"] == chips_digest
        return AuditResult.from_json(saved["figures"]) if are_current and saved["figures"] else None
    except (KeyError, TypeError):
        raise files.make_corrupt_file_error(path) from None
