"""The filter rule shared by the `filter` command and `[filter]`. This module imports no numeric library."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ko_edu_dagster.errors import KoEduError


def format_score(score: float) -> str:
    """Round `score` down to three decimals, so that one just below a threshold is not displayed as equal to it."""
    return f"{math.floor(round(score * 1000, 6)) / 1000:.3f}"


@dataclass(frozen=True)
class FilterRule:
    """Which documents pass. At most one of `min_score`, `max_score` and `top` is set."""

    min_score: float | None = None
    max_score: float | None = None
    top: float | None = None
    lower_is_better: bool = False
    """Whether `top` keeps the lowest scores. `max_score` implies it."""

    def __post_init__(self) -> None:
        if len(names := [name for name in ("min_score", "max_score", "top") if getattr(self, name) is not None]) > 1:
            raise KoEduError(f"Set either {' or '.join(names)}, not {'both' if len(names) == 2 else 'all three'}.")
        if self.top is not None and not 0 < self.top <= 1:
            raise KoEduError(f"top={self.top:g} must be a fraction above 0 and at most 1: 0.1 keeps the best 10%.")
        if self.lower_is_better and self.min_score is not None:
            raise KoEduError("min_score keeps high scores, but lower scores are better. Use max_score instead.")

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "FilterRule":
        """Return the rule whose fields are among the keys of `metadata`. An absent key has its default."""
        return cls(**{name: metadata[name] for name in cls.__dataclass_fields__ if name in metadata})

    @property
    def prefers_low_scores(self) -> bool:
        return self.lower_is_better or self.max_score is not None

    @property
    def bound_name(self) -> str:
        """The name of the bound that applies in this rule's direction."""
        return "max_score" if self.prefers_low_scores else "min_score"

    @property
    def score_bound(self) -> float | None:
        """`min_score` or `max_score`, whichever is set."""
        return self.max_score if self.prefers_low_scores else self.min_score

    def check_score_range(self, lowest: float, highest: float) -> None:
        """Raise KoEduError if the bound is outside the model's range, `lowest` to `highest`."""
        if self.score_bound is not None and not lowest <= self.score_bound <= highest:
            raise KoEduError(
                f"{self.bound_name} is {self.score_bound:g}, outside the range of the model, "
                f"which scores from {lowest:g} to {highest:g}."
            )

    def get_default_bound(self, score_range: Sequence[float], good_score: float) -> float:
        """Return `good_score` or, if lower is better, the midpoint of `score_range`."""
        return sum(score_range) / 2 if self.prefers_low_scores else good_score

    def with_default_bound(self, score_range: Sequence[float], good_score: float) -> "FilterRule":
        """Return this rule, with the bound from `get_default_bound` if it has neither a bound nor `top`."""
        if self.top is not None or self.score_bound is not None:
            return self
        bound = self.get_default_bound(score_range, good_score)
        return replace(self, max_score=bound) if self.prefers_low_scores else replace(self, min_score=bound)

    def resolve_detectors(self, detectors: bool | None) -> bool | None:
        """Return the `detectors` option for loading the model. A cap lowers a score, so it needs high to be better."""
        if self.prefers_low_scores and detectors:
            raise KoEduError("The detectors lower the scores of spam, which would make it pass when lower is better.")
        return False if self.prefers_low_scores else detectors

    def format_setting(self) -> str:
        """Return the rule as a config line, such as `min_score = 3`."""
        if self.top is not None:
            return f"top = {self.top:g}" + (" (lower is better)" if self.prefers_low_scores else "")
        return f"{self.bound_name} = {self.score_bound:g}"
