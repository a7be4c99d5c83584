"""`ko-edu publish`: the data set or the classifier, on the Hugging Face Hub."""

from typing import Annotated

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import load_project

app = typer.Typer()


@app.command("publish")
def publish_results(
    context: typer.Context,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="OWNER/NAME on the Hub.")],
    model: Annotated[bool, typer.Option("--model", help="Upload the classifier instead of the data set.")] = False,
    public: Annotated[
        bool, typer.Option("--public", help="Make the repository public. Each source needs a license.")
    ] = False,
) -> None:
    """Upload the data set and its card to a private repository, without the sources that have publish = false."""
    from ko_edu_dagster.project.publishing import publish

    url = publish(repo, model=model, public=public, project=load_project(context))
    print_line(f"Published {'publicly' if public else 'privately'} at {url}")
