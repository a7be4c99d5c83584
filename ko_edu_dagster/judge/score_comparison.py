"""Statistics and pass criteria for two sets of scores of the same texts."""

from collections.abc import Sequence
from typing import Any

from ko_edu_dagster.metrics.agreement import compute_confusion_matrix, compute_spearman, compute_weighted_kappa
from ko_edu_dagster.metrics.score_range import ScoreRange

Scores = Sequence[int | None]

MIN_WEIGHTED_KAPPA = 0.7

_MIN_MATCH_SHARE = 0.6
# Kappa is unstable when nearly all scores are equal, so this share passes regardless of it.
_SUFFICIENT_MATCH_SHARE = 0.9
_MAX_LISTED_MISMATCHES = 8


def pair_scores(first_scores: Scores, second_scores: Scores) -> tuple[list[int], list[int]]:
    """Return both sequences, restricted to the indices at which neither is None."""
    pairs = [(x, y) for x, y in zip(first_scores, second_scores, strict=True) if x is not None and y is not None]
    return [x for x, _ in pairs], [y for _, y in pairs]


def compare_scores(
    first_name: str, first_scores: Scores, second_name: str, second_scores: Scores, score_range: ScoreRange
) -> dict[str, Any]:
    """Return agreement statistics over the texts that both sides scored.

    The `confusion` matrix has one row for each value of `first_scores` in `score_range`.
    """
    first, second = pair_scores(first_scores, second_scores)
    return {
        "first": first_name,
        "second": second_name,
        "documents": len(first),
        "spearman": compute_spearman(first, second),
        "weighted_kappa": compute_weighted_kappa(first, second),
        "equal": sum(x == y for x, y in zip(first, second, strict=True)) / len(first) if first else None,
        "confusion": compute_confusion_matrix(first, second, score_range),
    }


def compute_score_distance(expected: int | None, actual: int | None, score_range: ScoreRange) -> float | None:
    """Return the difference between two scores as a share of `score_range`, or None if either is missing."""
    if expected is None or actual is None:
        return None
    return abs(expected - actual) / (score_range.highest - score_range.lowest)


def is_score_match(expected: int | None, actual: int | None, score_range: ScoreRange) -> bool:
    """Return whether two scores are within an eighth of `score_range`: equal, on a scale of up to 8 values."""
    distance = compute_score_distance(expected, actual, score_range)
    return distance is not None and distance <= 1 / 8


def is_same_judge(expected_scores: Scores, actual_scores: Scores, score_range: ScoreRange) -> bool:
    """Return whether `actual_scores` reproduce `expected_scores` up to the numerical noise of an inference engine."""
    pairs = zip(expected_scores, actual_scores, strict=True)
    matches = [is_score_match(expected, actual, score_range) for expected, actual in pairs if expected is not None]
    match_share = sum(matches) / len(matches)
    kappa = compute_weighted_kappa(*pair_scores(expected_scores, actual_scores)) or 0
    return match_share >= _SUFFICIENT_MATCH_SHARE or (match_share >= _MIN_MATCH_SHARE and kappa >= MIN_WEIGHTED_KAPPA)


def format_mismatches(
    case_names: Sequence[str], first_name: str, first_scores: Scores, second_name: str, second_scores: Scores
) -> str:
    """Return an indented line for each of the largest differences between `first_scores` and `second_scores`."""
    mismatches = [
        (abs(first - second), f"\n  {name}: {first_name} {first}, {second_name} {second}")
        for name, first, second in zip(case_names, first_scores, second_scores, strict=True)
        if first is not None and second is not None and first != second
    ]
    return "".join(line for _, line in sorted(mismatches, key=lambda item: -item[0])[:_MAX_LISTED_MISMATCHES])
