"""`ko-edu dedup`."""

from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.import_tuning import speed_up_imports
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns
from ko_edu_dagster.dedup.settings import DEFAULT_MIN_SIMILARITY
from ko_edu_dagster.dedup.summary import InputSummary

app = typer.Typer()


@app.command("dedup")
def deduplicate_inputs(
    inputs: Inputs,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The directory for kept.parquet and dropped.parquet.")
    ],
    text: TextColumns = None,
    input_format: InputFormat = None,
    keep_numbers: Annotated[
        bool,
        typer.Option(
            "--keep-numbers/--fold-numbers", help="Distinguish texts by their numbers, or treat all as equal."
        ),
    ] = True,
    min_similarity: Annotated[
        float,
        typer.Option(
            metavar="X", help="Drop a document at this Jaccard similarity or more; 1 drops exact copies only."
        ),
    ] = DEFAULT_MIN_SIMILARITY,
) -> None:
    """Remove near-duplicates, keeping the earliest copy."""
    with speed_up_imports():
        from ko_edu_dagster.dedup.deduplicate import deduplicate

    summary = deduplicate(
        inputs,
        output_directory,
        text=text or (),
        fold_numbers=not keep_numbers,
        min_similarity=min_similarity,
        format=input_format,
    )
    if len(summary.inputs) > 1:
        for input_summary in summary.inputs:
            print_line(f"{input_summary.input}: {_format_counts(input_summary)}")
            for other_input, count in input_summary.duplicates_of.most_common():
                if other_input != input_summary.input:
                    print_line(f"  {count:,} matched in {other_input}")
    print_line(f"Total: {_format_counts(summary)}")
    if summary.largest_clusters:
        print_line("Largest clusters, by the kept document:")
    for cluster in summary.largest_clusters:
        location = f"{cluster.file}:{cluster.row}"
        print_line(f"  {cluster.size:,} documents: {cluster.id}" + ("" if cluster.id == location else f" ({location})"))
    print_line(f"Wrote {output_directory / 'kept.parquet'} and {output_directory / 'dropped.parquet'}")


def _format_counts(summary: InputSummary) -> str:
    return (
        f"{summary.read:,} read = {summary.rejected:,} rejected"
        f" + {summary.dropped:,} dropped ({summary.rate:.1%}) + {summary.kept:,} kept"
    )
