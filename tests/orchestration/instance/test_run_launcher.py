from collections import Counter

import dagster as dg
import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.orchestration.backfill import find_active_build, launch_backfill
from ko_edu_dagster.orchestration.instance import run_launcher
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.partitions import TRAIN
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.resources.project import hold_run_lock
from tests.daemon import kill_processes, list_process_tree, start_ui, wait_until
from tests.projects import build_all, make_project, make_rows, take_snapshot


def test_a_started_run_is_dead_once_nothing_holds_its_lock(tmp_path, monkeypatch):
    project = Project(make_project(tmp_path, {"a": make_rows("a", 1)}))
    with open_instance(project) as instance:
        run = instance.add_run(dg.DagsterRun("new_dumps", status=dg.DagsterRunStatus.STARTED))
        with hold_run_lock(instance, run.run_id):
            assert find_active_build(project, instance) == f"run {run.run_id[:8]}"
            assert find_active_build(project, instance, ignored_run_id=run.run_id) is None
        assert instance.run_launcher.check_run_worker_health(run).status.name == "RUNNING"
        monkeypatch.setattr(run_launcher, "_EVENT_TIMEOUT_SECONDS", 0)
        assert instance.run_launcher.check_run_worker_health(run).status.name == "FAILED"
        assert find_active_build(project, instance) is None


def test_a_run_that_a_stopped_daemon_left_starting_does_not_block_the_dumps_command(tmp_path):
    project = Project(make_project(tmp_path, {"a": make_rows("a", 1)}))
    with open_instance(project) as instance:
        instance.add_run(dg.DagsterRun("new_dumps", status=dg.DagsterRunStatus.STARTING))
        assert find_active_build(project, instance)
        assert find_active_build(project, instance, has_daemon=False) is None


def test_a_run_that_fails_leaves_no_lock_behind(tmp_path):
    with open_instance(Project(make_project(tmp_path, {"a": make_rows("a", 1)}))) as instance:
        run = instance.add_run(dg.DagsterRun("new_dumps", status=dg.DagsterRunStatus.STARTED))
        with pytest.raises(dg.Failure), hold_run_lock(instance, run.run_id):
            raise dg.Failure
    assert not list((tmp_path / ".dagster" / "alive").iterdir())


def count_shard_runs(instance, status):
    runs = instance.get_runs(dg.RunsFilter(statuses=[status]))
    return Counter(run.tags["dagster/partition"] for run in runs if dg.AssetKey("annotations") in run.asset_selection)


def is_completed(instance, backfill):
    return instance.get_backfill(backfill).status.name.startswith("COMPLETED")


@pytest.mark.daemon
def test_the_daemon_recovers_from_a_reboot_and_a_failing_shard(tmp_path, fake_judge):
    judge = fake_judge.project_config | {"shard_size": 20}
    root = make_project(tmp_path / "p", {"a": (make_rows("a", 80), {"annotate": 80})}, judge)
    build_all(root, "truncated")
    project = Project(root)
    partitions = project.graph.select("splits")
    fake_judge.fault = lambda request: "hang"
    with open_instance(project) as instance:
        with start_ui(root) as ui:
            backfill = launch_backfill(instance, take_snapshot(root).get_pending(partitions), "all")
            wait_until(lambda: fake_judge.counts["requests"] >= 2, 240, "two shards to fill the pool")
            kill_processes(list_process_tree(ui.process))
        assert count_shard_runs(instance, dg.DagsterRunStatus.STARTED).total() == 2

        failing_texts = {row["text"] for row in make_rows("a", 5, start=60)}
        fake_judge.fault = lambda request: 400 if request.document in failing_texts else None
        with start_ui(root):
            wait_until(lambda: is_completed(instance, backfill), 600, "the backfill", 1)
            assert set(count_shard_runs(instance, dg.DagsterRunStatus.SUCCESS)) == {"a/0000", "a/0001", "a/0002"}
            assert count_shard_runs(instance, dg.DagsterRunStatus.FAILURE)["a/0003"] == 3
            assert take_snapshot(root).get_state(AssetPartition("annotations", "a/0003")).status == "failed"

            fake_judge.fault, request_count = lambda request: None, fake_judge.counts["documents"]
            second_backfill = launch_backfill(
                instance, [one for one in partitions if one.asset in ("annotations", "splits")], "again"
            )
            wait_until(lambda: is_completed(instance, second_backfill), 600, "the second backfill", 1)
    assert take_snapshot(root).get_state(TRAIN).fresh
    assert fake_judge.counts["documents"] - request_count == 5
