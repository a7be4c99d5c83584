"""Shorten the backfill daemon's tick interval, and discard two failure states that races cause."""

import time
from collections.abc import Mapping
from typing import Any

import dagster as dg
from dagster._core.errors import DagsterAssetBackfillDataLoadError
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.instance.ref import InstanceRef

TICK_INTERVAL_SECONDS = 2
_RELOAD_TIMEOUT_SECONDS = 90
"""The longest time until the daemon has loaded a changed config."""


def _is_waiting_for_reload(backfill: PartitionBackfill) -> bool:
    """Return whether a new `backfill` failed only because it selects partitions that the daemon has not loaded."""
    return (
        backfill.status == BulkActionStatus.FAILING
        and backfill.error is not None
        and backfill.error.cls_name == DagsterAssetBackfillDataLoadError.__name__
        and time.time() - backfill.backfill_timestamp < _RELOAD_TIMEOUT_SECONDS
    )


class FastBackfillInstance(dg.DagsterInstance):
    """Ticks every 2 s. The default of 30 s per level of the graph makes even the smallest project take 5 minutes."""

    config_defaults = staticmethod(InstanceRef.config_defaults)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}

    def get_backfill_settings(self) -> Mapping[str, Any]:
        """The daemon calls this just before it reads the tick, which is a constant with no setting."""
        from dagster._daemon import controller

        controller.DEFAULT_DAEMON_INTERVAL_SECONDS = TICK_INTERVAL_SECONDS
        return super().get_backfill_settings()

    def update_backfill(self, partition_backfill: PartitionBackfill) -> None:
        """Store `partition_backfill` unless its failure may be a race, which the next tick then re-evaluates."""
        if not (_is_waiting_for_reload(partition_backfill) or self._has_retry_succeeded(partition_backfill)):
            super().update_backfill(partition_backfill)

    def _has_retry_succeeded(self, backfill: PartitionBackfill) -> bool:
        """A tick reads materializations first and unfinished runs later, so a retry can succeed in between."""
        data = backfill.asset_backfill_data
        if not data or backfill.status != BulkActionStatus.COMPLETED_FAILED:
            return False
        newer_successes = dg.RunStatusChangeRecordsFilter(
            dg.DagsterEventType.RUN_SUCCESS, after_storage_id=data.latest_storage_id
        )
        return bool(self.fetch_run_status_changes(newer_successes, limit=1).records)
