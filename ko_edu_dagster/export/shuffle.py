"""A seeded global shuffle in bounded memory: an external sort on a random key per copy of a document."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ko_edu_dagster.export.mixture import Selection
from ko_edu_dagster.export.staging import PRIORITY_COLUMN, StagedCorpus, hash_source, read_arrow_stream
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, from_numpy, to_numpy
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER
from ko_edu_dagster.writers.tables import conform_table, unify_schemas

KEY_COLUMN = "__shuffle_key"
MAX_BUCKET_BYTES = 6 << 20
_BUCKET_BITS = 7


def shuffle_documents(
    corpus: StagedCorpus, selection: Selection, seed: int, directory: Path, first_key: int = 0
) -> Iterator[pa.Table]:
    """Yield the selected documents in the order of `KEY_COLUMN`, which depends only on `seed` and on their sources.

    Args:
        corpus: The staged documents.
        selection: How often each appears.
        seed: The seed of the order.
        directory: An empty directory for the buckets.
        first_key: Documents of a lower key are left out, which resumes an earlier shuffle.
    """
    schema = _get_common_schema(corpus)
    source_seeds = np.array([hash_source(name, seed) for name in corpus.source_names], np.uint64)

    def read_copies() -> Iterator[pa.Table]:
        for index, records in enumerate(corpus.read_records()):
            copy_counts, chunk = selection.count_copies(records), None
            for epoch in range(copy_counts.max()):
                counters = (records["ordinal"] << 10 | epoch).astype(np.uint64)
                keys = _mix_uint64(source_seeds[records["source"]] + counters * HASH_MULTIPLIER)
                if (is_included := (copy_counts > epoch) & (keys >= first_key)).any():
                    chunk = conform_table(corpus.read_chunk(index), schema) if chunk is None else chunk
                    copies = chunk.append_column(KEY_COLUMN, from_numpy(keys))
                    yield copies if is_included.all() else copies.filter(from_numpy(is_included))

    return _sort_externally(read_copies(), directory / "bucket", 64 - _BUCKET_BITS, _BUCKET_BITS)


def _mix_uint64(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply SplitMix64's finalizer."""
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    return (values ^ values >> 31).astype(np.uint64, copy=False)


def _get_common_schema(corpus: StagedCorpus) -> pa.Schema:
    """Return a schema that holds the values of every chunk unchanged, so that all shards have the same."""
    schema = unify_schemas(list(dict.fromkeys(corpus.read_schemas())))
    previous = None
    while previous is None or not schema.equals(previous):
        previous = schema
        for index, chunk_schema in enumerate(corpus.read_schemas()):
            if any(field.type != schema.field(field.name).type for field in chunk_schema):
                schema = conform_table(corpus.read_chunk(index), schema).schema
    last_names = ["token_count", "input_ids"]
    first_names = [name for name in schema.names if name not in (PRIORITY_COLUMN, *last_names)]
    return pa.schema(map(schema.field, first_names + last_names))


def _sort_externally(tables: Iterable[pa.Table], prefix: Path, shift: int, bit_count: int) -> Iterator[pa.Table]:
    """Distribute `tables` over files by `bit_count` key bits from `shift` up, and yield each sorted or split again."""
    writers: dict[int, pa.ipc.RecordBatchStreamWriter] = {}
    row_counts = np.zeros(1 << bit_count, np.int64)
    with ExitStack() as stack:
        for table in tables:
            table = _sort_by_key(table)
            buckets = (get_keys(table) >> np.uint64(shift)).astype(np.int64) % len(row_counts)
            counts = np.bincount(buckets, minlength=len(row_counts))
            row_counts += counts
            for bucket, end in zip(np.flatnonzero(counts).tolist(), counts.cumsum()[counts > 0].tolist(), strict=True):
                if bucket not in writers:
                    file = stack.enter_context(pa.output_stream(f"{prefix}-{bucket}", None, 1 << 16))
                    writers[bucket] = stack.enter_context(pa.ipc.new_stream(file, table.schema))
                writers[bucket].write_table(table.slice(end - counts[bucket], counts[bucket]))
    for bucket in sorted(writers):
        path = Path(f"{prefix}-{bucket}")
        if path.stat().st_size <= MAX_BUCKET_BYTES or row_counts[bucket] == 1 or shift < _BUCKET_BITS:
            yield _sort_by_key(read_arrow_stream(path))
        else:
            split_bits = min(_BUCKET_BITS, (2 * path.stat().st_size // MAX_BUCKET_BYTES).bit_length())
            yield from _sort_externally(_read_in_pieces(path), path, shift - split_bits, split_bits)
        path.unlink()
        # Arrow's allocator would otherwise keep several buckets' worth of freed memory.
        pa.default_memory_pool().release_unused()


def _read_in_pieces(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        batches, byte_count = [], 0
        for batch in pa.ipc.open_stream(file):
            batches.append(batch)
            byte_count += batch.nbytes
            if byte_count >= MAX_BUCKET_BYTES // 2:
                yield pa.Table.from_batches(batches)
                batches, byte_count = [], 0
        if batches:
            yield pa.Table.from_batches(batches)


def get_keys(table: pa.Table) -> NDArray[np.uint64]:
    return to_numpy(combine_chunks(table[KEY_COLUMN]))


def _sort_by_key(table: pa.Table) -> pa.Table:
    return table.take(from_numpy(np.argsort(get_keys(table), kind="stable")))
