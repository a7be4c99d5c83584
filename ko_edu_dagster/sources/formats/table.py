"""In-memory tables: Polars, Arrow, pandas and `datasets`."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.arrow_fields import split_by_decoded_size
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.formats.registry import TABLE_FORMAT
from ko_edu_dagster.sources.source import InputFile, TableInput
from ko_edu_dagster.sources.types import BATCH_ROWS, RowBlock

_DATASET_BATCH_ROWS = 1000


@dataclass(frozen=True, slots=True, eq=False)
class _TableFile(InputFile):
    table: Any = None


def make_table_file(table_input: TableInput) -> InputFile:
    """Return `table_input` as the only file of its source."""
    if isinstance(table_input.table, pa.RecordBatchReader):
        # A stream can be consumed only once, and callers may read an input twice.
        table_input.table = table_input.table.read_all()
    get_content_key = cache(partial(_hash_table, table_input.table))
    return _TableFile(
        str(table_input), 1, io.BytesIO, TABLE_FORMAT, get_content_key=get_content_key, table=table_input.table
    )


def iterate_tables(table: Any) -> Iterator[pa.Table]:
    """Yield the rows of any supported in-memory `table` as consecutive Arrow tables."""
    try:
        if hasattr(type(table), "with_format"):
            yield from table.with_format("arrow").iter(_DATASET_BATCH_ROWS)
        elif hasattr(type(table), "collect_batches"):
            yield from map(pa.table, table.collect_batches())
        else:
            yield from (pa.Table.from_batches([batch]) for batch in pa.table(table).to_batches(BATCH_ROWS))
    except (pa.ArrowException, TypeError) as error:
        raise KoEduError(f"Cannot convert the {type(table).__name__} to an Arrow table: {error}") from error


def read_rows(file: _TableFile, columns: Columns) -> Iterator[RowBlock]:
    row_count = 0
    for table in iterate_tables(file.table):
        yield from make_row_blocks(file.name, table, row_count, columns)
        row_count += len(table)


def make_row_blocks(
    file_name: str, table: pa.Table | pa.RecordBatch, offset: int, columns: Columns
) -> Iterator[RowBlock]:
    """Yield the requested `columns` of `table`, which starts after `offset` rows, in one or more bounded blocks."""
    names = table.schema.names
    selected = columns.select_columns(names)
    selected_table = pa.Table.from_arrays([table.column(index) for index in selected.values()], list(selected))
    if not selected:
        # A table without columns would lose its row count.
        selected_table = pa.Table.from_arrays([pa.nulls(len(table))], [""])
    for start, rows in split_by_decoded_size(selected_table) if len(selected_table) else [(0, selected_table)]:
        yield RowBlock(file_name, rows, np.arange(1, len(rows) + 1) + offset + start, names)


def _hash_table(table: Any) -> str:
    state = xxhash.xxh3_128()
    for rows in iterate_tables(table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        state.update(sink.getvalue())
    return state.hexdigest()
