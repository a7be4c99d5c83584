"""How an asset appears in the trace of a document."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.partition import AssetPartition

if TYPE_CHECKING:
    from ko_edu_dagster.build.snapshot import Snapshot


@dataclass(frozen=True)
class Step:
    """What one partition did with one document."""

    asset: str
    partition: str | None
    status: str
    """fresh, stale, missing or failed."""
    reason: str
    facts: dict[str, Any]
    """For a stale partition, the values of its last materialization, or empty if those no longer apply."""


@dataclass(frozen=True)
class TracedDocument:
    id: str | None
    """None for a rejected row."""
    partition: AssetPartition
    """The partition that stores it."""
    row: int
    """Its row index in the partition's documents or, if `id` is None, in its rejected rows."""
    record: Mapping[str, Any]
    """That row."""
    steps: Mapping[str, Step]
    """The upstream assets' steps, by asset name."""


@dataclass(frozen=True, kw_only=True)
class TraceSpec:
    look_up: Callable[[Snapshot, TracedDocument], Step | None]
    """Returns None if the document did not reach the asset."""
    format_lines: Callable[[dict[str, Any]], list[str]]
    """Formats non-empty `Step.facts` as plain text."""


def make_step(snapshot: Snapshot, partition: AssetPartition, values: Mapping[str, Any] | None = None) -> Step:
    """Return a step with the current state of `partition`, and `values` as its `facts`."""
    state = snapshot.get_state(partition)
    return Step(partition.asset, partition.key, state.status, state.reason, dict(values or {}))
