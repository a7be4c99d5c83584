"""`ko-edu score` and `ko-edu filter`."""

from pathlib import Path
from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.import_tuning import speed_up_imports
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns
from ko_edu_dagster.filtering.rule import FilterRule

app = typer.Typer()

ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="MODEL", help="A model from `ko-edu train`, or any fastText model. Default: the builtin."
    ),
]
PositiveLabelOption = Annotated[
    str | None, typer.Option(metavar="LABEL", help="For a third-party fastText model: the label of good text.")
]
DetectorsOption = Annotated[
    bool | None,
    typer.Option(
        "--detectors/--no-detectors",
        help="Cap the scores of spam and corrupt text. Default: on for a model of a shipped rubric.",
        show_default=False,
    ),
]


@app.command("score")
def run_score_command(
    inputs: Inputs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .parquet or .jsonl file.")],
    model: ModelOption = None,
    positive_label: PositiveLabelOption = None,
    detectors: DetectorsOption = None,
    text: TextColumns = None,
    format: InputFormat = None,
) -> None:
    """Write each document's id and score, in input order."""
    with speed_up_imports():
        from ko_edu_dagster.classifier.loading import load_classifier
        from ko_edu_dagster.filtering.scoring import score_corpus

        classifier = load_classifier(model, positive_label=positive_label, detectors=detectors)
    row_count = score_corpus(inputs, output, model=classifier, text=text or (), format=format)
    print_line(f"Scored {row_count:,} documents: {output}")


@app.command("filter")
def run_filter_command(
    inputs: Inputs,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE|DIR", help="A .parquet or .jsonl file, or a directory, which resumes."
        ),
    ],
    min_score: Annotated[float | None, typer.Option(metavar="X", help="Keep documents that score X or more.")] = None,
    max_score: Annotated[float | None, typer.Option(metavar="X", help="Keep documents that score X or less.")] = None,
    top: Annotated[float | None, typer.Option(metavar="FRACTION", help="Keep the best; 0.1 is a tenth.")] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="Make --top keep the lowest scores.")
    ] = False,
    model: ModelOption = None,
    positive_label: PositiveLabelOption = None,
    detectors: DetectorsOption = None,
    text: TextColumns = None,
    format: InputFormat = None,
    cascade: Annotated[
        bool, typer.Option(help="For an encoder model: send only the documents near the threshold to the encoder.")
    ] = True,
    review: Annotated[
        int, typer.Option(metavar="N", help="Also write the N documents nearest the threshold, to be labelled.")
    ] = 0,
    review_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Their .xlsx, .jsonl or .parquet file. Default: beside the output."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Restart an output directory that contains an earlier run.")
    ] = False,
) -> None:
    """Keep the documents that pass a classifier, with their score."""
    with speed_up_imports():
        from ko_edu_dagster.classifier.loading import load_classifier
        from ko_edu_dagster.filtering.filter_corpus import filter_corpus

        detectors = FilterRule(min_score, max_score, top, lower_is_better).resolve_detectors(detectors)
        classifier = load_classifier(model, positive_label=positive_label, detectors=detectors)
    summary = filter_corpus(
        inputs,
        output,
        min_score=min_score,
        max_score=max_score,
        top=top,
        lower_is_better=lower_is_better,
        model=classifier,
        text=text or (),
        format=format,
        cascade=cascade,
        review=review,
        review_file=review_file,
        overwrite=overwrite,
    )
    bound = "up to" if lower_is_better or max_score is not None else "from"
    share = f" ({summary.kept / summary.read:.1%}), {bound} a score of {summary.threshold:.4g}" if summary.read else ""
    print_line(f"Kept {summary.kept:,} of {summary.read:,} documents{share}: {output}")
    if usage := summary.cascade:
        print_line(
            f"{usage.encoder_documents / usage.documents:.1%} went to the encoder. On held-out labels, this cascade "
            f"gives the full model's decision on {usage.agreement:.1%}."
        )
        if hours := usage.project_hours(1_000_000):
            print_line(
                f"Encoder time per million documents: {hours[0]:,.2f} h, against {hours[1]:,.2f} h with --no-cascade."
            )
    if summary.review_file:
        print_line(f"Wrote the {summary.reviewed:,} nearest the threshold for review: {summary.review_file}")
        print_line("Fill in its quality_score or run `ko-edu annotate` on it, then name it last to `ko-edu train`.")
