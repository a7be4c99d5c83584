"""The explorer's routes. Every request reads the project anew, so a page is never more outdated than `status`."""

from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import polars as pl
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.explorer.browse_page import BrowseParameters, build_browse_page
from ko_edu_dagster.explorer.document_index import get_outcome_labels
from ko_edu_dagster.explorer.document_page import (
    CorrectionParameters,
    DocumentParameters,
    NotFoundError,
    build_document_page,
    resolve_location,
)
from ko_edu_dagster.explorer.listing import build_entries, read_index_row
from ko_edu_dagster.explorer.overview_page import build_overview_page
from ko_edu_dagster.explorer.parameters import BadRequestError, parse_parameters
from ko_edu_dagster.explorer.project_state import get_asset_states
from ko_edu_dagster.explorer.threshold_page import ThresholdParameters, build_threshold_page
from ko_edu_dagster.lineage.search import find_by_name, find_by_snippet
from ko_edu_dagster.project.corrections import set_correction
from ko_edu_dagster.project.partitions import REPORT
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import get_row_filters
from ko_edu_dagster.report.html import create_template_environment

MAX_SEARCH_RESULTS = 40

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATUS_CODES = {BadRequestError: 400, NotFoundError: 404}


def format_dagster_url(asset: str, partition: str | None = None) -> str:
    """Return the path of `asset`, or of one `partition` of it, in Dagster's UI."""
    return f"/assets/{asset}" + (f"?view=partitions&partition={quote(partition, safe='')}" if partition else "")


class PageRenderer:
    """Renders templates for one request."""

    _environment = create_template_environment("ko_edu_dagster.explorer")

    def __init__(self, request: Request, project_root: Path) -> None:
        self.request = request
        self._context = {
            "project_name": project_root.name,
            "search_query": request.query_params.get("q", ""),
            "format_url": self.format_url,
            "format_dagster_url": format_dagster_url,
        }

    def format_url(self, route: str = "", query: Mapping[str, Any] | None = None, **overrides: Any) -> str:
        """Return the path of `route` with the parameters `query` and `overrides`, omitting those that are None."""
        parameters = {name: value for name, value in {**(query or {}), **overrides}.items() if value is not None}
        return f"{self.request.scope.get('root_path', '')}/{route}" + (
            f"?{urlencode(parameters)}" if parameters else ""
        )

    def render_text(self, template: str, **context: Any) -> str:
        """Render `template` with `context` and the variables that every template has."""
        return self._environment.get_template(template).render(self._context, **context)

    def render_page(self, snapshot: Snapshot, template: str, context: Mapping[str, Any]) -> Response:
        """Render a page of the project, with a notice if an asset that the document index joins is not fresh."""
        row_filters = [asset.name for asset in get_row_filters(snapshot.project)]
        states = get_asset_states(snapshot, ["documents", *row_filters, "annotations", "splits", "scores", "filtered"])
        html = self.render_text(
            template,
            outdated_assets=[state for state in states if not state.is_fresh],
            outcome_labels=get_outcome_labels(snapshot),
            source_names=list(snapshot.project.sources),
            **context,
        )
        return HTMLResponse(html, headers=_HEADERS)

    def render_error(self, message: str, status_code: int) -> Response:
        """Render `message` as a page with `status_code`."""
        return HTMLResponse(self.render_text("error.html", message=message), status_code, _HEADERS)


def _show_home(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    if query := renderer.request.query_params.get("q", "").strip():
        return _show_search(renderer, snapshot, query)
    if renderer.request.query_params.keys() & BrowseParameters.model_fields.keys():
        return _show_browse(renderer, snapshot)
    return renderer.render_page(snapshot, "overview.html", build_overview_page(snapshot))


def _show_search(renderer: PageRenderer, snapshot: Snapshot, query: str) -> Response:
    locations = list(islice(find_by_name(snapshot, query), MAX_SEARCH_RESULTS + 1))
    if len(locations) == 1:
        return renderer.render_page(snapshot, "document.html", build_document_page(snapshot, locations[0]))
    snippet = None if locations else query
    locations = locations or list(islice(find_by_snippet(snapshot, query), MAX_SEARCH_RESULTS + 1))
    rows = [read_index_row(snapshot, location) for location in locations[:MAX_SEARCH_RESULTS]]
    context = {"entries": build_entries(snapshot, rows, snippet), "has_more": len(locations) > MAX_SEARCH_RESULTS}
    return renderer.render_page(snapshot, "search.html", context)


def _show_document(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    location = resolve_location(snapshot, parse_parameters(DocumentParameters, renderer.request.query_params))
    return renderer.render_page(snapshot, "document.html", build_document_page(snapshot, location))


def _apply_correction(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    parameters = parse_parameters(CorrectionParameters, renderer.request.query_params)
    try:
        set_correction(parameters.id, parameters.score, project=snapshot.project)
    except KoEduError as error:
        raise BadRequestError(str(error)) from None
    return RedirectResponse(renderer.format_url("document", id=parameters.id), 303)


def _show_browse(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    parameters = parse_parameters(BrowseParameters, renderer.request.query_params)
    return renderer.render_page(snapshot, "browse.html", build_browse_page(snapshot, parameters))


def _show_threshold(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    parameters = parse_parameters(ThresholdParameters, renderer.request.query_params)
    return renderer.render_page(snapshot, "threshold.html", build_threshold_page(snapshot, parameters))


def _show_report(renderer: PageRenderer, snapshot: Snapshot) -> Response:
    manifest, state = snapshot.get_manifest(REPORT), snapshot.get_state(REPORT)
    if not (manifest and snapshot.project.report.is_file()):
        reason = f" It {state.status}: {state.reason}" if state.status == "failed" else ""
        raise NotFoundError(f"The report is not built yet. `ko-edu run` builds it.{reason}")
    banner = renderer.render_text("report_banner.html", state=state, built_at=manifest.built_at)
    html = snapshot.project.report.read_text(encoding="utf-8", errors="replace")
    # Everything before the body element is escaped, so the first occurrence is the tag itself.
    before, tag, after = html.partition("<body>")
    return HTMLResponse(before + tag + banner + after, headers=_HEADERS)


def create_explorer_app(project_root: Path) -> Starlette:
    """Return the explorer of the project at `project_root`. It has no authentication, so mount it behind the UI's."""

    def create_route(path: str, show_page: Callable[[PageRenderer, Snapshot], Response], method: str = "GET") -> Route:
        def handle_request(request: Request) -> Response:
            renderer = PageRenderer(request, project_root)
            try:
                return show_page(renderer, Snapshot(Project(project_root)))
            except KoEduError as error:
                return renderer.render_error(str(error), _STATUS_CODES.get(type(error), 503))
            except (OSError, pl.exceptions.ComputeError) as error:
                message = f"Cannot read or cache the project's outputs: {error}. If a run is replacing them, reload."
                return renderer.render_error(message, 503)

        return Route(path, handle_request, methods=[method])

    pages = {"/": _show_home, "/document": _show_document, "/browse": _show_browse, "/threshold": _show_threshold}
    routes = [create_route(*page) for page in (pages | {"/report": _show_report}).items()]
    return Starlette(routes=[*routes, create_route("/correct", _apply_correction, "POST")])
