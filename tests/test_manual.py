"""Tests of the commands, code and links in the docs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.docs_runner import ROOT, run_python_examples, run_tutorial
from tests.factories import read_column, run_sql


def test_tutorial_commands_succeed(tutorial_inputs):
    run_tutorial(ROOT)


def test_python_examples_run(tutorial_inputs):
    run_python_examples(ROOT)


def test_relative_link_targets_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_installed_demo_runs_beside_directories_named_like_packages(tmp_path):
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--target",
        "site",
        ROOT,
    ]
    subprocess.run(install, check=True, capture_output=True)
    for name in ("tiles", "footprints"):
        os.mkdir(name)
    script = "import tiles, roofcl.cli.app as app; print(tiles.__file__); app.main()"
    demo = ["demo", "--buildings", "36", "--epochs", "1", "--weights", "none"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    process = subprocess.run(
        [sys.executable, "-c", script, *demo], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(str(tmp_path / "site"))
    assert len(read_column("roof_class", "roofcl-demo/roofs.gpkg")) == 36
    assert (
        run_sql(
            "roofcl-demo/roofs-no-labels.gpkg", "SELECT avg(roof_class = truth) FROM buildings"
        )[0][0]
        > 0.8
    )
    assert "simclr" in Path("roofcl-demo/work/report.html").read_text()
