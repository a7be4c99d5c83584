"""nanotron's and datatrove's format: `.ds` holds the tokens, and `.ds.index` the end of each document."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ko_edu_dagster.export.formats.token_stream import open_token_writer, read_token_counts
from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.utils.atomic_write import write_atomically, write_text
from ko_edu_dagster.writers.tables import TableWriter


@contextmanager
def open_shard_writer(paths: Sequence[Path], tokenizer: ExportTokenizer) -> Iterator[TableWriter]:
    token_path, index_path, metadata_path, id_path = paths
    with open_token_writer(token_path, id_path, tokenizer.token_bytes) as write_documents:
        yield write_documents
    document_ends = np.cumsum(read_token_counts(id_path)).astype("<u8")
    with write_atomically(index_path) as temporary_path:
        temporary_path.write_bytes(document_ends.tobytes())
    token_count = int(document_ends[-1])
    write_text(metadata_path, f"{tokenizer.name}|{tokenizer.token_bytes}\n{token_count}\n{token_count:,} tokens")
