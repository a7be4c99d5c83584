"""Compute the MinHash signature of every document of one part."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ko_edu_dagster.build.asset import BuildContext, Dependencies, Hooks, MaterializeResult, asset
from ko_edu_dagster.project.partitions import BY_SOURCE_PART, get_signatures_path

if TYPE_CHECKING:
    import pyarrow as pa


def read_texts(documents_path: Path) -> Iterator[pa.ChunkedArray]:
    """Yield the `text` column of each row group of a `documents` table."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(documents_path) as file:
        for index in range(file.num_row_groups):
            yield file.read_row_group(index, ["text"])["text"]


@asset(
    name="signatures",
    group="corpus",
    kinds={"python"},
    description="One MinHash signature per document, over 5-grams of MeCab morphemes.",
    columns={
        "signature": ("binary", "112 values of 32 bits: 14 bands of 8"),
        "text_hash": ("int", "A hash of the exact text"),
    },
    row_count_key="signatures",
    checks=[],
    # Signature files of every format read as the same rows, so a new format needs no new code version.
    code_version=1,
    pool="cpu",
    partitions=BY_SOURCE_PART,
    dependencies=lambda project, partition: Dependencies([partition.with_asset("documents")]),
    settings=lambda snapshot, partition: {"fold_numbers": snapshot.project.config.dedup.fold_numbers},
    trace=None,
    hooks=Hooks(),
)
def materialize_signatures(context: BuildContext) -> MaterializeResult:
    from ko_edu_dagster.dedup.signature_file import write_signatures

    documents = context.partition.with_asset("documents")
    path = get_signatures_path(context.project, context.partition)
    texts = read_texts(context.store.get_table_path(documents))
    signature_count = write_signatures(texts, path, fold_numbers=context.project.config.dedup.fold_numbers)
    document_count = context.snapshot.get_metadata(documents)["documents"]
    return MaterializeResult([path], {"documents": document_count, "signatures": signature_count})
