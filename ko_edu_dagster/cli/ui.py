"""The commands that keep running: `ui` and `worker`."""

import os
from typing import Annotated, Literal

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import load_project
from ko_edu_dagster.errors import KoEduError

app = typer.Typer()


@app.command("ui")
def start_ui(context: typer.Context, port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 3000) -> None:
    """Start the web UI and Dagster's daemon, on loopback and behind a token. Schedules run for as long as this does."""
    from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
    from ko_edu_dagster.orchestration.ui.process import get_log_path, make_exit_error, serve_ui

    project = load_project(context)
    # A mistake in the config gets one message here, rather than a traceback in the browser.
    build_standalone_definitions(project)
    with serve_ui(project, port) as (address, process):
        print_line(f"The UI is at {address.get_login_url()}")
        print_line(f"Ctrl-C stops it and lets started runs finish. Dagster's log is {get_log_path(project)}.")
        if process.wait():
            raise make_exit_error(project, "has stopped")


@app.command("worker")
def start_worker(
    context: typer.Context,
    queue: Annotated[Literal["cpu", "gpu"], typer.Argument(metavar="cpu|gpu", help="The queue to serve.")],
    gpu: Annotated[int | None, typer.Option(min=0, metavar="N", help="Which GPU; start one worker for each.")] = None,
) -> None:
    """Serve a project that has a [cluster] table from this machine."""
    from ko_edu_dagster.orchestration.instance.factory import (
        REDIS_VARIABLE,
        RUNS_PER_GPU,
        get_dagster_environment,
        open_instance,
    )

    project = load_project(context)
    if not project.config.cluster:
        raise KoEduError(f"{project.config_path} has no [cluster] table, so there is no queue to serve.")
    open_instance(project).dispose()
    os.environ.update(get_dagster_environment(project))
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = str(gpu)

    from ko_edu_dagster.orchestration.instance.celery_launcher import run_worker

    run_worker(os.environ[REDIS_VARIABLE], queue, RUNS_PER_GPU if queue == "gpu" else 1, f"{queue}-{os.getpid()}")
