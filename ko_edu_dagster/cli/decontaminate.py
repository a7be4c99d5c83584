"""`ko-edu decontaminate`."""

from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.import_tuning import speed_up_imports
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns

app = typer.Typer()


@app.command("decontaminate")
def decontaminate_files(
    inputs: Inputs,
    against: Annotated[
        list[str],
        typer.Option(
            metavar="[NAME=]INPUT",
            help="An evaluation set, or one of kmmlu, haerae, click, kobest and korquad; repeat it for several.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The directory for kept.parquet and dropped.parquet.")
    ],
    against_text: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of an item; repeat it. Default: a known layout, else `text`."),
    ] = None,
    against_format: Annotated[
        str | None, typer.Option(metavar="NAME", help="As --format, for the evaluation sets.")
    ] = None,
    text: TextColumns = None,
    format: InputFormat = None,
) -> None:
    """Remove the documents that contain an item of an evaluation set."""
    with speed_up_imports():
        from ko_edu_dagster.decontamination.decontaminate import decontaminate

    summary = decontaminate(
        inputs,
        output,
        against=against,
        against_text=against_text or (),
        against_format=against_format,
        text=text or (),
        format=format,
    )
    for each in summary.evaluation_sets:
        too_short = f"; {each.too_short:,} items are too short or generic to search" if each.too_short else ""
        print_line(
            f"{each.name}: {each.found:,} of {each.items:,} items found ({each.found / each.items:.1%}), "
            f"{each.dropped:,} documents dropped{too_short}"
        )
    print_line(
        f"Total: {summary.read:,} read = {summary.rejected:,} rejected + {summary.dropped:,} dropped"
        f" + {summary.kept:,} kept"
    )
    print_line(f"Wrote {output / 'kept.parquet'} and {output / 'dropped.parquet'}")
