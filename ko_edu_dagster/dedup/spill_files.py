"""Hold the input rows on disk until the last document is read: only then are the cluster sizes known."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.utils.parallel import map_ordered

_UNCOMPRESSED_BYTES = 2 << 30
"""Rows beyond this are compressed, which takes about a tenth more CPU time and a third of the disk space."""
_CONCURRENT_WRITES = 4


@dataclass(frozen=True)
class SpillFile:
    path: Path
    schema: pa.Schema
    first_index: int
    """The global index of its first document."""
    is_compressed: bool

    def pop_table(self) -> pa.Table:
        """Return the rows and delete the file."""
        with pa.memory_map(str(self.path)) as file:
            table = pa.ipc.open_stream(file).read_all()
        self.path.unlink()
        return table


class SpillDirectory:
    """Stores the input columns of each batch in a file of its own under `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._row_count = self._byte_count = 0
        self.files: list[SpillFile] = []

    def spill_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield each of `batches` once its `columns` are on disk."""
        return map_ordered(_write_batch, map(self._assign_file, batches), ahead=_CONCURRENT_WRITES)

    def _assign_file(self, batch: Batch) -> tuple[Batch, SpillFile]:
        assert batch.columns is not None
        path = self._directory / f"{len(self.files)}.rows"
        file = SpillFile(path, batch.columns.schema, self._row_count, self._byte_count > _UNCOMPRESSED_BYTES)
        self.files.append(file)
        self._row_count += len(batch.columns)
        self._byte_count += batch.columns.nbytes
        return batch, file


def _write_batch(assignment: tuple[Batch, SpillFile]) -> Batch:
    batch, file = assignment
    options = pa.ipc.IpcWriteOptions(compression="zstd" if file.is_compressed else None)
    with pa.OSFile(str(file.path), "wb") as sink, pa.ipc.new_stream(sink, file.schema, options=options) as writer:
        writer.write_table(batch.columns)
    return batch
