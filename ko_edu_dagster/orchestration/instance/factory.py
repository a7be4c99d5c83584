"""Open the Dagster instance in a project's `.dagster/` directory."""

import glob
import importlib.util
import os
import re
from pathlib import Path
from urllib.parse import unquote

import dagster as dg
import yaml

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.config import ClusterConfig
from ko_edu_dagster.project.project import PROJECT_VARIABLE, Project
from ko_edu_dagster.utils.atomic_write import write_text
from ko_edu_dagster.utils.hashing import hash_json

POSTGRES_VARIABLE = "KO_EDU_POSTGRES_URL"
REDIS_VARIABLE = "KO_EDU_REDIS_URL"
RUNS_PER_GPU = 2

_CONFIG_PATH = Path(__file__).with_name("dagster.yaml")
_CLUSTER_CONFIG_PATH = Path(__file__).with_name("dagster.cluster.yaml")


def get_dagster_home(project: Project) -> Path:
    return project.root / ".dagster"


def _get_cluster_urls(cluster: ClusterConfig) -> dict[str, str]:
    if not all(map(importlib.util.find_spec, ("dagster_celery", "dagster_postgres", "redis"))):
        raise KoEduError("[cluster] needs the `cluster` extra. In the checkout, run: pip install '.[cluster]'")
    urls = {}
    for key, variable in (("postgres", POSTGRES_VARIABLE), ("redis", REDIS_VARIABLE)):
        if not (url := getattr(cluster, key) or os.environ.get(variable)):
            raise KoEduError(
                f"[cluster] needs the URL of {key}: set `{key}` there, or ${variable} if it has a password."
            )
        # dagster-postgres brings psycopg2, which is no longer SQLAlchemy's default.
        urls[variable] = re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", url)
    return urls


def get_dagster_environment(project: Project) -> dict[str, str]:
    """Return the environment variables with which Dagster's processes find `project` and its instance."""
    return {
        PROJECT_VARIABLE: str(project.root),
        "DAGSTER_HOME": str(get_dagster_home(project)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        # Reloading a config with a typo pauses a backfill, rather than failing it and cancelling its runs.
        "DAGSTER_BACKFILL_RETRY_DEFINITION_CHANGED_ERROR": "1",
        **(_get_cluster_urls(project.config.cluster) if project.config.cluster else {}),
    }


def _check_services(urls: dict[str, str]) -> None:
    """Fail quickly if a URL is wrong. Dagster and Celery would retry for minutes and then print a traceback."""
    import psycopg2
    import redis

    try:
        psycopg2.connect(urls[POSTGRES_VARIABLE].replace("+psycopg2", "", 1), connect_timeout=10).close()
        with redis.Redis.from_url(urls[REDIS_VARIABLE], socket_connect_timeout=10) as client:
            client.ping()
    except psycopg2.OperationalError as error:
        raise KoEduError(f"Cannot reach the cluster's Postgres: {error}") from None
    except redis.RedisError as error:
        raise KoEduError(f"Cannot reach the cluster's Redis: {error}") from None
    except (psycopg2.Error, ValueError):
        # The libraries' own messages contain the URL with its password.
        raise KoEduError("The cluster's URLs must look like postgresql://USER@HOST/NAME and redis://HOST/0.") from None


def _get_sqlite_safe_path(directory: Path) -> Path:
    """Return `directory`, or a symlink to it if it contains `?` or `%XX`, which Dagster does not escape in URLs."""
    if "?" not in str(directory) and unquote(str(directory)) == str(directory):
        return directory
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    link = cache_directory / "ko-edu" / "instances" / hash_json(str(directory))
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(directory)
    return link


def open_instance(project: Project) -> dg.DagsterInstance:
    """Return `project`'s instance, which is created if necessary. The caller disposes of it.

    Raises:
        KoEduError: If the project has a [cluster] table and its Postgres or Redis cannot be reached.
    """
    config, home = yaml.safe_load(_CONFIG_PATH.read_bytes()), get_dagster_home(project)
    if cluster := project.config.cluster:
        os.environ.update(urls := _get_cluster_urls(cluster))
        _check_services(urls)
        config |= yaml.safe_load(_CLUSTER_CONFIG_PATH.read_bytes())
    # Two processes that create an instance's databases concurrently corrupt them.
    with project.store.lock("instance"):
        home.mkdir(exist_ok=True)
        if not cluster:
            home = _get_sqlite_safe_path(home)
            event_log_class = {"module": f"{__package__}.event_log", "class": "PooledEventLog"}
            config["event_log_storage"] = {**event_log_class, "config": {"base_dir": str(home / "events")}}
            run_storage_class = {"module": f"{__package__}.run_storage", "class": "PooledRunStorage"}
            config["run_storage"] = {**run_storage_class, "config": {"base_dir": str(home / "history")}}
        config_path = home / "dagster.yaml"
        write_text(config_path, f"# Written at every start.\n{yaml.safe_dump(config)}")
        # Dagster treats the config's path as a glob pattern, and uses its defaults if nothing matches.
        instance = dg.DagsterInstance.from_config(str(home), glob.escape(str(config_path)))
        instance.get_runs(limit=1)
        if cluster:
            instance.event_log_storage.set_concurrency_slots("gpu", RUNS_PER_GPU * cluster.gpus)
            instance.event_log_storage.set_concurrency_slots("cpu", cluster.cpu_runs)
        return instance
