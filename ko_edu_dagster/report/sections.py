"""Build the report's charts and tables from `ReportData`."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import cycle, islice
from typing import Any

import numpy as np
import polars as pl

from ko_edu_dagster.report import charts, reference_metrics
from ko_edu_dagster.report.data import ReportData, Table
from ko_edu_dagster.report.formatting import format_metric, format_ratio

MAX_OVERLAP_SOURCES = 12
_MAX_TABLE_ROWS = 12
_COUNT_NAMES = ("read", "rejected", "dropped", "kept", "judged", "failed", "train", "test")
_METRIC_NAMES = ("spearman", "average_precision", "precision", "recall", "f1")


def uses_reference_rubric(data: ReportData) -> bool:
    rubric = data.rubric
    return rubric.name == reference_metrics.RUBRIC and list(rubric.scale.scores) == list(
        reference_metrics.SCORES["train"]
    )


def build_funnel_table(data: ReportData) -> Table:
    names = [*(_COUNT_NAMES if data.judge else _COUNT_NAMES[:4]), *(f"dropped_by_{name}" for name in data.row_filters)]
    names.append("passed")

    def format_row(label: str, counts: Mapping[str, int]) -> list[str]:
        return [label, *(f"{counts[name]:,}" for name in names), format_ratio(counts["passed"], counts["kept"])]

    rows = [format_row(source.name, source.counts) for source in data.sources]
    total = format_row("All", {name: data.sum_counts(name) for name in names}) if len(rows) > 1 else ()
    header = [name.replace("dropped_by_", "dropped by ").capitalize() for name in names]
    return Table(["Source", *header, "Passed of kept"], rows, total=total)


def render_funnel_chart(data: ReportData) -> str:
    def collect_counts(name: str) -> np.ndarray:
        return np.array([source.counts[name] for source in data.sources])

    drops = {f"dropped by {name}": collect_counts(f"dropped_by_{name}") for name in data.row_filters}
    segments = {
        "rejected": collect_counts("rejected"),
        "duplicate": collect_counts("dropped"),
        **drops,
        "filtered out": collect_counts("kept") - sum(drops.values()) - collect_counts("passed"),
        "passed": collect_counts("passed"),
    }
    filter_colours = islice(cycle((charts.PURPLE, charts.GREEN, charts.GREY)), len(drops))
    return charts.render_stacked_shares(
        [source.name for source in data.sources],
        {name: counts.tolist() for name, counts in segments.items()},
        (charts.RED, charts.ORANGE, *filter_colours, charts.PALE_BLUE, charts.BLUE),
        "share of the rows read",
    )


def render_overlap_chart(data: ReportData) -> str | None:
    """Plot the sources with the most duplicates, in config order. Returns None if there is no duplicate."""
    duplicate_counts = Counter({source.name: sum(source.duplicates_of.values()) for source in data.sources})
    rows = [
        source for source in data.sources if source.name in dict((+duplicate_counts).most_common(MAX_OVERLAP_SOURCES))
    ]
    match_counts = sum((Counter(source.duplicates_of) for source in rows), Counter[str]())
    columns = [s.name for s in data.sources if s.name in dict(match_counts.most_common(MAX_OVERLAP_SOURCES))]
    counts = [[source.duplicates_of.get(name, 0) for name in columns] for source in rows]
    return charts.render_overlap_heatmap([source.name for source in rows], columns, counts) if rows else None


def build_rejection_table(data: ReportData) -> Table:
    rejections = [
        (count, source.name, reason) for source in data.sources for reason, count in source.rejection_reasons.items()
    ]
    most_frequent = sorted(rejections, key=lambda entry: -entry[0])[:_MAX_TABLE_ROWS]
    return Table(
        ["Source", "Reason", "Rows"],
        [[name, reason, f"{count:,}"] for count, name, reason in most_frequent],
        text_column_count=2,
    )


def build_licence_table(data: ReportData) -> Table:
    rows = [
        [source.name, (source.license or "Not stated") + (" (non-commercial)" if source.non_commercial else "")]
        for source in data.sources
        if source.license or source.non_commercial
    ]
    return Table(["Source", "Licence"], rows, text_column_count=2)


def render_split_chart(data: ReportData, split: str) -> str:
    scores, counts = data.rubric.scale.scores, dict(data.splits[split]["quality_score"].value_counts().rows())
    series = {"this data set": [counts.get(score, 0) for score in scores]}
    if uses_reference_rubric(data):
        series[reference_metrics.NAME] = list(reference_metrics.SCORES[split].values())
    return charts.render_score_distributions(scores, series)


def render_source_scores_chart(data: ReportData) -> str:
    bars = [(source.name, source.score_counts) for source in data.sources if source.counts["judged"]]
    if uses_reference_rubric(data):
        bars.append(("(original train)", reference_metrics.SCORES["train"]))
    segments = {str(score): [counts.get(score, 0) for _, counts in bars] for score in data.rubric.scale.scores}
    names = [name for name, _ in bars]
    return charts.render_stacked_shares(
        names, segments, charts.get_score_colours(len(segments)), "share of each quality_score"
    )


def build_source_scores_table(data: ReportData) -> Table:
    scale = data.rubric.scale

    def format_row(name: str, scores: Mapping[int, int]) -> list[str]:
        judged, good = sum(scores.values()), sum(count for score, count in scores.items() if score >= scale.good)
        mean = sum(score * count for score, count in scores.items()) / judged
        return [name, f"{judged:,}", format_metric(mean), format_ratio(good, judged)]

    rows = [format_row(source.name, source.score_counts) for source in data.sources if source.counts["judged"]]
    total = format_row("Original train", reference_metrics.SCORES["train"]) if uses_reference_rubric(data) else ()
    return Table(["Source", "Judged", "Mean", f"{scale.good} or more"], rows, total=total)


def _collect_token_counts(data: ReportData) -> np.ndarray:
    return np.concatenate([rows["token_count"].to_numpy() for rows in data.splits.values()])


def render_length_chart(data: ReportData) -> str:
    return charts.render_length_histogram(
        _collect_token_counts(data), data.window, "tokens" if data.window else "words"
    )


def build_length_table(data: ReportData) -> Table:
    """The reference column is omitted for the builtin judge, which counts words instead of tokens."""
    tokens, rows = _collect_token_counts(data), []
    for limit, reference_count in reference_metrics.TRAIN_UNDER_TOKENS.items():
        count = int((tokens < limit).sum())
        rows.append([f"under {limit:,}", f"{count:,}", format_ratio(count, len(tokens))])
        rows[-1] += [format_ratio(reference_count, reference_metrics.ROWS["train"])] if data.window else []
    header = ["Tokens", "Documents", "Share", "Original train"] if data.window else ["Words", "Documents", "Share"]
    return Table(header, rows)


def get_flag_columns(data: ReportData) -> list[str]:
    return [field.column for field in data.rubric.fields if field.type == "boolean"]


def are_flags_null(data: ReportData) -> bool:
    return all(rows[flag].null_count() == len(rows) for rows in data.splits.values() for flag in get_flag_columns(data))


def _format_flag_count(rows: pl.DataFrame, flag: str) -> str:
    count = int(rows[flag].sum())
    return f"{count:,} ({format_ratio(count, len(rows))})"


def build_split_flags_table(data: ReportData) -> Table:
    names = get_flag_columns(data)
    rows = [[split, *(_format_flag_count(frame, flag) for flag in names)] for split, frame in data.splits.items()]
    if uses_reference_rubric(data) and names == list(reference_metrics.FLAGS["train"]):
        for split, counts in reference_metrics.FLAGS.items():
            rows.append(
                [
                    f"original {split}",
                    *(f"{n:,} ({format_ratio(n, reference_metrics.ROWS[split])})" for n in counts.values()),
                ]
            )
    return Table(["Split", *names], rows)


def build_source_flags_table(data: ReportData) -> Table:
    """List the sources with the largest share of flagged documents."""
    names = get_flag_columns(data)
    groups = pl.concat(data.splits.values()).partition_by("source", maintain_order=True)
    groups.sort(key=lambda rows: -sum(rows[flag].sum() for flag in names) / len(rows))
    rows = [
        [group["source"][0], *(_format_flag_count(group, flag) for flag in names)] for group in groups[:_MAX_TABLE_ROWS]
    ]
    return Table(["Source", *names], rows)


def build_metrics_table(metrics: Mapping[str, Any]) -> Table:
    metric_sets = {
        "Natural mix": metrics["natural"],
        "… no middle score": metrics["natural_without_middle"],
        "Test split as drawn": metrics["test"],
        "Baseline: length": metrics["baselines"]["length"]["natural"],
    }
    rows = [[name, *(format_metric(values[key]) for key in _METRIC_NAMES)] for name, values in metric_sets.items()]
    return Table(["", "Spearman", "AP", "Precision", "Recall", "F1"], rows, highlighted_row=0)


def render_metrics_chart(metrics: Mapping[str, Any]) -> str:
    curve, names = metrics["curve"], {"share kept": "kept", "precision": "precision", "recall": "recall"}
    series = {name: [point[key] for point in curve] for name, key in names.items()}
    return charts.render_threshold_curves([point["threshold"] for point in curve], series, metrics["threshold"])


def _get_filter_curve(data: ReportData) -> list[Mapping[str, Any]]:
    """Return the filter classifier's test curve, which is empty for a model that the project did not train."""
    trained = (metadata for metadata in data.classifiers.values() if metadata.get("version") == data.filtering.version)
    return next((metadata["metrics"]["curve"] for metadata in trained), [])


