"""Create and query backfills in the instance's storage, which works from any machine and needs no web server."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.assets.graph.asset_graph_subset import AssetGraphSubset
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin
from dagster._core.utils import make_new_backfill_id

_ACTIVE_STATUSES = [BulkActionStatus.REQUESTED, BulkActionStatus.CANCELING, BulkActionStatus.FAILING]


def submit_backfill(
    instance: dg.DagsterInstance,
    selection: Mapping[dg.AssetKey, Sequence[str]],
    title: str,
    run_config: Mapping[str, Any] | None = None,
) -> str:
    """Store a backfill for the daemon to execute, and return its id.

    Args:
        instance: The instance whose daemon executes it.
        selection: The partition keys of each asset; empty for an unpartitioned asset.
        title: Shown in the list of runs.
        run_config: The config of its runs.
    """
    subset = AssetGraphSubset(  # type: ignore[call-arg]
        partitions_subsets_by_asset_key={
            asset_key: dg.StaticPartitionsDefinition(keys).subset_with_partition_keys(keys)
            for asset_key, keys in selection.items()
            if keys
        },
        non_partitioned_asset_keys={asset_key for asset_key, keys in selection.items() if not keys},
    )
    backfill = PartitionBackfill.from_asset_graph_subset(
        backfill_id=make_new_backfill_id(),
        backfill_timestamp=time.time(),
        tags={},
        dynamic_partitions_store=instance,
        asset_graph_subset=subset,
        title=title,
        description=None,
        run_config=run_config,
    )
    instance.add_backfill(backfill)
    return str(backfill.backfill_id)


def list_active_backfills(instance: dg.DagsterInstance, is_relevant: Callable[[dg.AssetKey], bool]) -> list[str]:
    """Return the ids of the unfinished backfills that select an asset for which `is_relevant` is true."""
    backfills = instance.get_backfills(BulkActionsFilter(statuses=_ACTIVE_STATUSES))
    return [one.backfill_id for one in backfills if any(map(is_relevant, one.asset_selection or ()))]


def is_backfill_active(instance: dg.DagsterInstance, backfill_id: str) -> bool:
    backfill = instance.get_backfill(backfill_id)
    return backfill is not None and backfill.status in _ACTIVE_STATUSES


def reload_code_location(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Reload the code server that launched `run`, under `dagster dev` or `dagster code-server start`.

    Other code locations need no request: `ko-edu ui` watches the config, and `dagster-daemon` reloads every minute.
    """
    origin = run.remote_job_origin and run.remote_job_origin.repository_origin.code_location_origin
    if isinstance(origin, GrpcServerCodeLocationOrigin):
        origin.reload_location(instance).cleanup()
