"""Build a command from a function and an options class, so that each option is declared once."""

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import Field, asdict, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from roofcl import progress
from roofcl.cli.help import GroupedCommand, get_help_group
from roofcl.options import DEFAULT_WORKDIR, WORKDIR_VARIABLE
from roofcl.parsing import Options, format_option_value

Function = Callable[..., Any]
EXIT_UNREADABLE_IMAGERY = 3  # exit code: completed, but some imagery was unreadable
EXIT_INTERRUPTED = 130

_WORKDIR = Annotated[
    Path | None,
    typer.Option(
        help=f"The workspace directory. Default: ${WORKDIR_VARIABLE}, else ./{DEFAULT_WORKDIR}.",
        show_default=False,
    ),
]
_JSON = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def register_command(
    app: typer.Typer, options: type[Options], example: str, *, as_json: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that registers a function as a command of `app` and prints its result.

    The function receives its declared parameters, plus the fields of `options` and `workdir` as
    keywords. `example` is shown in the help, and `as_json` adds `--json`.
    """

    def register(function: Function) -> Function:
        def invoke(json: bool = False, **arguments: Any) -> None:
            _run_and_print(lambda: function(**arguments), json)

        declared = [
            p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD
        ]
        added = [
            _build_parameter(
                option_field.name,
                _build_annotation(option_field, get_help_group(options, option_field.name)),
                _get_default(option_field),
            )
            for option_field in fields(options)
        ]
        added += [_build_parameter("workdir", _WORKDIR, None)]
        added += [_build_parameter("json", _JSON, False)] * as_json
        invoke.__signature__ = inspect.Signature(declared + added)  # type: ignore[attr-defined]
        invoke.__annotations__ = {
            parameter.name: parameter.annotation for parameter in declared + added
        }
        help_text = (
            f"{inspect.getdoc(function)}\n\n\b\nExample:\n  roofcl {function.__name__} {example}"
        )
        app.command(function.__name__, cls=GroupedCommand, help=help_text.rstrip())(invoke)
        return function

    return register


def _run_and_print(job: Callable[[], object], as_json: bool) -> None:
    from roofcl.cli.display import ConsoleReporter  # rich is not needed for --help

    display = ConsoleReporter()
    try:
        with progress.use_reporter(display):
            result = job()
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if as_json:
        print(json.dumps(asdict(result), indent=2, default=str))  # type: ignore[call-overload]
    else:
        display.report_result(result)
    if getattr(result, "unreadable", None):
        raise typer.Exit(EXIT_UNREADABLE_IMAGERY)


def _build_annotation(option_field: Field[Any], group: str) -> Any:
    name = option_field.name.replace("_", "-")
    is_negatable = option_field.default is True or option_field.type == bool | None
    flags = [f"--{name}/--no-{name}" if is_negatable else f"--{name}"]
    flags += filter(None, [option_field.metadata["flag"]])
    show_default = option_field.default not in (None, False, ()) or option_field.type is int
    value_type = str | None if option_field.metadata["parser"] else option_field.type
    help_text = option_field.metadata["help"]
    return Annotated[
        value_type,
        typer.Option(*flags, help=help_text, show_default=show_default, rich_help_panel=group),
    ]


def _get_default(option_field: Field[Any]) -> object:
    if not option_field.metadata["parser"]:
        return option_field.default
    return format_option_value(option_field.default) if option_field.default else None


def _build_parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )
