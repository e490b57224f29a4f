"""Run the roofcl command, in this process or in a subprocess."""

import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from unittest import mock

from roofcl.cli.app import main

ROOFCL = [sys.executable, "-m", "roofcl"]


def run_cli(*arguments):
    """Run the CLI and return (exit code, stdout, stderr). Unhandled exceptions propagate."""
    stdout, stderr, exit_code = StringIO(), StringIO(), 0
    with (
        mock.patch("sys.argv", ["roofcl", *map(str, arguments)]),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as system_exit:
            exit_code = system_exit.code
    if isinstance(exit_code, str):
        return 1, stdout.getvalue(), stderr.getvalue() + exit_code
    return exit_code, stdout.getvalue(), stderr.getvalue()


def run_python(code, *arguments, **options):
    arguments = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)
