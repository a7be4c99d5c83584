"""What `deduplicate` returns."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cluster:
    """A kept document, with the documents that were dropped for it."""

    id: str
    file: str
    row: int
    size: int
    """The number of documents, the kept one included."""


@dataclass
class InputSummary:
    input: str
    read: int = 0
    rejected: int = 0
    duplicates_of: Counter[str] = field(default_factory=Counter)
    """How many of its documents were dropped for a kept document in each input, itself included."""

    @property
    def dropped(self) -> int:
        return self.duplicates_of.total()

    @property
    def kept(self) -> int:
        return self.read - self.rejected - self.dropped

    @property
    def rate(self) -> float:
        """The share of its readable documents that were dropped."""
        return self.dropped / max(self.read - self.rejected, 1)


@dataclass
class Summary(InputSummary):
    """The totals, with the same counts for each of the `inputs`."""

    inputs: list[InputSummary] = field(default_factory=list)
    largest_clusters: list[Cluster] = field(default_factory=list)
    """In descending order of size."""
