"""The judge's answer for one text, and the annotation columns derived from it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import Rubric


class Judgement(TypedDict):
    """The stored form. It omits `quality_score`, so a new combining rule needs no request."""

    mode: Literal["readout", "generate", "builtin"]
    values: list[int | None]
    """One value for each field of the rubric."""
    probabilities: NotRequired[list[list[float]]]
    """Readout only: for each field, the probability of each of its values."""
    confidence: NotRequired[float]
    """Generate only: the model's self-reported confidence."""
    score: NotRequired[float]
    """Builtin only: the score before rounding."""


Outcome = Judgement | str
"""A judgement, or the reason for a failure."""


class DocumentError(Exception):
    """A healthy server cannot judge this document."""


class JudgeFaultError(KoEduError):
    """A server responds, but its answers are invalid as labels. This fails the shard, even if other servers work."""


@dataclass
class RequestStatistics:
    documents: int = 0
    cache_hits: int = 0
    """Documents that needed no request: cached, or equal to another document in the same call."""
    failed: int = 0
    canaries: int = 0
    """Edge cases requested again to check the servers."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    seconds: float = 0.0
    """Request time, excluding engine start-up and the audit."""


# Maps each possible value to its probability in every document.
_Distribution = dict[int, Any]


def _combine_distributions(
    first: _Distribution, second: _Distribution, operator: Callable[[int, int], int]
) -> _Distribution:
    combined: _Distribution = defaultdict(float)
    for first_value, first_probability in first.items():
        for second_value, second_probability in second.items():
            combined[operator(first_value, second_value)] += first_probability * second_probability
    return combined


def _compute_score_probabilities(rubric: Rubric, judgements: Sequence[Judgement]) -> np.ndarray:
    """Return a (document, score) matrix, treating the fields' distributions as independent."""
    fields: dict[str, _Distribution] = {}
    for index, field in enumerate(rubric.fields):
        masses = np.array([judgement["probabilities"][index] for judgement in judgements])
        fields[field.column] = dict(zip(field.values, (masses / masses.sum(axis=1, keepdims=True)).T, strict=True))
    rule, highest = rubric.rule, rubric.scale.highest
    scores = fields[rule.of[0]]
    for column in rule.of[1:]:
        scores = _combine_distributions(scores, fields[column], rule.operator)
    scores = _combine_distributions(scores, {0: 1.0}, lambda total, _: rule.finalize_score(total))
    for column, cap in rule.cap.items():
        limits = _combine_distributions(fields[column], {cap: 1.0}, lambda flag, limit: limit if flag else highest)
        scores = _combine_distributions(scores, limits, min)
    return np.column_stack([scores.get(score, np.zeros(len(judgements))) for score in range(highest + 1)])


def compute_score(rubric: Rubric, outcome: Outcome) -> int | None:
    """Return the `quality_score` of `outcome` under `rubric`, or None for a failure."""
    if isinstance(outcome, str):
        return None
    values: dict[str, Any] = dict(zip(rubric.columns, outcome["values"], strict=True))
    return rubric.rule.compute_score(values)


def build_annotation_schema(rubric: Rubric) -> pa.Schema:
    """Return the schema of `build_annotation_table` for `rubric`."""
    scores = [("quality_score", pa.int8()), ("expected_score", pa.float32()), ("confidence", pa.float32())]
    fields = [(field.column, pa.bool_() if field.type == "boolean" else pa.int8()) for field in rubric.fields]
    return pa.schema(
        [*scores, ("annotation_model", pa.string()), ("judge_mode", pa.string()), *fields, ("error", pa.string())]
    )


def build_annotation_table(rubric: Rubric, model_name: str, outcomes: Sequence[Outcome]) -> pa.Table:
    """Return one row for each of `outcomes`. The row of a failure has an `error` and null scores.

    Args:
        rubric: Names the columns and combines them into `quality_score`.
        model_name: The value of `annotation_model`.
        outcomes: Judgements and failure reasons.
    """
    rows: list[dict[str, Any]] = []
    readout_rows: list[tuple[dict[str, Any], Judgement]] = []
    columns, flag_columns = rubric.columns, [field.column for field in rubric.fields if field.type == "boolean"]
    for outcome in outcomes:
        if isinstance(outcome, str):
            rows.append({"annotation_model": model_name, "error": outcome})
            continue
        row: dict[str, Any] = dict(zip(columns, outcome["values"], strict=True))
        row.update({column: bool(row[column]) for column in flag_columns if row[column] is not None})
        row.update(
            quality_score=rubric.rule.compute_score(row), annotation_model=model_name, judge_mode=outcome["mode"]
        )
        row.update(expected_score=outcome.get("score"), confidence=outcome.get("confidence"))
        rows.append(row)
        if "probabilities" in outcome:
            readout_rows.append((row, outcome))
    if readout_rows:
        matrix = _compute_score_probabilities(rubric, [judgement for _, judgement in readout_rows])
        means = (matrix * np.arange(matrix.shape[1])).sum(axis=1)
        for (row, _), probabilities, mean in zip(readout_rows, matrix.tolist(), means.tolist(), strict=True):
            row.update(expected_score=mean, confidence=probabilities[row["quality_score"]])
    return pa.Table.from_pylist(rows, schema=build_annotation_schema(rubric))
