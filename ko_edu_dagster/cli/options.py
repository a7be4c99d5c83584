"""Arguments that several commands share."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ko_edu_dagster.project.project import Project

Inputs = Annotated[
    list[str],
    typer.Argument(metavar="INPUT...", help="Files, directories, globs, hf://datasets/OWNER/NAME or cc://DUMP."),
]
TextColumns = Annotated[
    list[str] | None,
    typer.Option("--text", metavar="COLUMN", help="The column that holds the text; repeat it to join several."),
]
InputFormat = Annotated[
    str | None,
    typer.Option(
        "--format",
        metavar="NAME",
        help="Input format, where the file extension does not determine it: lines, text, jsonl, csv, tsv...",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def load_project(context: typer.Context) -> "Project":
    """Return the project that -C, $KO_EDU_PROJECT or the current directory names."""
    from ko_edu_dagster.project.project import Project

    return Project(context.obj)


def format_command_line(project: "Project", command: str) -> str:
    """Return a command line for the user to copy, which also works when the environment is not activated."""
    program = "ko-edu" if shutil.which("ko-edu") else str(Path(sys.executable).with_name("ko-edu"))
    return shlex.join([program, "-C", str(project.root), command])
