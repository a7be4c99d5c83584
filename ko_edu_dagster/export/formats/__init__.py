"""The output formats of an export. Each is a module with `open_shard_writer`, registered here by name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ExportFormat:
    module: str
    """Its `open_shard_writer(paths, tokenizer)` yields a function that appends a table of documents to the shard."""
    suffixes: tuple[str, ...]
    """One per file of a shard, in the order of `paths`. The last file lists the shard's documents, in order."""
    stores_text: bool


EXPORT_FORMATS = {
    "megatron": ExportFormat("megatron", (".bin", ".idx", ".ids.parquet"), stores_text=False),
    "nanotron": ExportFormat("nanotron", (".ds", ".ds.index", ".ds.metadata", ".ids.parquet"), stores_text=False),
    "parquet": ExportFormat("table", (".parquet",), stores_text=True),
    "jsonl": ExportFormat("table", (".jsonl",), stores_text=True),
}
