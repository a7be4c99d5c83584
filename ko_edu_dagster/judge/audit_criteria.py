"""Evaluate one server's answers to the edge cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import pyarrow as pa

from ko_edu_dagster.judge.edge_cases import MIN_EDGE_CASE_COUNT, EdgeCase
from ko_edu_dagster.judge.judgement import Outcome, build_annotation_table, compute_score
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.score_comparison import (
    MIN_WEIGHTED_KAPPA,
    Scores,
    compare_scores,
    format_mismatches,
    is_same_judge,
    pair_scores,
)
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.metrics.agreement import compute_spearman

MIN_SPEARMAN = 0.5
MAX_FAILED_SAMPLE_SHARE = 0.1
"""The audit and the agreement statistics remain valid when this share of their texts has no score."""

_SKIP_HINT = "To continue without the audit, pass --skip-audit or set audit = false in [judge]."
_REPAIR_HINT = "This judge has passed before, so repair the server or remove it from urls, and run again."
_SCORE_COLUMNS = ("expected", "quality_score", "readout_score", "generate_score")
_SCHEMA = pa.schema(
    [("name", pa.string()), *((name, pa.int8()) for name in _SCORE_COLUMNS)]
    + [(name, pa.string()) for name in ("judge_mode", "error", "why", "text")]
)


class AuditAnswers(TypedDict):
    """One server's outcomes, in the order of the edge cases."""

    configured: list[Outcome]
    """In the configured mode."""
    generated: list[Outcome] | None
    """By free generation; None unless the server uses readout."""


@dataclass(frozen=True)
class AuditResult:
    table: pa.Table
    """One row for each edge case."""
    summary: dict[str, Any]
    failure: str | None
    """The error message, or None if the audit passed."""


def _find_problems(
    settings: JudgeSettings, table: pa.Table, summary: dict[str, Any], reference_scores: Scores | None
) -> list[str]:
    columns, problems = table.to_pydict(), []
    names, scores = columns["name"], columns["quality_score"]
    errors = [error for error in columns["error"] if error]
    if len(errors) > max(MAX_FAILED_SAMPLE_SHARE, settings.max_failed_share) * len(names) or len(errors) == len(names):
        return [f"{len(errors)} of {len(names)} edge cases could not be judged, for example: {errors[0]}."]
    correlation, distinct_scores = summary["spearman"] or 0, set(scores) - {None}
    if summary["labelled"] and correlation < MIN_SPEARMAN:
        finding = (
            f"it gave all {len(names)} edge cases the score {min(distinct_scores)}, so it has no Spearman correlation"
            if len(distinct_scores) == 1
            else f"its Spearman correlation on {len(names)} edge cases is {correlation:.2f}, under {MIN_SPEARMAN}"
        )
        problems.append(
            f"The judge cannot tell good text from bad: {finding}. Repair the server, or use a stronger model. "
            "The largest errors:" + format_mismatches(names, "expected", columns["expected"], "got", scores)
        )
    elif reference_scores and not is_same_judge(reference_scores, scores, load_rubric(settings).scale):
        problems.append(
            "Its scores differ from those of this judge's first passed audit. Repair the server. If it has other "
            "weights, set revision in [judge] to a new value. If the first audit was wrong, run "
            "`ko-edu set-aside judge_audit`." + format_mismatches(names, "first", reference_scores, "now", scores)
        )
    modes = summary["readout_against_generate"]
    if modes and modes["equal"] < 1 and (modes["weighted_kappa"] or 0) < MIN_WEIGHTED_KAPPA:
        problems.append(
            f"Readout and free generation disagree: weighted kappa {modes['weighted_kappa'] or 0:.2f}, under "
            f'{MIN_WEIGHTED_KAPPA}. In [judge], set mode = "free" to let the model write its own answer, or '
            'mode = "generate" to have it write under a JSON schema.'
            + format_mismatches(names, "readout", columns["readout_score"], "generate", columns["generate_score"])
        )
    return problems


def evaluate_audit(
    settings: JudgeSettings,
    cases: Sequence[EdgeCase],
    answers: AuditAnswers,
    *,
    reference: AuditAnswers | None = None,
    server_url: str | None = None,
) -> AuditResult:
    """Score `answers` against the expected scores of `cases`. The builtin judge is measured, but always passes.

    Args:
        settings: The judge.
        cases: The result of `load_edge_cases`.
        answers: The server's outcomes for `cases`.
        reference: The answers of this judge's first passed audit, which `answers` must reproduce.
        server_url: Named in the failure message.
    """
    rubric = load_rubric(settings)
    rows = build_annotation_table(rubric, settings.model_name, answers["configured"]).to_pylist()
    readout_scores, generate_scores = (
        [row["quality_score"] if row["judge_mode"] == mode else None for row in rows]
        for mode in ("readout", "generate")
    )
    if answers["generated"]:
        generate_scores = [compute_score(rubric, outcome) for outcome in answers["generated"]]
    for case, row, readout_score, generate_score in zip(cases, rows, readout_scores, generate_scores, strict=True):
        row.update(name=case.name, why=case.rationale, text=case.text, expected=case.expected_score)
        row.update(readout_score=readout_score, generate_score=generate_score)
    table = pa.Table.from_pylist(rows, schema=_SCHEMA)
    expected_scores = [case.expected_score for case in cases]
    modes = compare_scores("readout", readout_scores, "generate", generate_scores, rubric.scale)
    summary: dict[str, Any] = {
        "model": settings.model_name,
        "cases": len(rows),
        "labelled": expected_scores[0] is not None,
        "spearman": compute_spearman(*pair_scores(expected_scores, table["quality_score"].to_pylist())),
        "generate_spearman": compute_spearman(*pair_scores(expected_scores, generate_scores)),
        "read_out": sum(score is not None for score in readout_scores),
        "readout_against_generate": modes if modes["documents"] >= MIN_EDGE_CASE_COUNT else None,
    }
    reference_scores = [compute_score(rubric, outcome) for outcome in reference["configured"]] if reference else None
    problems = [] if settings.kind == "builtin" else _find_problems(settings, table, summary, reference_scores)
    location = f" at {server_url}" if server_url else ""
    hint = _REPAIR_HINT if reference else _SKIP_HINT
    failure = "\n".join([f"{settings.model_name}{location} failed the audit.", *problems, hint])
    return AuditResult(table, summary | {"passed": not problems}, failure if problems else None)
