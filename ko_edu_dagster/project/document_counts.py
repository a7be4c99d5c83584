"""Document counts per source: read = rejected + dropped + kept, and what happened to the kept documents."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import TEST, TRAIN, get_shard_partitions, get_source_partitions
from ko_edu_dagster.project.row_filters import get_row_filters


@dataclass(frozen=True)
class SourceCounts:
    """A count is None until the partitions behind it are fresh."""

    source: str
    read: int | None
    rejected: int | None
    dropped: int | None
    """By the first row filter, which is deduplication."""
    kept: int | None
    judged: int | None
    failed: int | None
    train: int | None
    test: int | None
    dropped_by: dict[str, int | None]
    """How many of `kept` each later row filter dropped, by asset name."""
    passed: int | None

    def flatten(self) -> dict[str, int | None]:
        """Return every count by name; those of `dropped_by` are named `dropped_by_ASSET`."""
        counts = {name: count for name, count in asdict(self).items() if name not in ("source", "dropped_by", "passed")}
        return (
            counts | {f"dropped_by_{name}": count for name, count in self.dropped_by.items()} | {"passed": self.passed}
        )


def count_source_documents(snapshot: Snapshot, source: SourceConfig) -> SourceCounts:
    def sum_metadata(partitions: Sequence[AssetPartition], key: str) -> int | None:
        if not snapshot.are_fresh(partitions):
            return None
        return sum(snapshot.get_metadata(partition)[key] for partition in partitions)

    def sum_parts(asset: str, key: str) -> int | None:
        return sum_metadata(get_source_partitions(source, asset), key)

    def count_split_rows(split: AssetPartition) -> int | None:
        if split not in snapshot.graph.edges:
            return 0
        return snapshot.get_metadata(split)["sources"].get(source.name, 0) if snapshot.get_state(split).fresh else None

    first_filter, *later_filters = (asset.name for asset in get_row_filters(snapshot.project))
    shards = get_shard_partitions(snapshot.project, source)
    return SourceCounts(
        source.name,
        read=sum_parts("documents", "read"),
        rejected=sum_parts("documents", "rejected"),
        dropped=sum_parts(first_filter, "dropped"),
        kept=sum_parts(first_filter, "kept"),
        judged=sum_metadata(shards, "judged"),
        failed=sum_metadata(shards, "failed"),
        train=count_split_rows(TRAIN),
        test=count_split_rows(TEST),
        dropped_by={name: sum_parts(name, "dropped") for name in later_filters},
        passed=sum_parts("filtered", "passed"),
    )


def count_documents(snapshot: Snapshot) -> list[SourceCounts]:
    """Return the counts of every source, in config order."""
    return [count_source_documents(snapshot, source) for source in snapshot.project.sources.values()]


def collect_warnings(snapshot: Snapshot) -> list[str]:
    """Return the notes and failed non-blocking checks of every fresh partition."""
    return [
        f"{partition}: {warning}"
        for partition in snapshot.graph.edges
        if snapshot.get_state(partition).fresh
        for warning in snapshot.get_fresh_manifest(partition).warnings
    ]
