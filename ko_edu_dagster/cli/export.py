"""`ko-edu export`."""

from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line, print_table
from ko_edu_dagster.cli.import_tuning import speed_up_imports
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns
from ko_edu_dagster.errors import KoEduError

app = typer.Typer()


@app.command("export")
def export_files(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The directory for the shards.")],
    tokenizer: Annotated[
        str, typer.Option(metavar="NAME", help="A Hub model, a directory, a tokenizer.json or bytes.")
    ],
    output_format: Annotated[str, typer.Option(metavar="megatron|nanotron|parquet|jsonl")] = "megatron",
    tokens: Annotated[
        int | None, typer.Option(metavar="N", help="The token budget, best documents first. Default: everything.")
    ] = None,
    weight: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE=X", help="A source's share of the tokens; repeat it.")
    ] = None,
    min_score: Annotated[
        list[str] | None, typer.Option(metavar="[SOURCE=]X", help="The lowest `score` to export; repeat it.")
    ] = None,
    max_epochs: Annotated[int, typer.Option(metavar="N", help="How often a document may appear.")] = 1,
    seed: Annotated[int, typer.Option(metavar="N", help="The seed of the shuffle.")] = 0,
    shard_tokens: Annotated[int, typer.Option(metavar="N", help="The tokens in a shard.")] = 250_000_000,
    eos_token: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="The end-of-text token. Default: the tokenizer's own.")
    ] = None,
    text: TextColumns = None,
    format: InputFormat = None,
) -> None:
    """Mix, shuffle and tokenize documents into shards for a trainer."""
    with speed_up_imports():
        from ko_edu_dagster.export.export_corpus import export_corpus

    manifest = export_corpus(
        inputs,
        output,
        tokenizer=tokenizer,
        output_format=output_format,
        tokens=tokens,
        weights=_parse_assignments("--weight", weight or [], needs_source=True),
        min_score=_parse_assignments("--min-score", min_score or [], needs_source=False),
        max_epochs=max_epochs,
        seed=seed,
        shard_tokens=shard_tokens,
        eos_token=eos_token,
        text=text or (),
        format=format,
    )
    columns = ("available_tokens", "documents", "tokens")
    rows = [[name, *(source[column] for column in columns)] for name, source in manifest["sources"].items()]
    print_table(["source", "available tokens", "documents", "tokens"], rows)
    shard_count = len(manifest["shards"])
    print_line(
        f"Wrote {manifest['documents']:,} documents and {manifest['tokens']:,} tokens to {output}, "
        f"in {shard_count:,} {output_format} shard{'' if shard_count == 1 else 's'}"
    )


def _parse_assignments(option: str, values: list[str], *, needs_source: bool) -> dict[str, float]:
    """Return the numbers of `SOURCE=X` values by source, and that of a bare `X` under `*`."""
    numbers = {}
    for value in values:
        source, _, number = value.rpartition("=")
        try:
            numbers[source or "*"] = float(number if source or not needs_source else "")
        except ValueError:
            raise KoEduError(f"Invalid {option} {value!r}. Write it as SOURCE=NUMBER, such as wiki=0.5.") from None
    return numbers
