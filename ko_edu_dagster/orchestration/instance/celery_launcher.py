"""Launch runs on several machines: Dagster's daemon schedules them, and Celery delivers each to a worker."""

import warnings
from typing import Any

from celery import Celery
from dagster._core.launcher import LaunchRunContext
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_QUEUE_TAG
from dagster_celery.tasks import create_execute_job_task

from ko_edu_dagster.orchestration.instance.run_launcher import RunHealthCheckMixin

WORKER_SETTINGS: dict[str, Any] = {
    # No prefetching, so the death of a worker affects only the runs that it was executing.
    "worker_prefetch_multiplier": 1,
    "worker_disable_prefetch": True,
    "broker_transport_options": {"visibility_timeout": 60},
    "broker_connection_retry_on_startup": True,
    # Each run gets a new process, which reads the config as it is then.
    "worker_max_tasks_per_child": 1,
    "worker_hijack_root_logger": False,
    "worker_redirect_stdouts": False,
}


class ClusterRunLauncher(RunHealthCheckMixin, CeleryRunLauncher):
    """Sends runs in the `gpu` pool to the `gpu` queue, and the others to `cpu`."""

    def launch_run(self, context: LaunchRunContext) -> None:
        run = context.dagster_run
        pools = (run.run_op_concurrency and run.run_op_concurrency.all_pools) or ()
        tagged = run.with_tags({**run.tags, DAGSTER_CELERY_QUEUE_TAG: "gpu" if "gpu" in pools else "cpu"})
        # dagster-celery declares its one task again for every run.
        warnings.filterwarnings("ignore", "Task name 'execute_job' is already registered")
        super().launch_run(context._replace(dagster_run=tagged))


def run_worker(redis_url: str, queue: str, concurrency: int, worker_name: str) -> None:
    """Execute runs until the process is stopped.

    Args:
        redis_url: The broker.
        queue: `cpu` or `gpu`.
        concurrency: The maximum number of simultaneous runs.
        worker_name: Unique among this machine's workers.
    """
    app = Celery("dagster", broker=redis_url, backend=redis_url, config_source=WORKER_SETTINGS)
    create_execute_job_task(app)
    app.worker_main(["worker", "-Q", queue, "-c", str(concurrency), "-n", f"{worker_name}@%h", "--loglevel", "INFO"])
