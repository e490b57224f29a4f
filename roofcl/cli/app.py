"""The entry point of the `roofcl` program, and its top-level error handling."""

import io
import sys
from typing import Annotated

import typer

from roofcl import RoofclError, __version__
from roofcl.cli.commands import app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"roofcl {__version__}")
        raise typer.Exit


@app.callback()
def roofcl(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Roof types from an orthophoto, building footprints, and few or no labels.

    Try `roofcl demo`, then `roofcl run ortho.tif buildings.gpkg`.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows uses a legacy code page
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="roofcl")
    except RoofclError as error:
        sys.exit(f"Error: {error}")
