"""`ko-edu trace`: one document's path through the graph."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from ko_edu_dagster.cli.console import print_error, print_line
from ko_edu_dagster.cli.options import AsJson, load_project
from ko_edu_dagster.errors import KoEduError

if TYPE_CHECKING:
    from ko_edu_dagster.lineage.trace import Matches, Trace
    from ko_edu_dagster.project.project import Project

app = typer.Typer()

_MAX_FULL_TRACES = 3


def _print_line(text: str) -> None:
    """Print `text` on one line, so that a document's line breaks cannot imitate the output's own lines."""
    print_line(" ".join(text.splitlines()))


def _print_trace(project: "Project", trace: "Trace") -> None:
    from ko_edu_dagster.lineage.trace import format_step

    _print_line(f"{trace.id or '{file}:{row}'.format(**trace.steps[0].facts)}: {trace.outcome}")
    width = max(14, *(len(step.asset) + 2 for step in trace.steps))
    for step in trace.steps:
        for index, line in enumerate(format_step(project, step)):
            _print_line(f"  {'' if index else step.asset:<{width}}{line}")
    for copy in trace.copies:
        if "match_partition" in copy.steps[-1].facts:
            _print_line(f"{'':{width + 2}}which was {format_step(project, copy.steps[-1])[0]}")
        else:
            print_line("\nThe copy that was kept:" if copy.outcome == "kept" else "\nIts match:")
            _print_trace(project, copy)


def _print_matches(project: "Project", matches: "Matches") -> None:
    from ko_edu_dagster.assets.documents import format_excerpt

    traces = matches.traces
    if len(traces) > 1 or matches.more:
        print_line(f"{'More than ' if matches.more else ''}{len(traces)} documents match.\n")
    if len(traces) <= _MAX_FULL_TRACES:
        for index, trace in enumerate(traces):
            if index:
                print_line()
            _print_trace(project, trace)
        return
    width = max(len(trace.id or "") for trace in traces)
    for trace in traces:
        origin = trace.steps[0].facts
        summary = format_excerpt(origin) if trace.id else f"{origin['file']}:{origin['row']}"
        _print_line(f"{trace.id or '':<{width}}  {trace.outcome:<8}  {summary}")
    print_line("\nTrace one of them by its id.")


@app.command("trace")
def print_traces(
    context: typer.Context,
    query: Annotated[str | None, typer.Argument(metavar="[ID|URL|FILE:ROW]", show_default=False)] = None,
    text: Annotated[str | None, typer.Option(metavar="SNIPPET", help="Find documents that contain this text.")] = None,
    as_json: AsJson = False,
) -> None:
    """Follow a document from its source, through dedup and the judge, to its split and the filter."""
    from ko_edu_dagster.lineage.trace import trace_documents

    project = load_project(context)
    matches = trace_documents(query, text=text, project=project)
    unsearched = ""
    if matches.unsearched:
        first, *others = matches.unsearched
        unsearched = f"Not built, and so not searched: {first}{f' and {len(others)} more' if others else ''}."
    if not matches.traces:
        message = (
            f"No document has the id, URL or FILE:ROW {query!r}. To search the documents' text, use --text."
            if text is None
            else "No document contains that snippet. Try fewer words; masked personal data cannot be found alone."
        )
        raise KoEduError(f"{message} {unsearched}".strip())
    if as_json:
        print_line(json.dumps({"format": 1, **asdict(matches)}, indent=1))
        return
    _print_matches(project, matches)
    if unsearched:
        print_error(unsearched)
