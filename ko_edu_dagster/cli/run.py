"""`ko-edu run`: say what it will cost, build what is missing or stale, and sum up."""

import time
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import format_command_line, load_project
from ko_edu_dagster.utils.progress import format_duration

app = typer.Typer()


@app.command("run")
def run_build(
    context: typer.Context,
    until: Annotated[str | None, typer.Option(metavar="ASSET", help="Stop after this asset.")] = None,
    partition: Annotated[
        str | None, typer.Option(metavar="KEY", help="Only this partition or source, and what it needs.")
    ] = None,
    skip_audit: Annotated[bool, typer.Option("--skip-audit", help="Judge without passing the audit.")] = False,
    rejudge: Annotated[bool, typer.Option("--rejudge", help="Allow invalidating over 10,000 judgements.")] = False,
    redraw_test: Annotated[bool, typer.Option("--redraw-test", help="Draw a new test split.")] = False,
) -> None:
    """Build what is missing or stale. The runs show in the UI."""
    from ko_edu_dagster.build.snapshot import Snapshot
    from ko_edu_dagster.cli.summary import print_results
    from ko_edu_dagster.orchestration.runner import run_project

    started = time.monotonic()
    built = run_project(
        context.obj, until=until, partition=partition, skip_audit=skip_audit, rejudge=rejudge, redraw_test=redraw_test
    )
    duration = format_duration(time.monotonic() - started)
    print_line(
        f"Partitions built: {len(built):,}, in {duration}." if built else "Everything is fresh; nothing to build."
    )
    project = load_project(context)
    print_results(Snapshot(project))
    print_line(f"Open the UI with: {format_command_line(project, 'ui')}")
