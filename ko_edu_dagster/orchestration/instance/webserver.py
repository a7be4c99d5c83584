"""Dagster's web application, answering its questions about freshness from the project's manifests.

Dagster derives partition status from its event log and staleness from one code version per asset. That misses changed
input files, settings of one source, deleted outputs and edges with 100 or more partitions, and it never marks a
partitioned asset as stale. So the GraphQL fields for these are resolved from the snapshot that `ko-edu status` uses.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dagster as dg
from dagster._core.definitions.data_version import StaleCauseCategory, StaleStatus
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster_graphql.implementation.events import iterate_metadata_entries
from dagster_graphql.schema.asset_graph import GrapheneAssetStaleCause
from dagster_graphql.schema.pipelines.pipeline import GrapheneDefaultPartitionStatuses, GraphenePartitionStats
from dagster_webserver.webserver import DagsterWebserver
from starlette.requests import Request
from starlette.responses import HTMLResponse

from ko_edu_dagster.build.snapshot import PartitionState
from ko_edu_dagster.orchestration.asset_totals import make_asset_totals
from ko_edu_dagster.orchestration.snapshot_cache import SnapshotCache

_BROWSER_POLL_MILLISECONDS = 4000
OVERVIEW_QUERY_NAME = "AssetOverviewMetadataEventsQuery"

States = dict[str | None, PartitionState]
"""The state of each partition of one asset, by key. An unpartitioned asset has the key None."""
Resolver = Callable[..., Any]


def _get_stale_status(states: States, node: Any, info: Any, partition: str | None = None) -> StaleStatus:
    statuses = {state.status for key, state in states.items() if partition in (None, key)}
    if "stale" in statuses:
        return StaleStatus.STALE
    return StaleStatus.FRESH if statuses == {"fresh"} else StaleStatus.MISSING


def _get_stale_causes(states: States, node: Any, info: Any, partition: str | None = None) -> list[Any]:
    selected: States = states if partition is None else {partition: states[partition]} if partition in states else {}
    reasons: dict[str | None, str] = {key: state.reason for key, state in selected.items() if state.status == "stale"}
    # The page shows an unpartitioned asset as materialized whenever the event log has a materialization.
    is_deleted = None in selected and selected[None].status == "missing"
    if is_deleted and info.context.instance.get_latest_materialization_event(dg.AssetKey(node.assetKey.path)):
        reasons[None] = "its manifest was deleted"
    return [
        GrapheneAssetStaleCause(
            key=node.assetKey,
            partition_key=key,
            category=StaleCauseCategory.DATA,
            reason=f"{key or ''} is stale: {reason}".lstrip(),
        )
        for key, reason in reasons.items()
    ]


def _map_partitions(
    resolve: Resolver, states: States, node: Any, info: Any, partitions: Sequence[str] | None = None
) -> list[Any]:
    return [resolve(states, node, info, key) for key in (states if partitions is None else partitions)]


async def _get_partition_statuses(states: States, node: Any, info: Any) -> Any:
    logged = await node.resolve_assetPartitionStatuses(info)
    in_progress = set(logged.materializingPartitions)

    def list_keys(*statuses: str) -> list[str]:
        return [key for key, state in states.items() if key and state.status in statuses and key not in in_progress]

    return GrapheneDefaultPartitionStatuses(
        materializedPartitions=list_keys("fresh", "stale"),
        failedPartitions=list_keys("failed"),
        unmaterializedPartitions=list_keys("missing"),
        materializingPartitions=logged.materializingPartitions,
    )


async def _get_partition_stats(states: States, node: Any, info: Any) -> Any:
    if None in states:
        return None
    statuses = await _get_partition_statuses(states, node, info)
    return GraphenePartitionStats(
        numMaterialized=len(statuses.materializedPartitions),
        numPartitions=len(states),
        numFailed=len(statuses.failedPartitions),
        numMaterializing=len(statuses.materializingPartitions),
    )


_ASSET_NODE_RESOLVERS: dict[str, Resolver] = {
    "staleStatus": _get_stale_status,
    "staleCauses": _get_stale_causes,
    "staleStatusByPartition": partial(_map_partitions, _get_stale_status),
    "staleCausesByPartition": partial(_map_partitions, _get_stale_causes),
    "assetPartitionStatuses": _get_partition_statuses,
    "partitionStats": _get_partition_stats,
}


class ManifestWebserver(DagsterWebserver):  # type: ignore[type-arg]
    """Dagster's web server for one project.

    Args:
        context: The loaded workspace.
        snapshots: The source of partition states. While the config is invalid, Dagster's own answers are used.
        render_header: Returns HTML for the top of every page, given the page's Content-Security-Policy nonce.
    """

    def __init__(
        self, context: WorkspaceProcessContext, snapshots: SnapshotCache, render_header: Callable[[str], str]
    ) -> None:
        self._snapshots, self._render_header = snapshots, render_header
        super().__init__(context, live_data_poll_rate=_BROWSER_POLL_MILLISECONDS)

    def build_graphql_schema(self) -> Any:
        schema = super().build_graphql_schema()
        types = schema.graphql_schema.type_map
        for name, resolve in _ASSET_NODE_RESOLVERS.items():
            field = types["AssetNode"].fields[name]
            field.resolve = partial(self._resolve_asset_field, resolve, field.resolve)
        field = types["MaterializationEvent"].fields["metadataEntries"]
        field.resolve = partial(self._resolve_metadata, field.resolve)
        return schema

    def _resolve_asset_field(self, resolve: Resolver, default: Resolver, node: Any, info: Any, **arguments: Any) -> Any:
        snapshot = self._snapshots.get_snapshot()
        if snapshot and (partitions := snapshot.graph.partitions.get(node.assetKey.path[-1])):
            return resolve({one.key: snapshot.get_state(one) for one in partitions}, node, info, **arguments)
        return default(node, info, **arguments)

    def _resolve_metadata(self, default: Resolver, event: Any, info: Any) -> Any:
        """An asset's overview shows its latest materialization, so give it the totals of all partitions instead."""
        is_overview = info.operation.name and info.operation.name.value == OVERVIEW_QUERY_NAME
        if is_overview and event.resolve_partition(info) and (snapshot := self._snapshots.get_snapshot()):
            asset_name = event.resolve_assetKey(info).path[-1]
            if asset_name in snapshot.graph.partitions:
                return list(iterate_metadata_entries(make_asset_totals(snapshot, asset_name)))
        return default(event, info)

    def index_html_endpoint(self, request: Request) -> HTMLResponse:
        response = super().index_html_endpoint(request)
        policy = response.headers["Content-Security-Policy"]
        (nonce,) = re.findall(r"'nonce-(\w+)'", policy)
        page = bytes(response.body).decode().replace("<body>", f"<body>{self._render_header(nonce)}", 1)
        return HTMLResponse(page, headers={"Content-Security-Policy": policy, **self.make_security_headers()})
