"""Tokenize the documents once, into chunks on disk that the later passes read and that an interrupted export reuses."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.utils.arrow_buffers import from_numpy, to_numpy
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.utils.progress import Progress

RECORD_DTYPE = np.dtype([("rank", "u8"), ("ordinal", "i8"), ("token_count", "i8"), ("source", "i4"), ("score", "f4")])
"""What selection and shuffling need of a document. `ordinal` counts the documents of a `source`, which is an index
into `StagedCorpus.source_names`. A lower `rank` is a higher priority, and is unique within a source."""
Records = NDArray[Any]
PRIORITY_COLUMN = "__priority"
"""An optional column that ranks documents instead of `score`, the highest first. It is not exported."""

_TOKENIZE_BYTES = 4 << 20


@dataclass
class StagedCorpus:
    """Chunks of `id`, `source`, `score`, the carried columns and `input_ids`, with a file of records for them all."""

    directory: Path
    chunks: list[tuple[str, int]] = field(default_factory=list)
    """The content hash and the row count of each chunk."""
    source_names: list[str] = field(default_factory=list)
    document_counts: list[int] = field(default_factory=list)
    token_counts: list[int] = field(default_factory=list)

    @property
    def record_path(self) -> Path:
        return self.directory / "records"

    def get_chunk_path(self, content_hash: str) -> Path:
        return self.directory / f"{content_hash}.arrow"

    def read_records(self) -> Iterator[Records]:
        """Yield the records of each chunk."""
        with self.record_path.open("rb") as file:
            for _, row_count in self.chunks:
                yield np.fromfile(file, RECORD_DTYPE, row_count)

    def read_schemas(self) -> Iterator[pa.Schema]:
        for content_hash, _ in self.chunks:
            with pa.OSFile(str(self.get_chunk_path(content_hash))) as file:
                yield pa.ipc.open_stream(file).schema

    def read_chunk(self, index: int) -> pa.Table:
        return read_arrow_stream(self.get_chunk_path(self.chunks[index][0]))


def read_arrow_stream(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_stream(file).read_all()


def stage_documents(
    tables: Iterable[pa.Table], directory: Path, tokenizer: ExportTokenizer, *, seed: int, stores_text: bool
) -> StagedCorpus:
    """Tokenize `tables` into `directory`, skipping the chunks that are already there.

    Args:
        tables: Documents with `id`, `source`, `score` (may be null), `text` and any columns to carry.
        directory: The staging directory. Chunks of other content are deleted from it at the end.
        tokenizer: Its ids go into the column `input_ids`.
        seed: Orders the documents of equal score.
        stores_text: Whether to keep `text` and the carried columns.
    """
    corpus, progress = StagedCorpus(directory), Progress("Tokenizing")
    with corpus.record_path.open("wb") as record_file:
        for table in _split_tables(tables):
            if PRIORITY_COLUMN not in table.column_names:
                table = table.append_column(PRIORITY_COLUMN, table["score"])
            table = table if stores_text else table.select(["id", "source", "score", "text", PRIORITY_COLUMN])
            content_hash = _hash_table(table, [tokenizer.content_hash, tokenizer.eos_token, str(stores_text)])
            corpus.chunks.append((content_hash, len(table)))
            if (path := corpus.get_chunk_path(content_hash)).exists():
                chunk = read_arrow_stream(path)
            else:
                input_ids = tokenizer.encode_with_eos(pl.Series(table["text"]).to_list())
                chunk = table if stores_text else table.drop_columns("text")
                chunk = chunk.append_column("token_count", from_numpy(np.diff(to_numpy(input_ids.offsets))))
                chunk = chunk.append_column("input_ids", input_ids)
                with write_atomically(path) as temporary, pa.ipc.new_stream(str(temporary), chunk.schema) as writer:
                    writer.write_table(chunk)
            documents = pl.DataFrame(chunk.select(["source", "score", "token_count", PRIORITY_COLUMN]))
            _make_records(corpus, documents, seed).tofile(record_file)
            progress.advance(len(table))
    current = {content_hash for content_hash, _ in corpus.chunks}
    for path in directory.glob("*.arrow"):
        if path.stem not in current:
            path.unlink()
    return corpus


def _split_tables(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        row_count = max(1, -(-len(table) // max(1, round(table["text"].nbytes / _TOKENIZE_BYTES))))
        yield from (table.slice(start, row_count) for start in range(0, len(table), row_count))


def _hash_table(table: pa.Table, settings: Sequence[str]) -> str:
    state = xxhash.xxh3_128("\0".join(settings).encode())
    sink = pa.BufferOutputStream()
    # `take` copies the rows, so that the hash covers no bytes of a buffer that a slice shares with other rows.
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.take(from_numpy(np.arange(len(table)))))
    state.update(sink.getvalue())
    return state.hexdigest()


def _make_records(corpus: StagedCorpus, documents: pl.DataFrame, seed: int) -> Records:
    """Return the records of `documents`, and add them to the counts of `corpus`."""
    records = np.empty(len(documents), RECORD_DTYPE)
    records["token_count"] = documents["token_count"].to_numpy()
    records["score"] = documents["score"].cast(pl.Float32).to_numpy()
    for name, rows in documents.with_row_index().group_by("source", maintain_order=True).agg("index").rows():
        if name not in corpus.source_names:
            corpus.source_names.append(name)
            corpus.document_counts.append(0)
            corpus.token_counts.append(0)
        source = corpus.source_names.index(name)
        ordinals = corpus.document_counts[source] + np.arange(len(rows))
        records["source"][rows], records["ordinal"][rows] = source, ordinals
        records["rank"][rows] = _permute_uint32(ordinals, hash_source(name, seed))
        corpus.document_counts[source] += len(rows)
        corpus.token_counts[source] += int(records["token_count"][rows].sum())
    # Flipping bits like this makes unsigned integers descend as the floats ascend. No score ranks last.
    priorities = documents[PRIORITY_COLUMN].cast(pl.Float32).fill_nan(None).fill_null(float("-inf")).to_numpy()
    bits = (priorities + np.float32(0)).view(np.uint32)
    records["rank"] |= np.where(bits >> 31, bits, bits ^ 0x7FFFFFFF).astype(np.uint64) << 32
    return records


def hash_source(name: str, seed: int) -> int:
    """Return the 64-bit seed of a source's random choices, which other sources do not affect."""
    return xxhash.xxh3_64_intdigest(f"{seed}:{name}".encode())


def _permute_uint32(values: NDArray[np.int64], seed: int) -> NDArray[np.uint32]:
    """Apply MurmurHash3's finalizer, which is a bijection."""
    mixed = values.astype(np.uint32) + np.uint32(seed & 0xFFFFFFFF)
    mixed = (mixed ^ mixed >> 16) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ mixed >> 13) * np.uint32(0xC2B2AE35)
    return (mixed ^ mixed >> 16).astype(np.uint32, copy=False)


def append_carried_columns(table: pa.Table, carried: pa.Table | None) -> pa.Table:
    """Return `table` with the columns of `carried` that it lacks. One that an export would replace gets `input_`."""
    if carried is None:
        return table
    for name in carried.column_names:
        if name not in table.column_names:
            table = table.append_column(
                f"input_{name}" if name in ("token_count", "input_ids") else name, carried[name]
            )
    return table
