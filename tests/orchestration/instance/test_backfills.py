from types import SimpleNamespace

import dagster as dg
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.orchestration.backfill import find_active_build, launch_backfill
from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.orchestration.instance.backfills import is_backfill_active, reload_code_location
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.project.project import Project
from tests.projects import make_project


def test_a_stored_backfill_targets_exactly_the_given_partitions(tmp_path):
    project = Project(make_project(tmp_path, {"a": [], "b": [], "c": []}))
    partitions = [AssetPartition("documents", "a"), AssetPartition("documents", "c"), AssetPartition("judge_audit")]
    with open_instance(project) as instance:
        backfill_id = launch_backfill(instance, partitions, "title")
        graph = build_standalone_definitions(project).resolve_asset_graph()
        target = instance.get_backfill(backfill_id).get_asset_backfill_data(graph).target_subset
        assert {AssetPartition(key.path[0], partition) for key, partition in target.iterate_asset_partitions()} == {
            *partitions
        }
        assert is_backfill_active(instance, backfill_id)
        assert find_active_build(project, instance) == f"backfill {backfill_id}"
        assert find_active_build(project, instance, has_daemon=False) is None


def test_the_code_server_of_a_run_is_reloaded(tmp_path, monkeypatch):
    reloaded = []

    def record_reload(origin, instance):
        reloaded.append(origin)
        return SimpleNamespace(cleanup=lambda: None)

    monkeypatch.setattr(GrpcServerCodeLocationOrigin, "reload_location", record_reload)
    origin = GrpcServerCodeLocationOrigin("localhost", socket=str(tmp_path / "socket"))
    job_origin = SimpleNamespace(repository_origin=SimpleNamespace(code_location_origin=origin))
    reload_code_location(None, dg.DagsterRun("job"))
    reload_code_location(None, SimpleNamespace(remote_job_origin=job_origin))
    assert reloaded == [origin]
