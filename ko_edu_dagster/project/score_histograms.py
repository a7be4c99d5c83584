"""Histograms of the judge's scores, read from manifests."""

from collections import Counter
from collections.abc import Iterable

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.project.columns import RANDOM_SAMPLE_COLUMN
from ko_edu_dagster.project.stored_outputs import scan_tables


def format_score_histogram(scores: Counter[int], score_range: ScoreRange) -> dict[str, int]:
    """Return `scores` as the `scores` metadata of a manifest: a count for every score in `score_range`."""
    return {str(score): scores[score] for score in score_range.scores}


def sum_score_histograms(snapshot: Snapshot, partitions: Iterable[AssetPartition]) -> Counter[int]:
    """Return the summed `scores` metadata of the fresh `partitions`."""
    total: Counter[int] = Counter()
    for partition in partitions:
        total.update({int(score): count for score, count in snapshot.get_metadata(partition)["scores"].items()})
    return total


def compute_natural_distribution(snapshot: Snapshot) -> dict[int, float]:
    """Return each score's share among the randomly sampled documents; the splits and `select` both distort it."""
    shards, sources = snapshot.graph.partitions["annotations"], snapshot.project.sources
    scores = sum_score_histograms(snapshot, [shard for shard in shards if sources[shard.source].select == "random"])
    for shard in (shard for shard in shards if sources[shard.source].select == "uncertain"):
        random_rows = scan_tables(snapshot.get_files(shard)).filter(RANDOM_SAMPLE_COLUMN).select("quality_score")
        scores.update(random_rows.drop_nulls().collect().to_series())
    scores = scores if scores.total() else sum_score_histograms(snapshot, shards)
    return {score: count / max(scores.total(), 1) for score, count in sorted(scores.items())}
