"""The one writer for every table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.writers.registry import OUTPUT_FORMATS, find_output_format
from ko_edu_dagster.writers.schemas import conform_table as conform_table
from ko_edu_dagster.writers.schemas import unify_schemas as unify_schemas

TableWriter = Callable[[pa.Table], None]


def is_table_name(path: Path) -> bool:
    """Return whether the extension of `path` selects an output format."""
    return find_output_format(path) is not None


def preserves_json_values(path: Path) -> bool:
    """Return whether rows for `path` should be read with `keep="all_json"` instead of `keep="all"`."""
    output_format = find_output_format(path)
    return output_format is not None and output_format.preserves_json_values


@contextmanager
def open_table_writer(path: Path, schema: pa.Schema | None = None, format: str | None = None) -> Iterator[TableWriter]:
    """Yield a function that appends a table. Tables may differ in their columns and types: the file gets the union.

    Args:
        path: The output file. It is replaced atomically on success, and is unchanged on failure.
        schema: The schema of the file if no table is appended.
        format: The name of an output format; default: the one that the extension of `path` selects.

    Raises:
        KoEduError: `path` is a directory, or there is no such format.
    """
    output_format = OUTPUT_FORMATS.get(format) if format else find_output_format(path)
    if path.is_dir() or output_format is None:
        extensions = ", ".join(extension for entry in OUTPUT_FORMATS.values() for extension in entry.extensions)
        raise KoEduError(f"Cannot write {path}: name a file with one of the extensions {extensions}.")
    with write_atomically(path) as temporary, output_format.open_writer(temporary, schema or pa.schema([])) as write:
        yield write


def write_table(path: Path, table: pa.Table) -> None:
    """Write `table` to `path` atomically, in the format that its extension selects."""
    with open_table_writer(path) as write:
        write(table)
