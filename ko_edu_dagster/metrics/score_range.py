"""The range of a rubric's scores."""

from dataclasses import dataclass

from ko_edu_dagster.errors import KoEduError


@dataclass(frozen=True)
class ScoreRange:
    """The integer scores from `lowest` to `highest`. Those below `middle` are low, those above it are high."""

    lowest: int
    highest: int

    def __post_init__(self) -> None:
        if self.highest <= self.lowest:
            raise KoEduError(f"Invalid scale: lowest={self.lowest} must be less than highest={self.highest}.")

    def __str__(self) -> str:
        return f"{self.lowest}-{self.highest}"

    @property
    def scores(self) -> range:
        return range(self.lowest, self.highest + 1)

    @property
    def middle(self) -> float:
        """The midpoint. With an even number of scores it falls between two, so every score is low or high."""
        return (self.lowest + self.highest) / 2

    @property
    def good(self) -> int:
        """The minimum high score: 3 on a scale of 0-4, and 4 on one of 1-5."""
        return (self.lowest + self.highest) // 2 + 1


KO_EDU_RANGE, THREE_AXIS_RANGE = SHIPPED_SCORE_RANGES = ScoreRange(0, 4), ScoreRange(1, 5)