def _get_score_range(data: ReportData) -> tuple[float, float]:
    if curve := _get_filter_curve(data):
        return curve[0]["threshold"], curve[-1]["threshold"]
    bins, bound = list(data.filtering.histogram), data.filtering.rule.score_bound
    bins += [] if bound is None else [round(100 * bound)]
    lowest = min(bins) // 100
    return lowest, max(math.ceil(max(bins) / 100), lowest + 1)


def list_threshold_steps(lowest: float, highest: float) -> list[float]:
    """Return about ten round thresholds above `lowest`, up to `highest`."""
    step = 0.1 if highest - lowest <= 1 else 0.5 if highest - lowest <= 5 else math.ceil((highest - lowest) / 10)
    return [round(lowest + index * step, 2) for index in range(1, int(round((highest - lowest) / step, 6)) + 1)]


def render_threshold_chart(data: ReportData) -> str:
    thresholds, document_count = (
        np.linspace(*_get_score_range(data), 101).tolist(),
        sum(data.filtering.histogram.values()),
    )
    shares = [data.filtering.count_kept(threshold) / document_count for threshold in thresholds]
    return charts.render_threshold_curves(thresholds, {"share kept": shares}, data.filtering.rule.score_bound)


def build_threshold_table(data: ReportData) -> Table:
    filtering, bound = data.filtering, data.filtering.rule.score_bound
    thresholds = sorted({*list_threshold_steps(*_get_score_range(data)), *([] if bound is None else [bound])})
    # The test curve's precision and recall treat high scores as the positive class.
    curve = [] if filtering.rule.prefers_low_scores else _get_filter_curve(data)
    test_points = {point["threshold"]: point for point in curve if point["kept"] is not None}
    document_count, rows = sum(filtering.histogram.values()), []
    for threshold in thresholds:
        is_applied = threshold == bound and not filtering.source_rules
        kept_count = data.sum_counts("passed") if is_applied else filtering.count_kept(threshold)
        metrics = [test_points.get(threshold, {}).get(key) for key in ("precision", "recall") if test_points]
        rows.append(
            [
                f"{threshold:g}",
                f"{kept_count:,}",
                format_ratio(kept_count, document_count),
                *map(format_metric, metrics),
            ]
        )
    header = ["Threshold", "Documents", "Share kept", *(("Precision", "Recall") if test_points else ())]
    return Table(header, rows, highlighted_row=None if bound is None else thresholds.index(bound))
