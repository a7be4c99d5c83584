"""Record the fresh partitions that an instance has no event for, as after `.dagster/` was deleted."""

import dagster as dg

from ko_edu_dagster.build.asset import CheckResult
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.orchestration.asset_factory import convert_check_results
from ko_edu_dagster.orchestration.metadata import make_partition_metadata
from ko_edu_dagster.orchestration.namespace import STANDALONE


def recover_events(snapshot: Snapshot, instance: dg.DagsterInstance) -> None:
    """Report a materialization and its checks to `instance` for each fresh partition of `snapshot` that has none."""
    for asset in snapshot.graph.ordered_assets:
        asset_key = STANDALONE.get_asset_key(asset.name)
        recorded_keys: set[str | None] = set(instance.get_materialized_partitions(asset_key))
        if instance.get_latest_materialization_event(asset_key):
            recorded_keys.add(None)
        for partition in snapshot.graph.partitions[asset.name]:
            if partition.key in recorded_keys or not snapshot.get_state(partition).fresh:
                continue
            manifest = snapshot.get_fresh_manifest(partition)
            metadata = make_partition_metadata(snapshot, partition, manifest, STANDALONE, was_built=False)
            tags = {"dagster/data_version": manifest.content}
            instance.report_runless_asset_event(dg.AssetMaterialization(asset_key, None, metadata, partition.key, tags))
            for check in convert_check_results(asset, (CheckResult(**check) for check in manifest.checks)):
                evaluation = dg.AssetCheckEvaluation(
                    asset_key,
                    str(check.check_name),
                    check.passed,
                    check.metadata,
                    severity=check.severity,
                    partition=partition.key,
                )
                instance.report_runless_asset_event(evaluation)
