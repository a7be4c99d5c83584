"""The entry point: registers the commands, and prints a KoEduError as one message."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli import (
    annotate,
    classifier,
    correct,
    decontaminate,
    dedup,
    engine,
    export,
    filtering,
    project,
    publish,
    run,
    status,
    trace,
    ui,
)
from ko_edu_dagster.cli.console import enable_console_logging, print_error, print_line
from ko_edu_dagster.errors import KoEduError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for commands in (
    project,
    run,
    ui,
    status,
    trace,
    correct,
    annotate,
    publish,
    dedup,
    classifier,
    filtering,
    decontaminate,
    export,
):
    app.add_typer(commands.app)
app.add_typer(engine.app, name="engine")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print_line(f"ko-edu {version('ko-edu-dagster')}")
        raise typer.Exit


@app.callback()
def select_project(
    context: typer.Context,
    directory: Annotated[
        Path | None,
        typer.Option("-C", metavar="DIR", help="The project. Default: $KO_EDU_PROJECT, else . or data/."),
    ] = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Deduplicate Korean text, judge it, distil a classifier and filter corpora."""
    context.obj = directory


def main() -> None:
    enable_console_logging()
    try:
        app(prog_name="ko-edu")
    except (KoEduError, OSError) as error:
        file_message = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        print_error(f"Error: {file_message or error}")
        sys.exit(1)
