"""Choose a run's concurrency pool by its partition. Dagster has one pool per asset."""

import json
from functools import cached_property
from typing import Any

import dagster as dg
from dagster._core.instance.runs.run_domain import RunDomain
from dagster._core.snap.execution_plan_snapshot import ExecutionStepSnap

from ko_edu_dagster.orchestration.instance.backfill_patches import FastBackfillInstance

PARTITION_POOLS_TAG = "ko-edu/partition_pools"
"""An op tag that maps the key of each partition that is not in the op's pool to its own pool, as JSON."""


def _assign_pool(step: ExecutionStepSnap, partition_key: str | None) -> ExecutionStepSnap:
    pools = json.loads((step.tags or {}).get(PARTITION_POOLS_TAG, "{}"))
    return step._replace(pool=pools.get(partition_key, step.pool))


class _PartitionPoolRunDomain(RunDomain):
    def create_run(self, **arguments: Any) -> dg.DagsterRun:
        """Launches, backfills and retries all call this, and it takes the run's pools from the plan."""
        if plan := arguments["execution_plan_snapshot"]:
            partition_key = (arguments["tags"] or {}).get("dagster/partition")
            steps = [_assign_pool(step, partition_key) for step in plan.steps]
            arguments["execution_plan_snapshot"] = plan._replace(steps=steps)
        return super().create_run(**arguments)


class PartitionPoolInstance(FastBackfillInstance):
    """The instance class of every project."""

    @cached_property
    def run_domain(self) -> RunDomain:
        return _PartitionPoolRunDomain(self)
