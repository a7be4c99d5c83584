"""`ko-edu annotate` and `ko-edu set-aside`: add judgements to the project's cache, and withdraw them."""

from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns

app = typer.Typer()


@app.command()
def annotate(
    context: typer.Context,
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Parquet or JSON Lines.")],
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Judge only this many documents.")] = None,
    text: TextColumns = None,
    format: InputFormat = None,
    skip_audit: Annotated[
        bool, typer.Option("--skip-audit", help="Use a judge that has not passed the audit.")
    ] = False,
) -> None:
    """Score files with the project's judge, and estimate the hours of a full run."""
    from ko_edu_dagster.project.annotate_files import annotate_with_project_judge

    summary = annotate_with_project_judge(
        inputs, output, limit=limit, text=text or (), format=format, skip_audit=skip_audit, project=context.obj
    )
    print_line(summary.describe())


@app.command("set-aside")
def set_aside_judgements(
    context: typer.Context,
    shards: Annotated[
        list[str], typer.Argument(metavar="SHARD...", help="A shard such as web/0003, a source, or judge_audit.")
    ],
) -> None:
    """Stop using the judgements of shards. They stay on disk, and the next run judges the shards again."""
    from ko_edu_dagster.project.set_aside import set_aside_shards

    judgement_count = set_aside_shards(shards, project=context.obj)
    audit = " and the passed audits" if "judge_audit" in shards else ""
    print_line(f"Set aside {judgement_count:,} judgements{audit}. `ko-edu run` requests them again.")
