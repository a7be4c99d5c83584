"""The list of documents, filtered by source, outcome, split and score."""

import secrets
from typing import Any, Literal

import polars as pl
from pydantic import Field

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.classifier.registry import CAP_REASONS
from ko_edu_dagster.explorer.document_index import get_outcome_labels, scan_index
from ko_edu_dagster.explorer.listing import build_entries
from ko_edu_dagster.explorer.parameters import Parameters, check_choice
from ko_edu_dagster.explorer.project_state import get_model_metadata
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.project.stored_outputs import ROW_INDEX

PAGE_SIZE = 20
MAX_SORTED_PAGES = 500
"""A sorted page holds every earlier row in memory."""
_CAP_LABELS = {"any": "any reason", **{reason: reason for reason in CAP_REASONS}}
SORT_LABELS = {
    "input": "input order",
    "highest": "highest score",
    "lowest": "lowest score",
    "random": "random sample",
    "disagreement": "judge and classifier disagree",
}


class BrowseParameters(Parameters):
    source: str | None = None
    outcome: str | None = None
    split: Literal["train", "test"] | None = None
    quality_score: int | None = Field(None, ge=-1000, le=100_000)
    min_score: float | None = None
    max_score: float | None = None
    cap: str | None = None
    duplicate_of: str | None = None
    sort: str = "input"
    seed: int = Field(0, ge=0, lt=1 << 32)
    page: int = Field(1, ge=1)


def build_browse_page(snapshot: Snapshot, parameters: BrowseParameters) -> dict[str, Any]:
    """Return the template context of the page of documents that `parameters` select."""
    check_choice("source", parameters.source, snapshot.project.sources)
    check_choice("outcome", parameters.outcome, get_outcome_labels(snapshot))
    check_choice("cap", parameters.cap, _CAP_LABELS)
    check_choice("sort", parameters.sort, SORT_LABELS)
    scale = load_rubric(snapshot.project.get_judge_settings()).scale
    rows = scan_index(snapshot, parameters.source).filter(_build_predicate(parameters))
    sort_key = _build_sort_key(snapshot, parameters, scale)
    if sort_key is not None:
        rows = rows.with_columns(sort_key=sort_key).drop_nulls("sort_key")
    match_count = rows.select(pl.len()).collect(engine="streaming").item()
    page_count = max(-(-match_count // PAGE_SIZE), 1)
    page_count = page_count if sort_key is None else min(page_count, MAX_SORTED_PAGES)
    page = min(parameters.page, page_count)
    if sort_key is not None:
        order = ["sort_key", ROW_INDEX]
        rows = rows.bottom_k(page * PAGE_SIZE, by=order).sort(order)
    page_rows = rows.slice((page - 1) * PAGE_SIZE, PAGE_SIZE).collect(engine="streaming")
    return {
        "parameters": parameters,
        "query": parameters.model_dump(exclude_defaults=True, exclude={"page"}),
        "entries": build_entries(snapshot, page_rows.to_dicts()),
        "match_count": match_count,
        "page": page,
        "page_count": page_count,
        "sort_labels": SORT_LABELS,
        "cap_labels": _CAP_LABELS,
        "quality_scores": scale.scores,
        "next_seed": secrets.randbelow(1 << 32),
    }


def _build_predicate(parameters: BrowseParameters) -> pl.Expr:
    equal_values = parameters.model_dump(
        include={"outcome", "split", "quality_score", "duplicate_of"}, exclude_none=True
    )
    conditions = [pl.col(name) == value for name, value in equal_values.items()]
    if parameters.min_score is not None:
        conditions.append(pl.col("score") >= parameters.min_score)
    if parameters.max_score is not None:
        conditions.append(pl.col("score") <= parameters.max_score)
    if parameters.cap:
        cap_reason = pl.col("cap_reason")
        conditions.append(cap_reason.is_not_null() if parameters.cap == "any" else cap_reason == parameters.cap)
    return pl.all_horizontal(pl.lit(True), *conditions)


def _build_sort_key(snapshot: Snapshot, parameters: BrowseParameters, scale: ScoreRange) -> pl.Expr | None:
    """Return the ascending sort key, or None for input order. A row whose key is null is not listed."""
    if parameters.sort == "disagreement":
        # The classifier's range is mapped linearly onto the rubric's, since fastText scores from 0 to 1.
        model = get_model_metadata(snapshot)
        lowest, highest = model["score_range"] if model else (scale.lowest, scale.highest)
        prediction = scale.lowest + (pl.col("score") - lowest) / (highest - lowest) * (scale.highest - scale.lowest)
        return -(prediction - pl.col("quality_score")).abs()
    rank = pl.col("rank_score")
    return {"highest": -rank, "lowest": rank, "random": pl.col(ROW_INDEX).hash(parameters.seed)}.get(parameters.sort)
