"""The signature file: a block file with each document's MinHash signature and the hash of its exact text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ko_edu_dagster.dedup.block_file import BlockFiles, open_block_file, read_blocks, split_into_blocks, write_blocks
from ko_edu_dagster.dedup.compute_signatures import (
    SIGNATURE_SCHEMA,
    TextArrays,
    compute_signatures,
    get_signature_matrix,
    hash_exact_texts,
)
from ko_edu_dagster.dedup.minhash import PERMUTATION_COUNT
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.arrow_buffers import combine_chunks
from ko_edu_dagster.utils.atomic_write import write_atomically

FORMAT_VERSION = 2
"""Raise it whenever a text's signature, or the file's layout, changes. Format 1 lacks `text_hash`."""

_VERSION_KEY = b"ko_edu.signatures"


def write_signatures(texts: TextArrays, path: Path, *, fold_numbers: bool) -> int:
    """Atomically write one row per text, in order, and return the row count.

    Args:
        texts: Arrays of any Arrow string type.
        path: The signature file.
        fold_numbers: Replace each number with `0`.
    """
    schema = SIGNATURE_SCHEMA.with_metadata({_VERSION_KEY: str(FORMAT_VERSION)})
    blocks = split_into_blocks(compute_signatures(texts, fold_numbers=fold_numbers))
    with write_atomically(path) as temporary_path:
        return write_blocks(temporary_path, schema, blocks)


def _read_format_version(path: Path) -> int:
    try:
        with open_block_file(path) as reader:
            version = int((reader.schema.metadata or {})[_VERSION_KEY])
    except (ValueError, KeyError, OSError) as error:
        raise KoEduError(f"{path} is not a valid signature file. Delete it and build it again.") from error
    if version > FORMAT_VERSION:
        raise KoEduError(f"{path} has signature format {version}; the maximum is {FORMAT_VERSION}. Upgrade ko-edu.")
    return version


def count_signatures(path: Path) -> int:
    """Return the number of documents in the signature file `path`."""
    _read_format_version(path)
    with open_block_file(path) as reader:
        return sum(len(reader.get_batch(index)) for index in range(reader.num_record_batches))


def read_signature_blocks(path: Path, texts: TextArrays) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a signature file in `SIGNATURE_SCHEMA`.

    Args:
        path: A signature file of any supported format.
        texts: The texts of its documents, lazily. They are read only for format 1, to compute `text_hash`.
    """
    if _read_format_version(path) > 1:
        yield from read_blocks(path)
        return
    text_hashes, start = pa.chunked_array(hash_exact_texts(texts), pa.uint64()), 0
    for block in read_blocks(path):
        columns = [block["signature"], combine_chunks(text_hashes[start : start + len(block)])]
        yield pa.RecordBatch.from_arrays(columns, schema=SIGNATURE_SCHEMA)
        start += len(block)


def load_signatures(path: Path, rows: np.ndarray) -> np.ndarray:
    """Return the signatures at `rows` (zero-based, in any order) of the file `path`, as a uint32 matrix."""
    rows, row_count = np.asarray(rows, np.int64), count_signatures(path)
    if ((rows < 0) | (rows >= row_count)).any():
        raise IndexError(f"rows range from {rows.min()} to {rows.max()}, but {path} has {row_count} rows")
    files = BlockFiles()
    files.append_file(path, row_count)
    return read_signature_matrix(files, rows)


def read_signature_matrix(files: BlockFiles, indices: np.ndarray) -> np.ndarray:
    """Return the signatures at the global row `indices` of `files`, as a uint32 matrix."""
    if not len(indices):
        return np.empty((0, PERMUTATION_COUNT), np.uint32)
    return get_signature_matrix(combine_chunks(files.read_rows(indices, ["signature"])["signature"]))
