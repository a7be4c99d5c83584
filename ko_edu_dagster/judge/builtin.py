"""The builtin judge: the shipped classifier, answering the ko-edu rubric."""

import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from ko_edu_dagster.judge.judgement import Judgement

if TYPE_CHECKING:
    from ko_edu_dagster.classifier.base import Classifier


@cache
def load_builtin_classifier() -> "Classifier":
    # Imported here, so that the other judges do not load numba.
    from ko_edu_dagster.classifier.loading import load_classifier

    return load_classifier()


def judge_with_builtin(texts: Sequence[str]) -> list[Judgement]:
    """Return a judgement for each of `texts`. Scores are calibrated for rounding down, and both flags are null."""
    return [
        {"mode": "builtin", "values": [math.floor(score), None, None], "score": score}
        for score in load_builtin_classifier().score(list(texts)).tolist()
    ]
