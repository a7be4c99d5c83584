"""Megatron's indexed data set: `.bin` holds the tokens, and `.idx` one sequence per document."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ko_edu_dagster.export.formats.token_stream import open_token_writer, read_token_counts
from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.utils.atomic_write import write_atomically
from ko_edu_dagster.writers.tables import TableWriter

_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_DTYPE_CODES = {2: 8, 4: 4}  # by bytes per token: uint16 and int32


@contextmanager
def open_shard_writer(paths: Sequence[Path], tokenizer: ExportTokenizer) -> Iterator[TableWriter]:
    token_path, index_path, id_path = paths
    with open_token_writer(token_path, id_path, tokenizer.token_bytes) as write_documents:
        yield write_documents
    lengths = read_token_counts(id_path)
    with write_atomically(index_path) as temporary_path, temporary_path.open("wb") as file:
        dtype_code = _DTYPE_CODES[tokenizer.token_bytes]
        file.write(struct.pack("<9sQBQQ", _MAGIC, _VERSION, dtype_code, len(lengths), len(lengths) + 1))
        file.write(lengths.astype("<i4").data)
        file.write(((np.cumsum(lengths) - lengths) * tokenizer.token_bytes).astype("<i8").data)
        file.write(np.arange(len(lengths) + 1, dtype="<i8").data)
