"""Build the report's tables for the judge's audit and its agreement with repeats and other judges."""

from collections.abc import Mapping, Sequence
from typing import Any

from ko_edu_dagster.report.data import Table
from ko_edu_dagster.report.formatting import format_metric, format_percent


def build_audit_table(audit: Mapping[str, Any]) -> Table:
    rows = [
        ["Read out, without falling back to generate", f"{audit['read_out']:,}"],
        ["Spearman with the expected scores", format_metric(audit["spearman"])],
        ["The same, in generate", format_metric(audit["generate_spearman"])],
    ]
    if mode_agreement := audit["readout_against_generate"]:
        rows.append(["Weighted kappa of readout and generate", format_metric(mode_agreement["weighted_kappa"])])
    return Table(["Edge cases, model-labelled", f"{audit['cases']:,}"], rows)


def build_edge_case_table(audit: Mapping[str, Any]) -> Table:
    """List the edge cases in descending order of absolute error."""

    def get_absolute_error(case: Mapping[str, Any]) -> int:
        return 0 if None in (case["expected"], case["quality_score"]) else abs(case["expected"] - case["quality_score"])

    score_keys = ("expected", "readout_score", "generate_score")
    rows = [
        [case["name"].replace("_", " "), case["error"] or case["why"]]
        + ["–" if case[key] is None else str(case[key]) for key in score_keys]
        for case in sorted(audit["rows"], key=get_absolute_error, reverse=True)
    ]
    return Table(["Edge case", "About", "Expected", "Readout", "Generate"], rows, text_column_count=2)


def build_agreement_table(pairs: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            f"{pair['first']} and {pair['second']}",
            f"{pair['documents']:,}",
            format_metric(pair["spearman"]),
            format_metric(pair["weighted_kappa"]),
            format_percent(pair["equal"]),
        ]
        for pair in pairs
    ]
    return Table(["Pair", "Documents", "Spearman", "Kappa", "Equal"], rows)
