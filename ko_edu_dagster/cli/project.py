"""The commands that write a project's config: `init`, `add` and `dumps`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns, load_project

app = typer.Typer()

Take = Annotated[int | None, typer.Option(metavar="N", help="Documents to read from each input, spread over it.")]
Annotate = Annotated[int | None, typer.Option(metavar="N", help="Documents to judge from each; 0 only filters it.")]


@app.command("init")
def init_project(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The project directory to create.")],
    inputs: Annotated[list[str] | None, typer.Argument(metavar="[INPUT]...", help="One source each.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="demo|ko-edu-500k", help="Start from these sources.")] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="vllm|builtin|URL", help="Default: vllm, or builtin for the demo.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The judge's model.")] = None,
    prompt: Annotated[Path | None, typer.Option(metavar="FILE", help="Other wording for the rubric.")] = None,
    text: TextColumns = None,
    format: InputFormat = None,
    take: Take = None,
    annotate: Annotate = None,
) -> None:
    """Write a commented ko-edu.toml, with one source per input."""
    from ko_edu_dagster.project import config_writer

    source_keys = {"text": text, "format": format, "take": take, "annotate": annotate}
    project = config_writer.init_project(
        directory, inputs or (), preset=preset, judge=judge, model=model, prompt=prompt, **source_keys
    )
    sources = project.config.source
    print_line(f"Wrote {project.config_path}, with the {project.config.judge.kind} judge.")
    for source in sources:
        if source.is_remote and not preset:
            print_line(f"{source.name} is remote: take = {source.take or 'all'}, annotate = {source.annotate}.")
    print_line(f"Sources: {', '.join(source.name for source in sources) or 'none yet'}.")
    print_line(f"Next: ko-edu -C {shlex.quote(str(directory))} {'run' if sources else 'add INPUT'}")


@app.command("add")
def add_sources(
    context: typer.Context,
    inputs: Inputs,
    text: TextColumns = None,
    format: InputFormat = None,
    take: Take = None,
    annotate: Annotate = None,
) -> None:
    """Append sources. Nothing before them changes, and the test split stays as it is."""
    from ko_edu_dagster.project import config_writer

    names = config_writer.add_sources(
        inputs, project=context.obj, text=text, format=format, take=take, annotate=annotate
    )
    print_line(f"Appended {', '.join(names)}. Build with `ko-edu run`, or on the UI's Status page.")


@app.command("dumps")
def add_dumps(context: typer.Context) -> None:
    """Append new Common Crawl dumps as sources, as the schedule does."""
    from ko_edu_dagster.orchestration.backfill import find_active_build
    from ko_edu_dagster.orchestration.instance.factory import open_instance
    from ko_edu_dagster.orchestration.ui.process import is_ui_running
    from ko_edu_dagster.project.dump_discovery import append_dumps

    project = load_project(context)
    with open_instance(project) as instance:
        busy = find_active_build(project, instance, has_daemon=is_ui_running(project))
    if busy:
        print_line(f"Nothing appended, because {busy} is building.")
    elif names := append_dumps(project):
        print_line(f"Appended {', '.join(names)}. Build with `ko-edu run`.")
    else:
        print_line("No new dump.")
