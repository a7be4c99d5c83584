"""Count, for each evaluation set, the items found and the documents dropped."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl


@dataclass(frozen=True)
class EvaluationSetSummary:
    name: str
    items: int
    too_short: int
    """Items that are too short or too generic to be searched."""
    found: int
    """Items that at least one document contains."""
    dropped: int
    """Documents whose best match is in this set."""


class ContaminationCounter:
    """Accumulates the rows of `ItemIndex.find_contaminated`.

    Args:
        item_counts: `(name, items, too_short)` of each evaluation set.
    """

    def __init__(self, item_counts: Iterable[tuple[str, int, int]]) -> None:
        self._item_counts = list(item_counts)
        self._found_items: set[tuple[str, str]] = set()
        self._drop_counts: Counter[str] = Counter()

    def add_drops(self, drops: pl.DataFrame) -> None:
        self._drop_counts.update(drops["evaluation_set"])
        self._found_items.update(drops["matches"].explode().drop_nulls().struct.unnest().unique().iter_rows())

    def get_summaries(self) -> list[EvaluationSetSummary]:
        found_counts = Counter(name for name, _ in self._found_items)
        return [
            EvaluationSetSummary(name, item_count, too_short_count, found_counts[name], self._drop_counts[name])
            for name, item_count, too_short_count in self._item_counts
        ]
