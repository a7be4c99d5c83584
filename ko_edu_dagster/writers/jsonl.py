"""The JSON Lines output format."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson
import pyarrow as pa

from ko_edu_dagster.writers.schemas import JSON_VALUE_TYPE, serialize_json


@contextmanager
def open_jsonl_writer(
    path: Path, empty_schema: pa.Schema, compression: str | None = None
) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a table to `path`, compressed with the Arrow codec `compression`."""
    with pa.output_stream(path, compression=compression) as stream:
        yield lambda table: stream.write(_serialize_table(table))


def _serialize_table(table: pa.Table) -> bytes:
    rows = table.to_pylist()
    for name in (field.name for field in table.schema if field.type == JSON_VALUE_TYPE):
        for row in rows:
            if row[name] is None:
                del row[name]
            else:
                row[name] = orjson.Fragment(row[name])
    return b"".join(serialize_json(row) + b"\n" for row in rows)
