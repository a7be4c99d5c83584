import json

import dagster as dg
import pytest
from dagster._core.launcher import LaunchRunContext
from dagster_celery.launcher import CeleryRunLauncher

from ko_edu_dagster.orchestration.instance.celery_launcher import ClusterRunLauncher
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.instance.partition_pools import PARTITION_POOLS_TAG
from ko_edu_dagster.project.project import Project
from tests.projects import make_project, make_rows


@dg.asset(
    partitions_def=dg.StaticPartitionsDefinition(["ngram", "encoder"]),
    pool="cpu",
    op_tags={PARTITION_POOLS_TAG: json.dumps({"encoder": "gpu"})},
)
def model():
    pass


@pytest.mark.parametrize(("partition_key", "expected_pool"), [("ngram", "cpu"), ("encoder", "gpu")])
def test_a_runs_pool_and_celery_queue_follow_its_partition(tmp_path, monkeypatch, partition_key, expected_pool):
    with open_instance(Project(make_project(tmp_path, {"a": make_rows("a", 1)}))) as instance:
        dg.materialize([model], instance=instance, partition_key=partition_key)
        (run,) = instance.get_runs()
    assert run.run_op_concurrency.all_pools == {expected_pool}

    launched_runs = []
    monkeypatch.setattr(CeleryRunLauncher, "launch_run", lambda _, context: launched_runs.append(context.dagster_run))
    launcher = ClusterRunLauncher(default_queue="cpu", broker="memory://", backend="cache+memory://")
    launcher.launch_run(LaunchRunContext(run, None))
    assert launched_runs[0].tags["dagster-celery/queue"] == expected_pool
