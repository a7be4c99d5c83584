"""The page at `/status`: what `ko-edu status` reports, and the action that builds exactly what is not fresh."""

from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import dagster as dg
import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import PartitionState, Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.backfill import find_active_build, launch_backfill
from ko_edu_dagster.orchestration.links import get_partition_url
from ko_edu_dagster.orchestration.snapshot_cache import SnapshotCache
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.invalidation_guard import guard_judgements
from ko_edu_dagster.project.partitions import AUDIT
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.locks import hold_lock

_STATUSES = ("fresh", "stale", "failed", "missing")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src 'self'; form-action 'self'"
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.globals.update(get_partition_url=get_partition_url, statuses=_STATUSES)


def _hash_plan(snapshot: Snapshot, pending: list[AssetPartition], cost: str) -> str:
    return hash_json([list(map(str, pending)), cost, snapshot.project.config.model_dump(mode="json")])


def _describe_plan(snapshot: Snapshot) -> dict[str, Any]:
    """Return the template variables that describe what a build of `snapshot` would do and cost."""
    pending = snapshot.get_pending()
    assets: dict[str, list[tuple[AssetPartition, PartitionState]]] = {}
    for partition in snapshot.graph.edges:
        assets.setdefault(partition.asset, []).append((partition, snapshot.get_state(partition)))
    plan: dict[str, Any] = {"assets": assets, "pending": set(pending), "rejudge_message": None}
    plan["cost"] = str(estimate_workload(snapshot))
    plan["other_gpu_partitions"] = [
        partition
        for partition in pending
        if (asset := snapshot.graph.assets[partition.asset]).get_pool(snapshot.project, partition) == "gpu"
        and not asset.hooks.uses_judge
    ]
    plan["hash"] = _hash_plan(snapshot, pending, plan["cost"])
    plan["has_audit_failed"] = AUDIT in pending and snapshot.get_state(AUDIT).status == "failed"
    try:
        guard_judgements(snapshot, rejudge=False)
    except KoEduError as error:
        plan["rejudge_message"] = str(error)
    return plan


class StatusPage:
    """The routes under `/status`, and the header that links to them from Dagster's pages.

    Args:
        root: The project directory.
        instance: The instance whose daemon executes the build.
        snapshots: Serves the header's counts, which every open tab polls.
    """

    def __init__(self, root: Path, instance: dg.DagsterInstance, snapshots: SnapshotCache) -> None:
        self._root, self._instance, self._snapshots = root, instance, snapshots
        self.routes = [
            Route("/status", lambda _: self._render_page()),
            Route("/status", self._handle_build_request, methods=["POST"]),
            Route("/status/counts", lambda _: JSONResponse(self._count_statuses())),
        ]

    def render_header(self, nonce: str) -> str:
        """Return the header of Dagster's pages, whose script carries the Content-Security-Policy `nonce`."""
        return _TEMPLATES.get_template("header.html").render(root=self._root, nonce=nonce)

    def _count_statuses(self) -> dict[str, int] | None:
        if not (snapshot := self._snapshots.get_snapshot()):
            return None
        counts: Counter[str] = Counter(snapshot.get_state(partition).status for partition in snapshot.graph.edges)
        return {status: counts[status] for status in _STATUSES}

    def _render_page(self, error: str | None = None) -> Response:
        plan = active_build = None
        try:
            project = Project(self._root)
            active_build = find_active_build(project, self._instance)
            plan = _describe_plan(Snapshot(project))
        except KoEduError as plan_error:
            error = str(plan_error)
        template = _TEMPLATES.get_template("status.html")
        page = template.render(root=self._root, plan=plan, active_build=active_build, error=error)
        return HTMLResponse(page, 409 if error else 200, _HEADERS)

    async def _handle_build_request(self, request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        options = BuildOptions(skip_audit="skip_audit" in form, rejudge="rejudge" in form)
        try:
            backfill_id = await run_in_threadpool(self._launch_build, form.get("plan", [""])[0], options)
        except KoEduError as error:
            return await run_in_threadpool(self._render_page, f"Nothing was started. {error}")
        return RedirectResponse(f"/runs/b/{backfill_id}", 303)

    def _launch_build(self, plan_hash: str, options: BuildOptions) -> str:
        """Launch the plan that the user saw, after the same checks as `ko-edu run`, and return the backfill's id."""
        project = Project(self._root)
        # Two clicks must not launch two backfills.
        with hold_lock(project.store.get_lock_path("launch")):
            if active_build := find_active_build(project, self._instance):
                raise KoEduError(f"The project is being built by {active_build}.")
            snapshot = Snapshot(project)
            pending = snapshot.get_pending()
            if not pending or plan_hash != _hash_plan(snapshot, pending, str(estimate_workload(snapshot))):
                raise KoEduError("The project changed after the page was loaded. Check the new cost below.")
            pending = [partition for partition in pending if not (options.skip_audit and partition == AUDIT)]
            run_preflight(project, pending)
            guard_judgements(snapshot, rejudge=options.rejudge)
            return launch_backfill(self._instance, pending, "Stale, failed and missing partitions", options)
