"""The explorer's home page: the outcome counts per source, the state of each asset, and the summary tables."""

from typing import Any

import polars as pl

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.explorer.document_index import get_outcome_labels, scan_index
from ko_edu_dagster.explorer.project_state import get_asset_states
from ko_edu_dagster.report.summary_tables import build_summary_tables


def build_overview_page(snapshot: Snapshot) -> dict[str, Any]:
    """Return the template context of the home page. Each count equals the length of the list that it links to."""
    outcomes = list(get_outcome_labels(snapshot))
    counts = (
        scan_index(snapshot)
        .group_by("source", maintain_order=True)
        .agg(
            *((pl.col("outcome") == outcome).sum().alias(f"outcome_{outcome}") for outcome in outcomes),
            *((pl.col("split") == split).sum().alias(split) for split in ("train", "test")),
            read=pl.len(),
            capped=pl.col("cap_reason").count(),
        )
        .collect(engine="streaming")
    )
    totals = counts.drop("source").sum().row(0, named=True)
    return {
        "source_counts": counts.to_dicts(),
        "totals": totals,
        "outcomes": [outcome for outcome in outcomes if outcome != "pending" or totals["outcome_pending"]],
        "asset_states": get_asset_states(snapshot),
        "summary_tables": build_summary_tables(snapshot),
    }
