"""Asset checks that several assets declare."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ko_edu_dagster.build.asset import CheckResult, CheckSpec

if TYPE_CHECKING:
    import polars as pl

DOCUMENTS_ADD_UP = CheckSpec("documents_add_up", "Every input row is rejected, dropped or kept.", blocking=True)
IDS_ARE_UNIQUE = CheckSpec("ids_are_unique", "No two documents share an id.", blocking=True)


def check_documents_add_up(input_count: int, **output_counts: int) -> CheckResult:
    """Check that `output_counts`, the row counts of the written files by outcome, sum to `input_count`."""
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in output_counts.items())
    return DOCUMENTS_ADD_UP.make_result(
        input_count == sum(output_counts.values()), f"{input_count:,} read: {outcomes}."
    )


def check_ids_are_unique(ids: pl.Series) -> CheckResult:
    unique_count = ids.n_unique()
    return IDS_ARE_UNIQUE.make_result(unique_count == len(ids), f"{unique_count:,} ids for {len(ids):,} documents.")
