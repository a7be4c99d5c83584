import dagster as dg
import psutil
import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.orchestration.backfill import launch_backfill
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.ui.process import get_log_path
from ko_edu_dagster.project.project import Project
from tests.command import run_ko_edu
from tests.daemon import find_free_port, kill_processes, list_process_tree, start_ui, wait_until
from tests.projects import build_all, edit_config, make_project, make_rows


@pytest.mark.slow
def test_a_ui_that_does_not_start_shows_the_end_of_its_log(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 1)})
    # `python -m` looks in its working directory first.
    (root / ".dagster").mkdir()
    (root / ".dagster" / "uvicorn.py").write_text(r"raise SystemExit('\x1b[31mno way\x1b[0m')")
    output = run_ko_edu("-C", root, "ui", "--port", find_free_port(), ok=False)
    assert "did not start" in output
    assert output.endswith("ui.log.\nno way\n")


@pytest.mark.daemon
def test_the_server_handles_a_config_error_a_cancelled_shard_a_dead_code_server_and_a_new_cluster(tmp_path, fake_judge):
    root = make_project(tmp_path / "p", {"a": make_rows("a", 5)}, fake_judge.project_config)
    build_all(root, "truncated")
    fake_judge.fault = lambda request: "hang"
    log = get_log_path(Project(root))
    with open_instance(Project(root)) as instance, start_ui(root) as ui:
        backfill = launch_backfill(instance, [AssetPartition("annotations", "a/0000")], "one shard")
        wait_until(lambda: fake_judge.counts["requests"], 240, "the shard's first request")
        edit_config(root, "judge", shard_sise=1)
        wait_until(lambda: "will resume once" in log.read_text(), 120, "the backfill to pause")
        edit_config(root, "judge", shard_sise=None)
        wait_until(lambda: ui.query_graphql("{ assetNodes { id } }")["assetNodes"], 120, "the definitions to reload")
        assert instance.get_backfill(backfill).status.name == "REQUESTED"

        (run,) = instance.get_runs()
        (started,) = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_START)
        process = psutil.Process(started.dagster_event.pid)
        ui.query_graphql("mutation($run: String!) { terminateRun(runId: $run) { __typename } }", run=run.run_id)
        wait_until(lambda: not process.is_running() or process.status() == "zombie", 50, "its process to end")
        assert instance.get_run_by_id(run.run_id).status == dg.DagsterRunStatus.CANCELED
        assert 'data-partition="annotations/a/0000"' in ui.send_request("/status").text

        # A code server that dies is replaced.
        location_query = (
            "{ locationStatusesOrError { ... on WorkspaceLocationStatusEntries { entries { versionKey } } } }"
        )
        location = ui.query_graphql(location_query)
        kill_processes(
            [one for one in list_process_tree(ui.process) if one.status() != "zombie" and "grpc" in one.cmdline()]
        )
        wait_until(lambda: ui.query_graphql(location_query) != location, 120, "a new code server")
        assert ui.query_graphql("{ assetNodes { id } }")["assetNodes"]
        assert len((tmp_path / "ui.log").read_text().splitlines()) == 2

        edit_config(root, "cluster", gpus=2)
        assert ui.process.wait(120) == 1
    assert "Start `ko-edu ui` again" in (tmp_path / "ui.log").read_text()
