"""`ko-edu correct`: set a document's score in place of the judge's."""

from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.errors import KoEduError

app = typer.Typer()


@app.command("correct")
def correct_score(
    context: typer.Context,
    document_id: Annotated[str, typer.Argument(metavar="ID", help="A judged document's id.")],
    score: Annotated[int | None, typer.Argument(metavar="[SCORE]", help="On the rubric's scale.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Restore the judge's score.")] = False,
) -> None:
    """Set a document's score in the data set. It is stored in corrections.jsonl, and survives every rebuild."""
    from ko_edu_dagster.project.corrections import set_correction

    if undo == (score is not None):
        raise KoEduError("Give either a SCORE or --undo.")
    set_correction(document_id, score, project=context.obj)
    outcome = "has the judge's score again" if undo else f"now has the score {score}"
    print_line(f"{document_id} {outcome}. `ko-edu run` rebuilds the splits and the classifier, with no judging.")
