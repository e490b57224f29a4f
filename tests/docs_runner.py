"""Execute the code blocks in the docs of the current checkout or of a release."""

import re
import shlex
from pathlib import Path
from unittest import mock

from roofcl.labeller.server import LabelPage
from tests.cli_runner import run_cli
from tests.factories import read_column, run_sql

ROOT = Path(__file__).parents[1]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_tutorial(root):
    lines = "".join(read_code_blocks(root / "docs/tutorial.md", "sh")).splitlines()
    run_count = 0
    for line in lines:
        with mock.patch("webbrowser.open"), mock.patch.object(LabelPage, "wait", LabelPage.close):
            exit_code, stdout, stderr = run_cli(*shlex.split(line)[1:])
        assert exit_code == 0, (line, stderr)
        run_count += (is_run := line.startswith("roofcl run"))
        if is_run and run_count == 1:
            run_sql(
                "roofs.gpkg", "UPDATE buildings SET roof_checked = truth WHERE roof_review <= 30"
            )
        if is_run and run_count == 2:
            assert "30 from roof_checked" in stdout
    assert sum(map(bool, read_column("roof_checked", "elsewhere.gpkg").values())) == 30
    assert Path("roofs.onnx").exists() and Path("roofcl-work/report.html").exists()


def run_python_examples(root):
    exec("\n".join(read_code_blocks(root / "docs/python.md", "python")), {})
    assert Path("from-python.gpkg").exists() and Path("roof.png").exists()
