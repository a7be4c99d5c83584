"""Translate the partition graph's edges into Dagster's partition mappings, in linear size."""

import dagster as dg

from ko_edu_dagster.build.graph import PartitionGraph

_MAX_PAIRS_PER_PARTITION = 32
"""A denser mapping is replaced by one of all to all, which Dagster stores without listing its pairs."""


def build_partition_mappings(graph: PartitionGraph, asset_name: str) -> dict[str, dg.PartitionMapping | None]:
    """Return the mapping from each upstream asset of `asset_name`; None where that asset is unpartitioned."""
    partitions = graph.partitions[asset_name]
    upstream_names = (
        upstream.asset
        for partition in partitions
        for upstream in graph.edges[partition].inputs + graph.edges[partition].gates
    )
    return {name: _build_mapping(graph, asset_name, name) for name in dict.fromkeys(upstream_names)}


def _build_mapping(graph: PartitionGraph, asset_name: str, upstream_name: str) -> dg.PartitionMapping | None:
    partitions, upstream_partitions = graph.partitions[asset_name], graph.partitions[upstream_name]
    if not upstream_partitions[0].key:
        return None
    if not partitions[0].key:
        # The default is every upstream partition, with which an appended source would mark this asset as stale.
        upstream = graph.edges[partitions[0]].inputs + graph.edges[partitions[0]].gates
        return dg.SpecificPartitionsPartitionMapping([str(one.key) for one in upstream if one.asset == upstream_name])
    remaining_pair_count = _MAX_PAIRS_PER_PARTITION * (len(partitions) + len(upstream_partitions))
    upstream_keys: dict[str | None, set[str]] = {}
    downstream_keys: dict[str, list[str]] = {}
    for partition in partitions:
        dependencies = graph.edges[partition]
        keys = {str(other.key) for other in dependencies.inputs + dependencies.gates if other.asset == upstream_name}
        if dependencies.previous:
            keys |= upstream_keys[dependencies.previous.key]
        upstream_keys[partition.key] = keys
        if (remaining_pair_count := remaining_pair_count - len(keys)) < 0:
            return dg.AllPartitionMapping()
        for key in keys:
            downstream_keys.setdefault(key, []).append(str(partition.key))
    return dg.StaticPartitionMapping({key: sorted(keys) for key, keys in sorted(downstream_keys.items())})
