"""Time and memory of `ko-edu dedup` on many short synthetic documents, and on a tenth as many."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import KO_EDU, measure_command

COPY_STRIDE = 25  # 200,000 copies among 5 million documents.
_BATCH_ROW_COUNT = 50_000


def write_documents(path: Path, words: pa.Array, document_count: int, word_count: int) -> None:
    """Sample words at their frequency in the corpus. Every `COPY_STRIDE`th document is the same."""
    rng = np.random.default_rng(0)
    copied = rng.integers(len(words), size=word_count)
    with pq.ParquetWriter(path, pa.schema([("id", pa.int64()), ("text", pa.string())])) as writer:
        for start in range(0, document_count, _BATCH_ROW_COUNT):
            ids = np.arange(start, min(start + _BATCH_ROW_COUNT, document_count))
            word_indices = rng.integers(len(words), size=(len(ids), word_count))
            word_indices[ids % COPY_STRIDE == 0] = copied
            lists = pa.ListArray.from_arrays(np.arange(len(ids) + 1) * word_count, words.take(word_indices.ravel()))
            writer.write_table(pa.table({"id": ids, "text": pc.binary_join(lists, " ")}))


def run_benchmark(options: argparse.Namespace, work_directory: Path) -> None:
    texts = pq.read_table(options.corpus, columns=["text"])["text"].cast(pa.string()).combine_chunks()
    words = pc.utf8_split_whitespace(texts).flatten()
    print(f"{'documents':>10}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'copies':>9}{'caught':>9}{'others':>8}")
    costs = []
    for document_count in (options.documents // 10, options.documents):
        write_documents(work_directory / "documents.parquet", words, document_count, options.words)
        costs.append(
            cost := measure_command(
                [*KO_EDU, "dedup", work_directory / "documents.parquet", "-o", work_directory / "out"]
            )
        )
        dropped = pq.read_table(work_directory / "out" / "dropped.parquet")["id"].cast(pa.int64()).to_numpy()
        copy_count, caught_count = (document_count - 1) // COPY_STRIDE, np.count_nonzero(dropped % COPY_STRIDE == 0)
        print(
            f"{document_count:>10,}{cost.wall:>8.1f}{cost.cpu:>8.1f}{cost.peak_mb:>9.0f}"
            f"{copy_count:>9,}{caught_count:>9,}{len(dropped) - caught_count:>8,}"
        )
    tenth, whole = costs
    print(
        f"Ten times the documents took {whole.wall / tenth.wall:.1f} times as long ({whole.cpu / tenth.cpu:.1f} in CPU)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="Parquet files whose `text` supplies the words")
    parser.add_argument("--documents", type=int, default=5_000_000)
    parser.add_argument("--words", type=int, default=20, help="words per document")
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args(), Path(temporary_directory))
