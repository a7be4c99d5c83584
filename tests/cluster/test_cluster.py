import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest

from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.project import Project
from tests.command import run_ko_edu
from tests.daemon import find_free_port, kill_processes, list_process_tree, run_in_background, wait_until
from tests.projects import build_all, edit_config, make_project, make_rows, read_filtered, read_split


def find_postgres_program(name):
    """Debian does not put the server programs on PATH."""
    return str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=shutil.which(name)))


@pytest.fixture
def services():
    """Real Postgres and Redis on loopback. Postgres refuses to run as root."""
    user = "postgres" if os.geteuid() == 0 else None
    postgres_port, redis_port = find_free_port(), find_free_port()
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        shutil.chown(directory, user or os.geteuid())
        process_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": directory}
        subprocess.run(
            [find_postgres_program("initdb"), "-D", "db", "-U", "ko", "-E", "UTF8"],
            user=user,
            check=True,
            **process_options,
        )
        for command, owner in (
            (
                [
                    find_postgres_program("postgres"),
                    "-D",
                    "db",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    str(postgres_port),
                    "-k",
                    directory,
                ],
                user,
            ),
            (["redis-server", "--bind", "127.0.0.1", "--port", str(redis_port), "--save", ""], None),
        ):
            process = psutil.Popen(command, user=owner, **process_options)
            stack.callback(lambda process=process: (kill_processes(list_process_tree(process)), process.wait()))
        ready_command = [find_postgres_program("pg_isready"), "-h", "127.0.0.1", "-p", str(postgres_port)]
        wait_until(lambda: not subprocess.run(ready_command, **process_options).returncode, 60, "Postgres")
        yield {
            "postgres": f"postgresql://ko@127.0.0.1:{postgres_port}/postgres",
            "redis": f"redis://127.0.0.1:{redis_port}/0",
        }


def is_judging_shard(worker):
    with suppress(psutil.Error):
        return any("annotations." in file.path for member in list_process_tree(worker) for file in member.open_files())


@pytest.mark.cluster
def test_a_worker_killed_in_mid_shard_changes_nothing_in_the_result(tmp_path, fake_judge, services):
    judge = fake_judge.project_config | {"shard_size": 60, "concurrency": 4}
    sources = {
        "a": (make_rows("a", 260), {"annotate": 240, "parts": 2}),
        "b": (make_rows("a", 40, start=240), {"annotate": 0}),
    }
    local_root, cluster_root = (
        make_project(tmp_path / name, sources, judge, filter={"top": 0.3}) for name in ("local", "cluster")
    )
    build_all(local_root, "filtered")
    document_count, fake_judge.pace = fake_judge.counts["documents"], 600
    edit_config(cluster_root, "cluster", gpus=2, **services)

    with ExitStack() as stack:
        _, killed_worker, _, run = (
            stack.enter_context(run_in_background("-C", cluster_root, *arguments, log=tmp_path / f"{index}.log"))
            for index, arguments in enumerate(
                [["worker", "cpu"], ["worker", "gpu"], ["worker", "gpu"], ["run", "--until", "filtered"]]
            )
        )

        def is_shard_in_progress():
            assert run.poll() is None, (tmp_path / "3.log").read_text()
            return fake_judge.counts["documents"] > document_count + 20 and is_judging_shard(killed_worker)

        wait_until(is_shard_in_progress, 900, "a shard on the first GPU worker")
        kill_processes(list_process_tree(killed_worker))
        fake_judge.pace = None
        assert run.wait(1200) == 0, (tmp_path / "3.log").read_text()

    for name in ("train", "test"):
        assert read_split(cluster_root, name).equals(read_split(local_root, name))
    assert read_filtered(cluster_root).equals(read_filtered(local_root))
    assert fake_judge.counts["documents"] <= 2 * document_count + 2 * judge["concurrency"]
    with open_instance(Project(cluster_root)) as instance:
        failed = instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
    assert {key.path[0] for run in failed for key in run.asset_selection} == {"annotations"}
    assert not list((cluster_root / ".dagster").rglob("*.db"))


def test_a_cluster_without_its_services_gets_one_message(tmp_path):
    urls = {
        "KO_EDU_POSTGRES_URL": f"postgresql://ko:hunter2@127.0.0.1:{find_free_port()}/x",
        "KO_EDU_REDIS_URL": "redis://",
    }
    root = make_project(tmp_path, {"a": make_rows("a", 1)}, cluster={})
    output = run_ko_edu("-C", root, "worker", "cpu", ok=False, env=urls)
    assert "Cannot reach the cluster's Postgres" in output
    assert "hunter2" not in output
