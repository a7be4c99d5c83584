"""The interface shared by the in-process builder and the daemon builder."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ko_edu_dagster.build.graph import PartitionGraph
from ko_edu_dagster.build.partition import AssetPartition

Builder = Callable[[list[AssetPartition]], None]
"""Builds those of the given partitions that are not fresh. A failure blocks only its descendants."""


@dataclass
class RunResult:
    built: list[AssetPartition] = field(default_factory=list)
    failed: dict[AssetPartition, str] = field(default_factory=dict)
    """The error message of each failed partition."""

    def get_blocked_partitions(self, graph: PartitionGraph) -> set[AssetPartition]:
        """Return the descendants in `graph` of the failed partitions."""
        return graph.get_descendants(self.failed)
