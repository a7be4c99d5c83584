"""The metadata of a partitioned asset's overview: totals over its partitions."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import dagster as dg

from ko_edu_dagster.build.asset import Metadata
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.orchestration.metadata_values import convert_values, is_counter

_NON_ADDITIVE_PREFIXES = ("min_", "max_", "largest_")


def _sum_counts(partitions: Iterable[Metadata]) -> Metadata:
    """Return the sums of the integers and of the dicts of integers in the metadata of `partitions`."""
    totals: Metadata = {}
    for metadata in partitions:
        for name, value in metadata.items():
            if is_counter(value):
                totals.setdefault(name, Counter()).update(value)
            elif type(value) is int and not name.startswith(_NON_ADDITIVE_PREFIXES):
                totals[name] = totals.get(name, 0) + value
    return totals


def make_asset_totals(snapshot: Snapshot, asset_name: str) -> dict[str, dg.MetadataValue[Any]]:
    """Return the metadata entries that sum up the materialized partitions of `asset_name`, fresh or stale."""
    asset, partitions = snapshot.graph.assets[asset_name], snapshot.graph.partitions[asset_name]
    manifests = {partition: manifest for partition in partitions if (manifest := snapshot.get_manifest(partition))}
    summaries = {one: (asset.hooks.summarize or dict)(manifest.metadata) for one, manifest in manifests.items()}
    statuses = Counter(snapshot.get_state(partition).status for partition in partitions)
    values: Metadata = {"partitions": ", ".join(f"{count:,} {status}" for status, count in statuses.items())}
    if asset.partitions.by_source:
        values |= _sum_counts(summaries.values())
    else:
        # These partitions are alternatives or share their counts, so they are compared, not added.
        names = dict.fromkeys(name for summary in summaries.values() for name in summary)
        values["by_partition"] = [
            {"": name, **{str(partition.key): summary.get(name) for partition, summary in summaries.items()}}
            for name in names
            if not any(isinstance(summary.get(name), dict | list) for summary in summaries.values())
        ]
    if asset.row_count_key:
        row_counts: Counter[str] = Counter()
        for partition, manifest in manifests.items():
            row_counts[partition.source] += manifest.metadata.get(asset.row_count_key, 0)
        values["dagster/row_count"] = row_counts.total()
        if asset.partitions.by_source:
            values["by_source"] = [{"source": name, "rows": count} for name, count in row_counts.items()]
    entries = convert_values(values)
    return {name: dg.MetadataValue.int(value) if type(value) is int else value for name, value in entries.items()}
