from pathlib import Path

from footprints.columns import DEFAULT_TASK
from roofcl.audit.scoring import refresh_audit_result
from roofcl.errors import translate_errors
from roofcl.options import (
    FilePath,
    ReportOptions,
    Workdir,
)
from roofcl.reports.overview import Overview
from roofcl.reports.page import REPORT_MARKER, render_page
from roofcl.workspace import files
from roofcl.workspace.workspace import Workspace


@translate_errors()
def report(
    *,
    workdir: Workdir = None,
    task: str | None = None,
    output: FilePath | None = None,
    overwrite: bool = ReportOptions.overwrite,
) -> Path:
    """Write a self-contained HTML report on the workspace, and return its path.

    The options are those of `roofcl report`.
    """
    options, workspace = ReportOptions.from_arguments(locals()), Workspace(workdir)
    overview = Overview(workspace, options.task)
    name = "report.html" if overview.task == DEFAULT_TASK else f"report-{overview.task}.html"
    path = options.output or workspace.root / name
    files.check_overwrite(path, REPORT_MARKER.encode(), options.overwrite)
    refresh_audit_result(workspace, overview.task)
    files.write_bytes(path, render_page(overview).encode())
    return path
