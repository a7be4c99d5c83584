"""Trace documents through every asset that declares a `TraceSpec`."""

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.build.trace_spec import Step, TracedDocument
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.lineage.search import (
    DocumentLocation,
    find_by_name,
    find_by_snippet,
    get_document_ids,
    get_searchable_partitions,
    read_stored_row,
)
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.project.row_filters import get_row_filters
from ko_edu_dagster.project.stored_outputs import get_readable_manifest

MAX_MATCHES = 20


@dataclass(frozen=True)
class Trace:
    id: str | None
    """None for a rejected row."""
    outcome: Literal["rejected", "dropped", "kept", "read"]
    """`dropped` by any row filter; `read` until the document has been deduplicated."""
    steps: list[Step]
    copies: list["Trace"] = field(default_factory=list)
    """For a duplicate, the trace of the kept document; otherwise empty."""


@dataclass(frozen=True)
class Matches:
    traces: list[Trace]
    more: bool
    """Whether further documents match."""
    unsearched: list[str]
    """The partitions of `documents` that are not built."""


def trace_documents(
    query: str | None = None, *, text: str | None = None, project: ProjectPath = None, limit: int = MAX_MATCHES
) -> Matches:
    """Find documents and trace each through the graph.

    Args:
        query: An id, a URL or `FILE:ROW`.
        text: Instead of `query`, a snippet that the documents contain.
        project: The project directory; default: found as the command finds it.
        limit: The maximum number of documents to trace.

    Raises:
        KoEduError: Neither or both of `query` and `text` are given.
    """
    term = query if text is None else text
    if not term or (query is not None and text is not None):
        raise KoEduError("Name one document: give its id, its URL or FILE:ROW, or else --text SNIPPET.")
    if term.encode(errors="replace").decode() != term:
        raise KoEduError("The query is not valid Unicode. Set the terminal to UTF-8 and type it again.")
    snapshot = Snapshot(Project(project))
    locations = list(islice((find_by_name if text is None else find_by_snippet)(snapshot, term), limit + 1))
    searchable = set(get_searchable_partitions(snapshot))
    unsearched = [str(partition) for partition in snapshot.graph.partitions["documents"] if partition not in searchable]
    traces = [trace_with_copies(snapshot, location) for location in locations[:limit]]
    return Matches(traces, len(locations) > limit, unsearched)


def trace_with_copies(snapshot: Snapshot, location: DocumentLocation) -> Trace:
    """Trace the document at `location` and, if it is a duplicate, the document that it was dropped for."""
    trace = trace_location(snapshot, location)
    match = get_match_location(snapshot, trace)
    return replace(trace, copies=[trace_location(snapshot, match)]) if match else trace


def get_match_location(snapshot: Snapshot, trace: Trace) -> DocumentLocation | None:
    """Return the match of the duplicate `trace`; None for any other document, or if the match was removed since."""
    if "match_partition" not in (values := trace.steps[-1].facts):
        return None
    partition, row = AssetPartition("documents", values["match_partition"]), values["match_row"]
    manifest = get_readable_manifest(snapshot, partition) if partition in snapshot.graph.edges else None
    if not manifest or row >= manifest.metadata["documents"]:
        return None
    is_unchanged = get_document_ids(snapshot, partition, pl.Series([row]))[0] == values["duplicate_of"]
    return DocumentLocation(partition, row) if is_unchanged else None


def trace_location(snapshot: Snapshot, location: DocumentLocation) -> Trace:
    """Trace the document or rejected row at `location`, without its matches."""
    record = read_stored_row(snapshot, location)
    document_id = None
    if not location.is_rejected:
        document_id = get_document_ids(snapshot, location.partition, pl.Series([location.row]))[0]
    steps: dict[str, Step] = {}
    document = TracedDocument(document_id, location.partition, location.row, record, steps)
    row_filters = [asset.name for asset in get_row_filters(snapshot.project)]
    for asset in snapshot.graph.ordered_assets:
        if asset.trace and (step := asset.trace.look_up(snapshot, document)):
            steps[asset.name] = step
            if location.is_rejected:
                return Trace(None, "rejected", [step])
            # Every later asset reads only what the first row filter kept.
            if asset.name == row_filters[0] and not step.facts.get("kept"):
                return Trace(document_id, "dropped" if step.facts else "read", list(steps.values()))
    is_dropped = any(steps[name].facts.get("kept") is False for name in row_filters if name in steps)
    return Trace(document_id, "dropped" if is_dropped else "kept", list(steps.values()))


def format_step(project: Project, step: Step) -> list[str]:
    """Return plain-text lines for `step`: what the asset did with the document, and why it is not fresh."""
    trace = project.graph.assets[step.asset].trace
    lines = trace.format_lines(step.facts) if trace and step.facts else []
    if step.status == "missing":
        lines.append("not built yet")
    elif step.status != "fresh":
        lines.append(f"{step.status}: {step.reason}" + ("; shown as last built" if step.facts else ""))
    return lines
