"""The output formats, by name and by file extension."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from ko_edu_dagster.writers.jsonl import open_jsonl_writer
from ko_edu_dagster.writers.parquet import open_parquet_writer


@dataclass(frozen=True)
class OutputFormat:
    """An output format.

    Attributes:
        name: The value of `open_table_writer`'s `format`.
        extensions: The lower-case file name suffixes that select the format.
        open_writer: Takes a temporary path and the schema of an empty output, and returns a context manager that
            yields a function to append a table. Tables may differ in their columns.
        preserves_json_values: The writer copies columns of `schemas.JSON_VALUE_TYPE`.
    """

    name: str
    extensions: tuple[str, ...]
    open_writer: Callable[[Path, pa.Schema], AbstractContextManager[Callable[[pa.Table], None]]]
    preserves_json_values: bool = False


OUTPUT_FORMATS: dict[str, OutputFormat] = {}


def register_output_format(output_format: OutputFormat) -> None:
    """Make `output_format` selectable by its name and by each of its extensions."""
    OUTPUT_FORMATS[output_format.name] = output_format


def find_output_format(path: Path) -> OutputFormat | None:
    """Return the format that the extension of `path` selects."""
    return next((entry for entry in OUTPUT_FORMATS.values() if path.name.lower().endswith(entry.extensions)), None)


for _output_format in (
    OutputFormat("parquet", (".parquet",), open_parquet_writer),
    OutputFormat("jsonl", (".jsonl", ".ndjson"), open_jsonl_writer, preserves_json_values=True),
    OutputFormat(
        "jsonl.gz", (".jsonl.gz",), partial(open_jsonl_writer, compression="gzip"), preserves_json_values=True
    ),
    OutputFormat(
        "jsonl.zst", (".jsonl.zst",), partial(open_jsonl_writer, compression="zstd"), preserves_json_values=True
    ),
):
    register_output_format(_output_format)
