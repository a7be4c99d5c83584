import logging
import time
from itertools import islice
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.execution.asset_backfill import AssetBackfillData
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._daemon import controller
from dagster._daemon.backfill import execute_backfill_iteration_with_instigation_logger

from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.orchestration.instance.backfill_patches import TICK_INTERVAL_SECONDS
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.project import Project
from tests.projects import make_project, make_rows


def test_the_backfill_daemon_of_a_project_ticks_at_the_short_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(controller, "DEFAULT_DAEMON_INTERVAL_SECONDS", 30)
    wait_times = []
    with (
        open_instance(Project(make_project(tmp_path, {"a": make_rows("a", 1)}))) as instance,
        controller.create_daemon_of_type("BACKFILL", instance) as daemon,
    ):
        list(islice(daemon.core_loop(SimpleNamespace(instance=instance), SimpleNamespace(wait=wait_times.append)), 20))
    assert wait_times
    assert max(wait_times) <= TICK_INTERVAL_SECONDS


def test_a_backfill_does_not_end_as_failed_in_the_tick_in_which_a_retry_succeeds(tmp_path):
    project = Project(make_project(tmp_path, {"a": make_rows("a", 1)}))
    defs, audit = build_standalone_definitions(project), [dg.AssetKey("judge_audit")]
    with open_instance(project) as instance:
        data = AssetBackfillData.from_asset_partitions(defs.resolve_asset_graph(), None, audit, instance, 0.0, True)
        backfill = PartitionBackfill("b", BulkActionStatus.REQUESTED, False, {}, 0.0, asset_backfill_data=data)
        instance.add_backfill(backfill)

        def run_tick(during_tick):
            tick_data = data.with_latest_storage_id(instance.event_log_storage.get_maximum_record_id() or 0)
            during_tick()
            instance.update_backfill(
                backfill._replace(asset_backfill_data=tick_data, status=BulkActionStatus.COMPLETED_FAILED)
            )
            return instance.get_backfill("b").status

        job = defs.resolve_implicit_global_asset_job_def()
        assert run_tick(lambda: job.execute_in_process(instance=instance, asset_selection=audit)).name == "REQUESTED"
        assert run_tick(lambda: None).name == "COMPLETED_FAILED"


@pytest.mark.parametrize(("age", "status"), [(0, "REQUESTED"), (600, "FAILING")])
def test_a_new_backfill_waits_for_the_daemon_to_load_a_new_source(tmp_path, age, status):
    def build_graph(*names):
        project = Project(make_project(tmp_path, {name: make_rows(name, 1) for name in names}))
        return build_standalone_definitions(project).resolve_asset_graph()

    known, reloaded, launched = build_graph("a"), build_graph("a", "b"), time.time() - age
    workspace = SimpleNamespace(asset_graph=known, get_code_location_entries=dict)
    daemon = SimpleNamespace(create_request_context=lambda: workspace)
    with open_instance(Project(tmp_path)) as instance:
        data = AssetBackfillData.from_asset_partitions(
            reloaded, ["b"], [dg.AssetKey("documents")], instance, launched, False
        )
        backfill = PartitionBackfill("b", BulkActionStatus.REQUESTED, False, {}, launched, asset_backfill_data=data)
        instance.add_backfill(backfill)
        (error,) = execute_backfill_iteration_with_instigation_logger(backfill, logging.getLogger(), daemon, instance)
        assert "have been removed" in error.message
        assert instance.get_backfill("b").status.name == status
