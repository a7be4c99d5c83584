"""Deduplicate files, without a project: load, compute signatures, decide, and write."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from ko_edu_dagster.dedup.block_file import BlockFiles, split_into_blocks, write_blocks
from ko_edu_dagster.dedup.compute_signatures import compute_signatures
from ko_edu_dagster.dedup.key_index import KeyIndex
from ko_edu_dagster.dedup.lsh import KEPT, deduplicate_block
from ko_edu_dagster.dedup.settings import DEFAULT_MIN_SIMILARITY, LARGEST_CLUSTER_COUNT
from ko_edu_dagster.dedup.spill_files import SpillDirectory, SpillFile
from ko_edu_dagster.dedup.summary import Cluster, InputSummary, Summary
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, Batch
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.sources.source import Input, Inputs, to_string_list
from ko_edu_dagster.utils.arrow_buffers import from_numpy
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress
from ko_edu_dagster.writers.columns import get_unused_column_name
from ko_edu_dagster.writers.tables import TableWriter, open_table_writer, unify_schemas

DROPPED_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("duplicate_of", pa.string()),
        ("similarity", pa.float64()),
        ("file", pa.string()),
        ("row", pa.int64()),
        ("duplicate_of_file", pa.string()),
        ("duplicate_of_row", pa.int64()),
    ]
)
_CLUSTER_SIZE = pa.field("cluster_size", pa.int64())
_EMPTY_KEPT_SCHEMA = pa.schema([DOCUMENTS_SCHEMA.field("id"), DOCUMENTS_SCHEMA.field("text"), _CLUSTER_SIZE])
_LOCATION_COLUMNS = ["id", "file", "row"]


def deduplicate(
    inputs: Inputs,
    output: Input,
    *,
    text: str | Sequence[str] = (),
    fold_numbers: bool = False,
    min_similarity: float = DEFAULT_MIN_SIMILARITY,
    format: str | None = None,
) -> Summary:
    """Drop each document that resembles an earlier, kept one.

    Args:
        inputs: Files, directories, globs, remote addresses or tables, in order of priority.
        output: The directory for `kept.parquet` and `dropped.parquet`.
        text: The text column, or several to join. The default is `text`.
        fold_numbers: Treat all numbers as equal.
        min_similarity: The least Jaccard similarity at which a document is dropped; 1 requires identical text.
        format: The inputs' format, where the file extension does not determine it.

    Returns:
        The document counts, in total and per input, and the largest clusters.

    Raises:
        KoEduError: An argument is invalid, an input is unreadable, or the output would overwrite an input.
    """
    paths, output_directory = to_string_list(inputs), Path(output).expanduser()
    _validate_arguments(paths, output_directory, min_similarity, format)
    readers = [read_inputs([path], text=to_string_list(text), keep="all", format=format) for path in paths]
    summaries = [InputSummary(str(path)) for path in paths]

    with (
        open_table_writer(output_directory / "dropped.parquet", DROPPED_SCHEMA) as write_dropped,
        open_table_writer(output_directory / "kept.parquet", _EMPTY_KEPT_SCHEMA) as write_kept,
        TemporaryDirectory(prefix=".dedup-", dir=output_directory) as work_directory,
    ):
        spill = SpillDirectory(Path(work_directory))
        matcher = _Matcher(Path(work_directory), min_similarity, summaries, write_dropped)
        blocks = split_into_blocks(
            _add_signatures(spill.spill_batches(_read_batches(readers, summaries)), fold_numbers)
        )
        # One thread decides on each block in order, while the others compute the next signatures.
        deque(map_ordered(matcher.add_block, blocks, ThreadPoolExecutor(1), ahead=2), maxlen=0)
        _write_kept_rows(spill.files, matcher.cluster_sizes, write_kept)
        largest_clusters = matcher.find_largest_clusters()

    return Summary(
        "all",
        sum(summary.read for summary in summaries),
        sum(summary.rejected for summary in summaries),
        sum((summary.duplicates_of for summary in summaries), Counter()),
        summaries,
        largest_clusters,
    )


def _validate_arguments(
    paths: Sequence[str], output_directory: Path, min_similarity: float, format: str | None
) -> None:
    if not (isinstance(min_similarity, int | float) and 0 < min_similarity <= 1):
        raise KoEduError(f"min_similarity must be greater than 0 and at most 1; got {min_similarity!r}.")
    if output_directory.exists() and not output_directory.is_dir():
        raise KoEduError(f"The output {output_directory} is a file. Name a directory for the two Parquet files.")
    if not paths:
        raise KoEduError("inputs is empty. Name at least one input to deduplicate.")
    for name in ("kept.parquet", "dropped.parquet"):
        refuse_overwrite(paths, output_directory / name, format)


def _read_batches(readers: Sequence[Iterator[Batch]], summaries: Sequence[InputSummary]) -> Iterator[Batch]:
    """Yield the non-empty batches, with an `input_index` column in `documents`, and count all rows in `summaries`."""
    progress = Progress("Deduplicating")
    for input_index, (reader, summary) in enumerate(zip(readers, summaries, strict=True)):
        for batch in reader:
            document_count = len(batch.documents)
            summary.read += document_count + len(batch.rejected)
            summary.rejected += len(batch.rejected)
            progress.advance(document_count)
            if document_count:
                input_indices = from_numpy(np.full(document_count, input_index, np.int32))
                yield replace(batch, documents=batch.documents.append_column("input_index", input_indices))


def _add_signatures(batches: Iterable[Batch], fold_numbers: bool) -> Iterator[pa.Table]:
    """Yield each document's location and input index, with its signature columns."""
    pending: deque[pa.Table] = deque()

    def extract_texts() -> Iterator[pa.ChunkedArray]:
        for batch in batches:
            pending.append(batch.documents.select([*_LOCATION_COLUMNS, "input_index"]))
            yield batch.documents["text"]

    for signatures in compute_signatures(extract_texts(), fold_numbers=fold_numbers):
        locations = pending.popleft()
        if len(locations) > len(signatures):
            pending.appendleft(locations[len(signatures) :])
        columns = [*locations[: len(signatures)].columns, *signatures.columns]
        yield pa.Table.from_arrays(columns, [*locations.column_names, *signatures.column_names])


