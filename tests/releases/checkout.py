"""Run a past release from git's history, and compare today's results with those that it saved."""

import io
import json
import os
import subprocess
import sys
import tarfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

import roofcl
from tests.docs_runner import ROOT


def extract_release(commit, directory):
    """Return `directory`, with the source and the manual of `commit` in it."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this is no clone with commit {commit} in its history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    return directory


def run_released_job(release, script_name, directory):
    """Run a script with the code in `release`, and return the directory of its files."""
    outcome = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name(script_name), release],
        cwd=directory,
        env=os.environ | {"PYTHONPATH": str(release), "ROOFCL_CACHE": str(directory / "cache")},
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 0, outcome.stderr
    return directory.rename(f"{directory}-moved")  # so that no path leads to the originals


def assert_contains(actual, expected):
    """Results may gain fields, but keep those that they had."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value)
    else:
        assert actual == expected


def assert_status_and_chips_are_unchanged():
    """Compare the workspace with the release's status.json and chips.npz."""
    saved = Path("status.json").read_text()
    original_directory = str(Path(json.loads(saved)["workdir"]).parent)
    expected = json.loads(saved.replace(original_directory, os.getcwd()))
    del expected["next_step"]  # prose may be reworded, as in `out_of_date`
    actual = json.loads(json.dumps(asdict(roofcl.status()), default=str))
    assert len(actual["out_of_date"]) == len(expected.pop("out_of_date", actual["out_of_date"]))
    assert_contains(actual, expected)
    chips, saved = roofcl.open_chips(), np.load("chips.npz")
    np.testing.assert_array_equal([chips[n] for n in range(len(chips))], saved["pixels"])
    np.testing.assert_array_equal(chips.fids, saved["fids"])
    np.testing.assert_array_equal(chips.sides, saved["sides"])
