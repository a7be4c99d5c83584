"""Parquet and JSON Lines: one row per document, with its text, its columns and its `input_ids`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.writers.tables import TableWriter, open_table_writer


def open_shard_writer(paths: Sequence[Path], tokenizer: ExportTokenizer) -> AbstractContextManager[TableWriter]:
    return open_table_writer(paths[0])
