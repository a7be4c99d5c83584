"""Select the report's example documents, and count the classifier's scores one partition at a time."""

from collections import Counter

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.project.document_lookup import join_documents
from ko_edu_dagster.project.filter_outputs import scan_decisions
from ko_edu_dagster.project.partitions import get_source_partitions
from ko_edu_dagster.project.stored_outputs import scan_tables
from ko_edu_dagster.report.data import ExampleDocument, FilterReport

_EXAMPLE_COUNT = 3
_EXCERPT_CHARS = 360


def _read_examples(snapshot: Snapshot, selection: pl.DataFrame) -> list[ExampleDocument]:
    """Return a document for each row of `selection` (`source`, `id`, `part`, `row`, `score`), in order."""
    examples = {}
    for (source,), rows in selection.with_row_index("index").group_by("source"):
        for frame in join_documents(snapshot, source, rows, ["url", "text"]):
            for index, document_id, url, text, score in frame.select("index", "id", "url", "text", "score").iter_rows():
                examples[index] = ExampleDocument(document_id, url, text[:_EXCERPT_CHARS], len(text), score)
    return [examples[index] for index in sorted(examples)]


def select_judged_examples(snapshot: Snapshot) -> dict[int, list[ExampleDocument]]:
    """Return a few documents for each score, preferring different sources. The text hash is the sampling key."""
    is_within_limit = pl.int_range(pl.len()).over("score") < _EXAMPLE_COUNT
    candidates = pl.concat(
        scan_tables(snapshot.store.get_table_path(shard))
        .select("id", "part", "row", "text_hash", source=pl.lit(shard.source), score="quality_score")
        .drop_nulls("score")
        .sort("text_hash", "id")
        .filter(is_within_limit)
        for shard in snapshot.graph.partitions["annotations"]
    ).collect()
    selection = (
        candidates.sort("text_hash", "id")
        .sort(pl.int_range(pl.len()).over("score", "source"), maintain_order=True)
        .filter(is_within_limit)
    )
    examples: dict[int, list[ExampleDocument]] = {}
    for example in _read_examples(snapshot, selection):
        examples.setdefault(int(example.score), []).append(example)
    return examples


def _select_boundary_rows(partition: AssetPartition, decisions: pl.DataFrame, rule: FilterRule) -> pl.DataFrame:
    """Return the rows nearest the threshold on each side. `distance` and `tie_order` increase away from it."""
    outward = pl.when("passed").then(1).otherwise(-1)
    rows = decisions.lazy().with_columns(
        distance=outward * (-1 if rule.prefers_low_scores else 1) * pl.col("rank_score"),
        # Of equal scores the earliest pass, so the last that passed and the first that missed are at the boundary.
        tie_order=-outward * (pl.col("row") + (partition.index << 32)),
        source=pl.lit(partition.source),
        part=partition.index,
    )
    sides = [rows.filter(passed=side).bottom_k(_EXAMPLE_COUNT, by=["distance", "tie_order"]) for side in (True, False)]
    return pl.concat(sides).collect()


def _read_boundary_examples(snapshot: Snapshot, rows: pl.DataFrame, by_source: bool) -> list[ExampleDocument]:
    rows = rows.sort("distance", "source", "tie_order")
    if by_source:
        # Each source has its own threshold, so both sides show the same, largest sources.
        rows = rows.unique("source", keep="first", maintain_order=True)
        rows = rows.sort("source_size", "source", descending=[True, False])
    rows, ids = rows.head(_EXAMPLE_COUNT), []
    for source, part, row in rows.select("source", "part", "row").iter_rows():
        path = snapshot.store.get_table_path(get_source_partitions(snapshot.project.sources[source], "scores")[part])
        ids.append(scan_tables(path).filter(row=row).select("id").collect().item())
    return _read_examples(snapshot, rows.with_columns(id=pl.Series(ids, dtype=pl.String)))


def collect_filter_report(snapshot: Snapshot) -> FilterReport:
    """Return the filter's rules, the histogram of the scores, and the documents nearest the threshold."""
    partitions = snapshot.graph.partitions["filtered"]
    model = snapshot.get_metadata(partitions[0].with_asset("scores"))
    rule = snapshot.project.config.filter.get_rule().with_default_bound(model["score_range"], model["good_score"])
    rules = {partition.source: FilterRule.from_metadata(snapshot.get_metadata(partition)) for partition in partitions}
    source_rules = {name: other for name, other in rules.items() if other.format_setting() != rule.format_setting()}
    hundredths = (pl.col("score") * 100).round(6)
    score_bin = (hundredths.ceil() if rule.prefers_low_scores else hundredths.floor()).cast(pl.Int32)
    histogram: Counter[int] = Counter()
    source_sizes: Counter[str] = Counter()
    boundaries = []
    for partition in partitions:
        decisions = scan_decisions(snapshot.project, partition).collect()
        histogram.update(dict(decisions.group_by(score_bin).len().sort("score").iter_rows()))
        source_sizes[partition.source] += len(decisions)
        boundaries.append(_select_boundary_rows(partition, decisions, rule))
    boundary = pl.concat(boundaries, how="vertical_relaxed")
    boundary = boundary.with_columns(source_size=pl.col("source").replace_strict(dict(source_sizes)))
    by_source = rule.top is not None or bool(source_rules)
    passed, missed = (
        _read_boundary_examples(snapshot, boundary.filter(passed=side), by_source) for side in (True, False)
    )
    return FilterReport(model["classifier"], rule, dict(histogram), passed, missed, source_rules)