class _Matcher:
    """Decides on blocks of documents in order, writes the dropped ones and counts the clusters."""

    def __init__(
        self, directory: Path, min_similarity: float, summaries: Sequence[InputSummary], write_dropped: TableWriter
    ) -> None:
        self._directory, self._min_similarity = directory, min_similarity
        self._summaries, self._write_dropped = summaries, write_dropped
        self._buckets, self._files = KeyIndex(directory / "buckets"), BlockFiles()
        self.cluster_sizes = np.empty(0, np.uint32)
        """For each document, the size of its cluster, or 0 if it was dropped."""

    def add_block(self, block: pa.RecordBatch) -> None:
        first_index = self._files.row_count
        path = self._directory / f"{first_index}.signatures"
        self._files.append_file(path, write_blocks(path, block.schema, [block]))
        decisions = deduplicate_block(block, first_index, self._min_similarity, self._buckets, self._files)
        self._buckets.delete_unused_files()

        is_dropped = decisions.match_indices != KEPT
        match_indices = decisions.match_indices[is_dropped]
        self.cluster_sizes.resize(self._files.row_count, refcheck=False)
        self.cluster_sizes[first_index:] = ~is_dropped
        np.add.at(self.cluster_sizes, match_indices, np.uint32(1))
        if len(match_indices):
            self._record_drops(block, is_dropped, match_indices, decisions.similarities[is_dropped])

    def find_largest_clusters(self) -> list[Cluster]:
        indices = np.flatnonzero(self.cluster_sizes > 1)
        indices = indices[np.argsort(-self.cluster_sizes[indices].astype(np.int64), kind="stable")]
        if not len(indices := indices[:LARGEST_CLUSTER_COUNT]):
            return []
        locations = self._files.read_rows(indices, _LOCATION_COLUMNS).to_pylist()
        sizes = self.cluster_sizes[indices].tolist()
        return [Cluster(**location, size=size) for location, size in zip(locations, sizes, strict=True)]

    def _record_drops(
        self, block: pa.RecordBatch, is_dropped: np.ndarray, match_indices: np.ndarray, similarities: np.ndarray
    ) -> None:
        columns = [*_LOCATION_COLUMNS, "input_index"]
        dropped = block.select(columns).filter(from_numpy(is_dropped))
        matches = self._files.read_rows(match_indices, columns)
        input_pairs = zip(dropped["input_index"].to_pylist(), matches["input_index"].to_pylist(), strict=True)
        for (input_index, match_input_index), count in Counter(input_pairs).items():
            self._summaries[input_index].duplicates_of[self._summaries[match_input_index].input] += count
        arrays = [dropped["id"], matches["id"], from_numpy(similarities)]
        arrays += [table[name] for table in (dropped, matches) for name in ("file", "row")]
        self._write_dropped(pa.Table.from_arrays(arrays, schema=DROPPED_SCHEMA))


def _write_kept_rows(files: Sequence[SpillFile], cluster_sizes: np.ndarray, write_kept: TableWriter) -> None:
    """Write the spilled rows whose cluster size is not 0, with that size. An input column of its name is renamed."""
    if not files:
        return
    schemas = [file.schema for file in files]
    schema = schemas[0] if all(other.equals(schemas[0]) for other in schemas) else unify_schemas(schemas)
    new_name = get_unused_column_name(_CLUSTER_SIZE.name, schema.names)
    progress = Progress("Writing kept.parquet", len(cluster_sizes))

    def append_cluster_sizes(table: pa.Table, sizes: np.ndarray) -> pa.Table:
        if _CLUSTER_SIZE.name in table.column_names:
            table = table.rename_columns({_CLUSTER_SIZE.name: new_name})
        return table.append_column(_CLUSTER_SIZE, from_numpy(sizes.astype(np.int64)))

    def read_kept_rows(file: SpillFile) -> tuple[pa.Table, int]:
        table = file.pop_table()
        sizes = cluster_sizes[file.first_index :][: len(table)]
        table = append_cluster_sizes(table, sizes)
        return table if sizes.all() else table.filter(from_numpy(sizes > 0)), len(sizes)

    # A Parquet file that gains a column half-way would have to be written again, so all columns are declared first.
    empty_columns = [pa.nulls(0, field.type) for field in schema]
    write_kept(append_cluster_sizes(pa.Table.from_arrays(empty_columns, schema=schema), cluster_sizes[:0]))
    for table, document_count in map_ordered(read_kept_rows, files):
        write_kept(table)
        progress.advance(document_count)
