import dagster as dg
from dagster._core.snap import JobSnap

from ko_edu_dagster.orchestration.instance.job_subsets import cache_job_subsets


def test_only_the_first_run_of_a_selection_serializes_the_job(monkeypatch):
    partitions = dg.StaticPartitionsDefinition(["x", "y"])
    assets = [dg.asset(name=name, partitions_def=partitions)(lambda: 1) for name in "ab"]
    job = dg.Definitions(assets).resolve_implicit_global_asset_job_def()
    cache_job_subsets(job)
    with dg.DagsterInstance.ephemeral() as instance:

        def materialize_partition(name, key):
            result = job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(name)], partition_key=key)
            (event,) = result.get_asset_materialization_events()
            assert (event.asset_key, event.partition) == (dg.AssetKey(name), key)

        materialize_partition("a", "x")
        materialize_partition("b", "x")
        monkeypatch.setattr(JobSnap, "from_job_def", None)
        materialize_partition("a", "y")
