"""Everything that the report shows, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.judge.rubric import Rubric
from ko_edu_dagster.project.label_forecast import LabelForecast


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 1
    """The number of leading, left-aligned text columns. The others are numeric."""
    total: Sequence[str] = ()
    highlighted_row: int | None = None
    has_document_ids: bool = False
    """Whether the first column holds document ids, which the explorer turns into links."""


@dataclass(frozen=True)
class SummaryTable:
    """A section with one table, which the report and the explorer's overview both show."""

    name: str
    """The section's element id."""
    title: str
    description: str
    table: Table
    is_detail: bool = False
    """Whether it elaborates on the preceding table, and so has no entry in the report's navigation."""


@dataclass(frozen=True)
class SourceReport:
    name: str
    counts: Mapping[str, int]
    """`SourceCounts.flatten()`, and `truncated`: the number of documents that exceed the judge's window."""
    rejection_reasons: Mapping[str, int]
    duplicates_of: Mapping[str, int]
    """The number of its documents that were dropped as duplicates, by the source of the match."""
    score_counts: Mapping[int, int]
    license: str | None = None
    non_commercial: bool = False


@dataclass(frozen=True)
class ExampleDocument:
    id: str
    url: str | None
    excerpt: str
    char_count: int
    score: float


@dataclass(frozen=True)
class FilterReport:
    version: str
    rule: FilterRule
    """The rule under `[filter]`, with its default bound."""
    histogram: Mapping[int, int]
    """Counts the documents that every row filter kept by 100 times their score, rounded towards the worse score."""
    just_passed: Sequence[ExampleDocument]
    just_missed: Sequence[ExampleDocument]
    source_rules: Mapping[str, FilterRule] = field(default_factory=dict)
    """The rules of the sources that override `rule`."""

    @property
    def has_source_thresholds(self) -> bool:
        return self.rule.top is not None or bool(self.source_rules)

    def count_kept(self, threshold: float) -> int:
        """Return the number of documents that `threshold`, rounded to two decimals, keeps."""
        sign = -1 if self.rule.prefers_low_scores else 1
        return sum(count for score, count in self.histogram.items() if sign * (score - round(threshold * 100)) >= 0)


@dataclass(frozen=True)
class ReportData:
    title: str
    judge: str | None
    """None if no source is annotated."""
    revision: str | None
    rubric: Rubric
    window: int | None
    """The judge's window in tokens; None for the builtin judge, which counts words."""
    sources: Sequence[SourceReport]
    splits: Mapping[str, pl.DataFrame]
    """`source`, `quality_score`, `token_count` and the rubric's flags, for each split that has rows."""
    audit: Mapping[str, Any]
    """Its summary and `rows`, or why it was `skipped`."""
    agreement: Sequence[Mapping[str, Any]]
    classifiers: Mapping[str, Mapping[str, Any]]
    """For each kind, its `version` and `metrics`, or why it was `skipped`."""
    filtering: FilterReport
    examples: Mapping[int, Sequence[ExampleDocument]]
    notes: Sequence[str]
    row_filters: Sequence[str] = ()
    """The row filters after deduplication."""
    summary_tables: Sequence[SummaryTable] = ()
    label_forecast: LabelForecast | None = None

    def sum_counts(self, name: str) -> int:
        """Return the total of the count `name` over all sources."""
        return sum(source.counts[name] for source in self.sources)
