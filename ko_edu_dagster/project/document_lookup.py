"""Fetch documents by position. Only `documents` stores the text; later tables index it by `part` and `row`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.partitions import get_source_partitions


def read_parquet_rows(path: Path, row_indices: NDArray[np.int64], columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield `columns` at the ascending `row_indices` of `path`, one row group at a time, skipping the other groups."""
    with pq.ParquetFile(path) as file:
        start = 0
        for group_index in range(file.num_row_groups):
            end = start + file.metadata.row_group(group_index).num_rows
            low, high = np.searchsorted(row_indices, [start, end])
            if high > low:
                table = file.read_row_group(group_index, columns=list(columns), use_threads=False)
                yield table if high - low == end - start else table.take(row_indices[low:high] - start)
            start = end


def join_documents(
    snapshot: Snapshot, source: str, locations: pl.DataFrame, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Yield `locations` in batches, sorted by `part` and `row`, with the documents' `columns` appended.

    Args:
        snapshot: The project.
        source: The name of the source that holds the documents.
        locations: Distinct `part` and `row` pairs, with any further columns.
        columns: Columns of `documents`.
    """
    partitions = get_source_partitions(snapshot.project.sources[source], "documents")
    for (part,), part_locations in locations.sort("part", "row").group_by("part", maintain_order=True):
        offset = 0
        path = snapshot.store.get_table_path(partitions[part])
        for table in read_parquet_rows(path, part_locations["row"].to_numpy(), columns):
            yield part_locations.slice(offset, len(table)).hstack(pl.DataFrame(table))
            offset += len(table)


def read_judged_texts(snapshot: Snapshot, source: str, truncated_rows: pl.DataFrame) -> list[str]:
    """Return the prefix that the judge is sent for each of `truncated_rows` (`part`, `row`, `judged_chars`)."""
    texts = [""] * len(truncated_rows)
    for frame in join_documents(snapshot, source, truncated_rows.with_row_index("index"), ["text"]):
        for index, text in frame.select("index", pl.col("text").str.head(pl.col("judged_chars"))).iter_rows():
            texts[index] = text
    return texts
