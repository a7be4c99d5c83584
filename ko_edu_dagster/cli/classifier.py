"""`ko-edu train`."""

import re
from typing import Annotated

import typer

from ko_edu_dagster.classifier.encoder.settings import DEFAULT_BASE_MODEL
from ko_edu_dagster.classifier.registry import CLASSIFIER_KINDS
from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import InputFormat, Inputs, TextColumns
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange

app = typer.Typer()


@app.command("train")
def train_command(
    inputs: Inputs,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="MODEL", help="The model file, or a directory for it.")
    ],
    kind: Annotated[str, typer.Option(metavar="|".join(CLASSIFIER_KINDS), help="The kind of classifier.")] = "ngram",
    text: TextColumns = None,
    input_format: InputFormat = None,
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column that holds the labels.")] = "quality_score",
    scale: Annotated[
        str | None, typer.Option(metavar="LOWEST-HIGHEST", help="The rubric's scale, if it is neither 0-4 nor 1-5.")
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(metavar="CHARS", help="How much of each text to learn from. Default: what the judge saw."),
    ] = None,
    detectors: Annotated[
        bool | None,
        typer.Option(
            "--detectors/--no-detectors",
            help="Whether the spam and corruption detectors cap this model's scores by default. Default: yes, for "
            "quality_score on the scale 0-4 or 1-5.",
        ),
    ] = None,
    base_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"For an encoder: a Hub id or a directory. Default: {DEFAULT_BASE_MODEL}."),
    ] = None,
    revision: Annotated[
        str | None, typer.Option(metavar="COMMIT", help="The base model's branch, tag or commit on the Hub.")
    ] = None,
    fine_tune: Annotated[
        bool | None,
        typer.Option(
            "--fine-tune/--no-fine-tune",
            help="For an encoder: try fine-tuning, and keep it if it is better. Default: on a GPU only.",
        ),
    ] = None,
) -> None:
    """Fit a classifier to labelled texts.

    Where a text occurs twice, the later input's label counts, so name a scored review file last.
    """
    from ko_edu_dagster.classifier.training import train_classifier

    options = {"base_model": base_model, "revision": revision, "fine_tune": fine_tune}
    trained = train_classifier(
        inputs,
        output,
        kind=kind,
        scale=_parse_score_range(scale),
        window=window,
        text=text or (),
        label=label,
        detectors=detectors,
        format=input_format,
        options={name: value for name, value in options.items() if value is not None},
    )
    counts = trained.label_counts
    distribution = ", ".join(f"{score}: {count:,}" for score, count in counts.items())
    print_line(f"Trained on {sum(counts.values()):,} labels ({distribution}), on the scale {trained.scale}.")
    print_line(f"Learnt from the first {trained.window:,} characters of each text.")
    print_line(f"Wrote the {kind} model {trained.path}")


def _parse_score_range(argument: str | None) -> ScoreRange | None:
    if argument is None:
        return None
    if not (match := re.fullmatch(r"\s*(-?[0-9]{1,3})\s*[-~]\s*([0-9]{1,3})\s*", argument)):
        raise KoEduError(f"--scale takes the lowest score and the highest, such as 0-5, not {argument!r}.")
    return ScoreRange(int(match[1]), int(match[2]))
