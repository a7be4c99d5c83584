"""Reuse a job's subset between in-process runs. Dagster builds and serializes it twice for each."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import dagster as dg


def cache_job_subsets(job: dg.JobDefinition) -> None:
    """Make `job.execute_in_process` build each asset selection once. Its caller passes no resources or inputs."""
    build_ephemeral_job = job.as_ephemeral_job

    @cache
    def build_subset(asset_keys: tuple[dg.AssetKey, ...]) -> Any:
        subset: Any = build_ephemeral_job(resource_defs={}, input_values={}, asset_selection=asset_keys)
        subset.get_subset = cache(subset.get_subset)
        return subset

    def get_subset(asset_selection: Sequence[dg.AssetKey], **_: Any) -> Any:
        return build_subset(tuple(asset_selection))

    job.as_ephemeral_job = get_subset  # type: ignore[method-assign, assignment]
