"""The figures in an export's manifest, and looking documents up in a finished export."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.mixture import Allocation, Selection
from ko_edu_dagster.export.staging import StagedCorpus

NO_DOCUMENTS_MESSAGE = "There are no documents to export. Check the inputs and the minimum score."


def summarize_sources(corpus: StagedCorpus, allocation: Allocation, selection: Selection) -> dict[str, dict[str, Any]]:
    """Return, by source name, the documents and tokens that are available and exported, in all and by score."""
    if not corpus.chunks:
        return {}
    keys = ["source", "score"]
    totals = pl.DataFrame()
    for records in corpus.read_records():
        copy_counts = selection.count_copies(records)
        columns = {
            "source": records["source"],
            "score": records["score"],
            "documents": copy_counts,
            "tokens": copy_counts * records["token_count"],
            "unique_documents": np.minimum(copy_counts, 1),
        }
        frame = pl.DataFrame(columns).filter(pl.col("documents") > 0)
        frame = frame.with_columns(_bin_scores(pl.col("score").cast(pl.Float64)), lowest_score=pl.col("score"))
        totals = pl.concat([totals, frame]).group_by(keys).agg(pl.exclude("lowest_score").sum(), pl.min("lowest_score"))
    total_tokens = totals["tokens"].sum()
    summaries = {}
    for source, name in enumerate(corpus.source_names):
        rows = totals.filter(pl.col("source") == source).sort("score")
        token_count, lowest_score = int(rows["tokens"].sum()), rows["lowest_score"].to_numpy().min(initial=np.inf)
        summaries[name] = {
            "documents": int(rows["documents"].sum()),
            "unique_documents": int(rows["unique_documents"].sum()),
            "tokens": token_count,
            "share": round(token_count / max(int(total_tokens), 1), 6),
            "target_share": round(allocation.shares[name], 6),
            "epochs": round(token_count / corpus.token_counts[source], 4),
            "available_documents": corpus.document_counts[source],
            "available_tokens": corpus.token_counts[source],
            "missing_tokens": allocation.missing_tokens.get(name, 0),
            "lowest_score": round(float(lowest_score), 4) if np.isfinite(lowest_score) else None,
            "scores": {
                f"{score:g}" if np.isfinite(score) else "none": {"documents": documents, "tokens": tokens}
                for score, documents, tokens in rows.select("score", "documents", "tokens").rows()
            },
        }
    return summaries


def _bin_scores(score: pl.Expr) -> pl.Expr:
    """Round down to a tenth below 1, which resolves probabilities, to a half below 10, and to one digit above."""
    magnitude = 10 ** score.abs().log10().floor()
    width = pl.when(score.abs() < 1).then(0.1).when(score.abs() < 10).then(0.5).otherwise(magnitude)
    return pl.when(score.is_finite()).then(((score / width + 1e-6).floor() * width).round(1)).otherwise(-np.inf)


def describe_shortfall(allocation: Allocation, budget: int | None, max_epochs: int) -> list[str]:
    """Return a warning if the export is smaller than requested, which names the sources that limit it."""
    if not allocation.shares:
        return [NO_DOCUMENTS_MESSAGE]
    shortfall = allocation.requested_tokens - allocation.total_tokens
    if not shortfall:
        return []
    largest = sorted(allocation.missing_tokens.items(), key=lambda item: -item[1])[:5]
    limits = ", ".join(f"{name} lacks {count:,}" for name, count in largest)
    if budget is None:
        problem = f"To keep the weights, the export has {shortfall:,} tokens fewer than the sources"
    else:
        problem = f"The budget of {budget:,} tokens cannot be met: the export is {shortfall:,} tokens short"
    return [
        f"{problem} ({shortfall / allocation.requested_tokens:.1%}). With max_epochs = {max_epochs}, {limits} for its "
        "share. Raise max_epochs, change the weights or lower the minimum score."
    ]


def locate_documents(directory: Path, manifest: dict[str, Any], ids: Sequence[str]) -> pl.DataFrame:
    """Return `id`, `shard`, `index` (in the shard, from 0) and `token_count` for each exported copy of `ids`."""
    suffix = EXPORT_FORMATS[manifest["output_format"]].suffixes[-1]
    frames = [pl.DataFrame(schema={"id": pl.String, "shard": pl.String, "index": pl.UInt32, "token_count": pl.Int64})]
    for shard in manifest["shards"]:
        path = directory / f"{shard['name']}{suffix}"
        if suffix == ".jsonl":
            documents = pl.scan_ndjson(path.open("rb"), schema={"id": pl.String, "token_count": pl.Int64})
        else:
            documents = pl.scan_parquet(path, glob=False)
        matches = documents.select("id", "token_count").with_row_index().filter(pl.col("id").is_in(ids))
        frames.append(matches.select("id", pl.lit(shard["name"]).alias("shard"), "index", "token_count").collect())
    return pl.concat(frames)
