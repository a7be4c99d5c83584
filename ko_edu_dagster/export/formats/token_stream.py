"""What the binary formats share: a file of token ids end to end, and a table that lists its documents."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ko_edu_dagster.utils.arrow_buffers import to_numpy
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.writers.tables import TableWriter, open_table_writer


@contextmanager
def open_token_writer(token_path: Path, id_path: Path, token_bytes: int) -> Iterator[TableWriter]:
    """Yield a function that appends `input_ids` to `token_path`, little-endian, and the other columns to `id_path`."""
    with (
        open_table_writer(id_path) as write_ids,
        write_atomically(token_path) as temporary_path,
        temporary_path.open("wb") as file,
    ):

        def write_documents(table: pa.Table) -> None:
            for chunk in table["input_ids"].chunks:
                file.write(to_numpy(chunk.flatten()).astype(f"<i{token_bytes}", copy=False).data)
            write_ids(table.drop_columns("input_ids"))

        yield write_documents


def read_token_counts(id_path: Path) -> NDArray[np.int64]:
    """Return the length of each document that `open_token_writer` wrote."""
    with pq.ParquetFile(id_path) as file:
        return np.concatenate([to_numpy(chunk) for chunk in file.read(["token_count"]).column(0).chunks])
