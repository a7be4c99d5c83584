import dagster as dg
import pytest

from ko_edu_dagster.orchestration.instance.event_log import PooledEventLog
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.instance.run_storage import PooledRunStorage
from ko_edu_dagster.project.project import Project
from tests.projects import make_project, make_rows


@pytest.mark.parametrize("name", ["[2026] corpus", "what? 100%20 *말뭉치 #1"])
def test_special_characters_in_the_project_path_do_not_change_the_instance(tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    root = make_project(tmp_path / "projects" / name, {"a": make_rows("a", 1)})
    with open_instance(Project(root)) as opened, dg.DagsterInstance.from_ref(opened.get_ref()) as instance:
        assert not instance.telemetry_enabled
        assert instance.run_retries_enabled and instance.run_monitoring_enabled
        assert instance.get_concurrency_config().pool_config.default_pool_limit == 2
        instance.report_runless_asset_event(dg.AssetMaterialization("asset"))
        assert opened.get_asset_keys() == [dg.AssetKey("asset")]
    assert (root / ".dagster" / "history" / "runs.db").exists()
    assert list(root.parent.iterdir()) == [root]


@pytest.mark.parametrize(
    ("name", "expected_type"), [("event_log_storage", PooledEventLog), ("run_storage", PooledRunStorage)]
)
def test_a_storage_reuses_one_connection(tmp_path, name, expected_type):
    with open_instance(Project(make_project(tmp_path, {"a": make_rows("a", 1)}))) as instance:
        storage = getattr(instance, name)
        assert isinstance(storage, expected_type)
        storage._engine.dispose()
        for _ in range(3):
            instance.report_runless_asset_event(dg.AssetMaterialization("asset"))
            instance.get_runs()
        assert 1 <= storage._engine.pool.checkedin() <= 2
