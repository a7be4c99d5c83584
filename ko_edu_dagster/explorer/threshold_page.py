"""Preview a threshold from the stored scores: the share kept per source, and the documents on both sides."""

from typing import Any

import polars as pl

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.explorer.document_index import scan_index
from ko_edu_dagster.explorer.listing import build_entries
from ko_edu_dagster.explorer.parameters import BadRequestError, Parameters, check_choice
from ko_edu_dagster.explorer.project_state import get_model_metadata
from ko_edu_dagster.project.stored_outputs import ROW_INDEX
from ko_edu_dagster.report.sections import list_threshold_steps

_DOCUMENTS_PER_SIDE = 8


class ThresholdParameters(Parameters):
    threshold: float | None = None
    source: str | None = None


def build_threshold_page(snapshot: Snapshot, parameters: ThresholdParameters) -> dict[str, Any]:
    """Return the template context for `parameters.threshold`, which defaults to the configured bound."""
    project = snapshot.project
    check_choice("source", parameters.source, project.sources)
    if not (model := get_model_metadata(snapshot)):
        return {"model": None}
    lowest, highest = model["score_range"]
    rules = {
        name: project.config.get_filter_rule(source).with_default_bound(model["score_range"], model["good_score"])
        for name, source in project.sources.items()
    }
    rule = rules[parameters.source] if parameters.source else project.config.filter.get_rule()
    default_bound = rule.get_default_bound(model["score_range"], model["good_score"])
    threshold = next(value for value in (parameters.threshold, rule.score_bound, default_bound) if value is not None)
    if parameters.threshold is not None and not lowest <= threshold <= highest:
        raise BadRequestError(f"threshold={threshold:g} is outside the model's range, {lowest:g} to {highest:g}.")

    def is_within_bound(bound: float) -> pl.Expr:
        return pl.col("score") <= bound if rule.prefers_low_scores else pl.col("score") >= bound

    is_candidate = pl.col("score").is_not_null() & pl.col("outcome").is_in(["passed", "missed", "pending"])
    rows = scan_index(snapshot, parameters.source).filter(is_candidate)
    steps = sorted({*list_threshold_steps(lowest, highest), threshold})
    counts = rows.group_by("source", maintain_order=True).agg(
        *(is_within_bound(step).sum().alias(f"step_{index}") for index, step in enumerate(steps)),
        scored=pl.len(),
        kept=is_within_bound(threshold).sum(),
        passed=(pl.col("outcome") == "passed").sum(),
    )
    preference = -pl.col("rank_score") if rule.prefers_low_scores else pl.col("rank_score")
    sides = (
        rows.filter(condition).bottom_k(_DOCUMENTS_PER_SIDE, by=[key, ROW_INDEX]).sort(key, ROW_INDEX)
        for condition, key in ((is_within_bound(threshold), preference), (~is_within_bound(threshold), -preference))
    )
    source_counts, just_passed, just_missed = (frame.collect(engine="streaming") for frame in (counts, *sides))
    totals = source_counts.drop("source").sum().row(0, named=True)
    return {
        "model": model,
        "parameters": parameters,
        "threshold": threshold,
        "bound_name": rule.bound_name,
        "rules": rules,
        "is_overridden": not parameters.source
        and any(project.config.get_filter_rule(source) != rule for source in project.config.source),
        "source_counts": source_counts.to_dicts(),
        "totals": totals,
        "steps": {step: totals[f"step_{index}"] for index, step in enumerate(steps)},
        "just_passed": build_entries(snapshot, just_passed.to_dicts()),
        "just_missed": build_entries(snapshot, just_missed.to_dicts()),
    }
