"""The server process of `ko-edu ui`. Its argument is the file descriptor of a listening socket."""

import logging
import os
import socket
import sys
import threading

import dagster as dg
import uvicorn
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.explorer.app import create_explorer_app
from ko_edu_dagster.orchestration.event_recovery import recover_events
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.instance.webserver import ManifestWebserver
from ko_edu_dagster.orchestration.instance.workspace import Workspace, open_workspace
from ko_edu_dagster.orchestration.snapshot_cache import SnapshotCache
from ko_edu_dagster.orchestration.ui.auth import OwnerOnlyMiddleware, make_cookie_name
from ko_edu_dagster.orchestration.ui.process import find_ui_address
from ko_edu_dagster.orchestration.ui.status_page import StatusPage
from ko_edu_dagster.project.project import Project

_POLL_INTERVAL_SECONDS = 1


def create_app(project: Project, workspace: Workspace, token: str) -> ASGIApp:
    """Return the application that serves every page of `project` to requests that carry `token`."""
    snapshots = SnapshotCache(project.root)
    status_page = StatusPage(project.root, workspace.context.instance, snapshots)
    dagster_app = ManifestWebserver(workspace.context, snapshots, status_page.render_header).create_asgi_app()
    explorer_routes = [
        Route("/explorer", lambda request: RedirectResponse(request.url.replace(path="/explorer/"))),
        Mount("/explorer", create_explorer_app(project.root)),
    ]
    app = Starlette(routes=[*status_page.routes, *explorer_routes, Mount("", dagster_app)])
    return OwnerOnlyMiddleware(app, token, make_cookie_name(project.root))


def _wait_for_end_of_input(stop_requested: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop_requested.set()


def _recover_events(project: Project, instance: dg.DagsterInstance) -> None:
    if project.sources:
        recover_events(Snapshot(project), instance)


def _has_cluster_changed(project: Project) -> bool:
    try:
        return project.reload().config.cluster != project.config.cluster
    except KoEduError:
        return False


def run_server(listener: socket.socket) -> None:
    """Serve the project in $KO_EDU_PROJECT on `listener` until standard input is closed."""
    project = Project()
    if not (address := find_ui_address(project)):
        raise KoEduError("The server must be started by `ko-edu ui`.")
    with open_instance(project) as instance, open_workspace(instance, project.config_path) as workspace:
        app = create_app(project, workspace, address.token)
        server = uvicorn.Server(
            uvicorn.Config(app, lifespan="off", log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2)
        )
        stop_requested = threading.Event()
        threading.Thread(target=_wait_for_end_of_input, args=(stop_requested,), daemon=True).start()
        server_thread = threading.Thread(target=server.run, args=([listener],), name="uvicorn")
        server_thread.start()
        threading.Thread(target=_recover_events, args=(project, instance), daemon=True).start()
        try:
            while server_thread.is_alive() and not stop_requested.wait(_POLL_INTERVAL_SECONDS):
                workspace.check_daemon()
                if workspace.reload_if_outdated() and _has_cluster_changed(project):
                    sys.exit("The [cluster] table has changed, and it selects the instance. Start `ko-edu ui` again.")
        finally:
            server.should_exit = True
            server_thread.join()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s - %(name)s - %(levelname)s - %(message)s")
    run_server(socket.socket(fileno=int(sys.argv[1])))
