"""State that the parts of a dump's sample share.

A part's start is known only once every earlier file has been counted. So the parts run one at a time, record each
file's document count, and store the pages that they downloaded on behalf of an earlier part.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.utils.atomic_write import write_json
from ko_edu_dagster.utils.locks import hold_lock
from ko_edu_dagster.writers.tables import write_table

# The number is the format version.
_COUNTS_FILE_NAME = "counts-1.json"


class PartitionOffsets:
    """Document counts and pages stored in `directory`. With None, nothing is stored."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._counts: list[int] = []
        if directory and (directory / _COUNTS_FILE_NAME).exists():
            self._counts = json.loads((directory / _COUNTS_FILE_NAME).read_bytes())

    def count_skippable(self, start: int) -> tuple[int, int]:
        """Return the number of files known to end before document `start`, and their total document count."""
        stops = list(accumulate(self._counts))
        file_count = bisect_left(stops, start)
        return file_count, stops[file_count - 1] if file_count else 0

    def load_pages(self, name: str) -> pa.Table | None:
        """Return the pages that a later part stored as `name`, if any."""
        path = self._directory and self._directory / name
        return pq.ParquetFile(path).read() if path and path.exists() else None

    def record_file(self, file_index: int, name: str, pages: pa.Table, *, for_earlier_part: bool) -> None:
        """Record the document count of file `file_index`. Its `pages` stay stored only if `for_earlier_part`."""
        if not self._directory:
            return
        if not for_earlier_part:
            (self._directory / name).unlink(missing_ok=True)
        if file_index == len(self._counts):
            # Had the earlier part been read, this file would have been counted.
            if for_earlier_part:
                write_table(self._directory / name, pages)
            self._counts.append(pages["reason"].null_count)
            write_json(self._directory / _COUNTS_FILE_NAME, self._counts)


@contextmanager
def lock_partition_offsets(directory: Path | None) -> Iterator[PartitionOffsets]:
    """Yield the state in `directory`, under a lock that excludes the other parts."""
    if directory is None:
        yield PartitionOffsets(None)
        return
    with hold_lock(directory / "turn.lock", "Another part of this dump is being read; waiting for it."):
        yield PartitionOffsets(directory)
