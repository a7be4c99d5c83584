"""List a filter's inputs once, in groups that a resumed run can skip without reading them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.columns import Columns, ColumnSelector
from ko_edu_dagster.sources.reading import fill_missing_ids, list_source_files, make_sources, read_files, read_source
from ko_edu_dagster.sources.rejection_summary import RejectionSummary
from ko_edu_dagster.sources.source import COMMON_CRAWL_PREFIX, HUB_PREFIX, InputFile, Source
from ko_edu_dagster.utils.hashing import hash_json

GROUP_BYTES = 16 << 20
GROUP_WET_FILES = 50

InputUnit = InputFile | Source
"""A file, or a partition of a Common Crawl dump."""


@dataclass(frozen=True)
class InputGroups:
    """Consecutive groups of input files."""

    groups: list[list[InputUnit]]
    text_columns: tuple[str, ...]
    fingerprint: str
    """Changes when any input changes."""

    def merge_groups(self) -> "InputGroups":
        """Return the same inputs as one group, for a run that cannot resume."""
        return replace(self, groups=[[unit for group in self.groups for unit in group]])

    def read_group(
        self, index: int, keep: ColumnSelector = (), skip_count: int = 0, rejections: RejectionSummary | None = None
    ) -> Iterator[Batch]:
        """Yield the documents of one group.

        Args:
            index: The group's index.
            keep: The input columns to read beside the text.
            skip_count: The number of leading documents to omit.
            rejections: Receives every batch of the group, including the skipped ones.
        """
        for batch in self._read_batches(index, keep):
            if rejections:
                rejections.add(batch)
            if skip_count < len(batch.documents):
                columns = batch.columns and batch.columns.slice(skip_count)
                yield fill_missing_ids(Batch(batch.documents.slice(skip_count), columns=columns))
            skip_count = max(skip_count - len(batch.documents), 0)

    def _read_batches(self, index: int, keep: ColumnSelector) -> Iterator[Batch]:
        columns = Columns(self.text_columns or ("text",), ("id",), keep, keep_blank=True)
        files: list[InputFile] = []
        for unit in self.groups[index]:
            if isinstance(unit, InputFile):
                files.append(unit)
            else:
                yield from read_files(files, columns)
                yield from read_source(unit, keep=keep)
                files = []
        yield from read_files(files, columns)


def list_input_groups(inputs: Sequence[str], text_columns: Sequence[str], format: str | None = None) -> InputGroups:
    """List `inputs` in groups of at least `GROUP_BYTES`, to be read as `format` with the text in `text_columns`."""
    sources = make_sources(inputs, text_columns, format)
    versioned_units = [entry for source in sources for entry in _list_versioned_units(source)]
    groups: list[list[InputUnit]] = []
    remaining_bytes = 0
    for unit, _ in versioned_units:
        if remaining_bytes <= 0:
            groups.append([])
            remaining_bytes = GROUP_BYTES
        groups[-1].append(unit)
        remaining_bytes -= unit.size if isinstance(unit, InputFile) else GROUP_BYTES
    return InputGroups(groups, sources[0].text, hash_json([version for _, version in versioned_units]))


def _list_versioned_units(source: Source) -> list[tuple[InputUnit, Any]]:
    """Pair each unit of `source` with a value that identifies its content. Dumps and Hub commits are immutable."""
    if source.path.startswith(COMMON_CRAWL_PREFIX):
        from ko_edu_dagster.sources.commoncrawl.dumps import DOWNLOAD_BACKOFF, list_wet_paths

        part_count = -(-len(list_wet_paths(source, DOWNLOAD_BACKOFF)) // GROUP_WET_FILES)
        return [(replace(source, part=part, parts=part_count), source.path) for part in range(part_count)]
    if source.path.startswith(HUB_PREFIX):
        from ko_edu_dagster.sources.hub.files import resolve_revision

        commit = resolve_revision(source.path, None)
        return [(file, (file.name, commit)) for file in list_source_files(replace(source, revision=commit))]
    if not source.is_local:
        return [(file, (file.name, file.content_key)) for file in list_source_files(source)]
    return [
        (file, (file.name, file.size, Path(file.name).stat().st_mtime_ns))
        for file in list_source_files(source, warn=True)
    ]
