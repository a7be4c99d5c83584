"""An export from start to end: tokenize, mix, shuffle, write. The command and the asset both call `export_tables`."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.manifest import NO_DOCUMENTS_MESSAGE, describe_shortfall, summarize_sources
from ko_edu_dagster.export.mixture import allocate_tokens, select_documents
from ko_edu_dagster.export.settings import ExportSettings
from ko_edu_dagster.export.shards import (
    MANIFEST_FILE,
    STAGING_DIRECTORY,
    resume_shards,
    save_checkpoint,
    write_shards,
)
from ko_edu_dagster.export.shuffle import shuffle_documents
from ko_edu_dagster.export.staging import stage_documents
from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import Progress, log
from ko_edu_dagster.utils.versioned_json import write_record


def export_tables(
    tables: Iterable[pa.Table],
    directory: Path,
    settings: ExportSettings,
    tokenizer: ExportTokenizer,
    weights: Mapping[str, float],
    *,
    allow_empty: bool = False,
) -> dict[str, Any]:
    """Export `tables` to `directory`, replacing or resuming the export that is there, and return the manifest.

    Args:
        tables: Documents with `id`, `source`, `score` (may be null), `text` and any columns to carry.
        directory: The output directory, which the caller has locked.
        settings: The format, the budget and the seed.
        tokenizer: The loaded `settings.tokenizer`.
        weights: The share of each source that has one.
        allow_empty: Whether `tables` without a document give an export without shards, instead of an error.

    Raises:
        KoEduError: The weights are invalid, or no document is selected. An earlier export is then left as it is.
    """
    staging_directory = directory / STAGING_DIRECTORY
    bucket_directory = staging_directory / "buckets"
    shutil.rmtree(bucket_directory, ignore_errors=True)
    bucket_directory.mkdir(parents=True)
    stores_text = EXPORT_FORMATS[settings.format].stores_text
    corpus = stage_documents(tables, staging_directory, tokenizer, seed=settings.seed, stores_text=stores_text)
    tokenizer.encoder.accelerated.unload()

    available = dict(zip(corpus.source_names, corpus.token_counts, strict=True))
    if not (available or allow_empty):
        raise KoEduError(NO_DOCUMENTS_MESSAGE)
    allocation = allocate_tokens(available, weights, settings.tokens, settings.max_epochs)
    selection = select_documents(corpus, allocation)
    sources = summarize_sources(corpus, allocation, selection)
    token_count = sum(source["tokens"] for source in sources.values())
    if available and not token_count:
        raise KoEduError(
            f"No document fits in its source's share of {allocation.total_tokens:,} tokens. Raise `tokens`."
        )

    fingerprint = hash_json([corpus.chunks, settings.model_dump(), dict(weights)])
    shards = resume_shards(directory, fingerprint)
    if shards:
        log.info(f"Resuming the export after {shards[-1]['name']}")
    progress = Progress("Writing shards", token_count - sum(shard["tokens"] for shard in shards), "tokens")
    first_key = int(shards[-1]["last_key"], 16) + 1 if shards else 0
    shuffled = shuffle_documents(corpus, selection, settings.seed, bucket_directory, first_key) if available else ()
    for shard in write_shards(shuffled, directory, len(shards), settings, tokenizer):
        shards.append(shard)
        save_checkpoint(directory, fingerprint, shards)
        progress.advance(shard["tokens"])

    manifest = {
        "output_format": settings.format,
        "tokenizer": settings.tokenizer,
        "tokenizer_hash": tokenizer.content_hash,
        "vocabulary_size": tokenizer.vocabulary_size,
        "token_bytes": tokenizer.token_bytes,
        "eos_token": tokenizer.eos_token,
        "eos_token_id": tokenizer.eos_token_id,
        "seed": settings.seed,
        "max_epochs": settings.max_epochs,
        "budget": settings.tokens,
        "shortfall": allocation.requested_tokens - allocation.total_tokens if settings.tokens else 0,
        "documents": sum(shard["documents"] for shard in shards),
        "tokens": token_count,
        "warnings": describe_shortfall(allocation, settings.tokens, settings.max_epochs),
        "sources": sources,
        "shards": shards,
        "fingerprint": fingerprint,
    }
    write_record(directory / MANIFEST_FILE, manifest)
    shutil.rmtree(staging_directory)
    return manifest
