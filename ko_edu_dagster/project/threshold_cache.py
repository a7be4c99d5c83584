"""The parts of a source share the threshold of `top`, which takes passes over the scores of them all."""

from contextlib import suppress
from dataclasses import asdict

from ko_edu_dagster.build.manifest_store import ManifestStore
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.filtering.threshold import RankReader, Threshold, resolve_threshold
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.versioned_json import CorruptRecordError, read_record, write_record


def resolve_source_threshold(
    store: ManifestStore, partition: AssetPartition, ranks_hash: str, rule: FilterRule, read_ranks: RankReader
) -> Threshold:
    """Return `resolve_threshold(rule, read_ranks)`, which only the first part to need it computes.

    Args:
        store: Holds the cache.
        partition: Its asset and source name the cache entry.
        ranks_hash: Changes whenever the output of `read_ranks` does.
        rule: The source's rule.
        read_ranks: The ranking scores of the whole source.
    """
    path = store.cache / "thresholds" / partition.asset / f"{partition.source}.json"
    key = hash_json([asdict(rule), ranks_hash])
    with suppress(CorruptRecordError):
        if (record := read_record(path)) and record.get("key") == key:
            return Threshold(**record["threshold"])
    threshold = resolve_threshold(rule, read_ranks)
    write_record(path, {"key": key, "threshold": asdict(threshold)})
    return threshold
