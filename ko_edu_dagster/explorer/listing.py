"""Turn rows of the document index into list entries with a preview of their text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.explorer.document_index import get_index_path
from ko_edu_dagster.explorer.text_diff import Segment
from ko_edu_dagster.lineage.search import DocumentLocation, locate_snippet, read_stored_row
from ko_edu_dagster.project.stored_outputs import scan_tables
from ko_edu_dagster.utils.parallel import map_ordered

_PREVIEW_CHARS = 220
_CONTEXT_CHARS = 70


@dataclass(frozen=True)
class ListEntry:
    values: dict[str, Any]
    """The row of the document index."""
    preview: list[Segment]
    char_count: int | None
    """None for a rejected row, whose preview is its file and row number."""


def read_index_row(snapshot: Snapshot, location: DocumentLocation) -> dict[str, Any]:
    """Return the row of the document index at `location`."""
    rows = scan_tables(get_index_path(snapshot, location.partition))
    is_match = (pl.col("row") == location.row) & (pl.col("id").is_null() == location.is_rejected)
    return rows.filter(is_match).collect().row(0, named=True)


def build_entries(snapshot: Snapshot, rows: Sequence[dict[str, Any]], snippet: str | None = None) -> list[ListEntry]:
    """Return an entry for each of the index `rows`. A preview starts near `snippet`, and marks it, if it occurs."""

    def build_entry(row: dict[str, Any]) -> ListEntry:
        location = DocumentLocation(AssetPartition("documents", row["partition"]), row["row"], row["id"] is None)
        record = read_stored_row(snapshot, location)
        if location.is_rejected:
            return ListEntry(row, [Segment(f"{record['file']}:{record['row']}")], None)
        return ListEntry(row, _build_preview(record["text"], snippet), len(record["text"]))

    return list(map_ordered(build_entry, rows))


def _build_preview(text: str, snippet: str | None) -> list[Segment]:
    match_start, match_stop = (snippet and locate_snippet(text, snippet, _PREVIEW_CHARS)) or (0, 0)
    start = max(match_start - _CONTEXT_CHARS, 0)
    stop = start + _PREVIEW_CHARS
    return [
        Segment(("…" if start else "") + text[start:match_start]),
        Segment(text[match_start : min(match_stop, stop)], is_marked=True),
        Segment(text[match_stop:stop] + ("…" if stop < len(text) else "")),
    ]
