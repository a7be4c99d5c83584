import dagster as dg
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.backfill import find_active_build
from ko_edu_dagster.orchestration.code_location import build_definitions
from ko_edu_dagster.orchestration.namespace import Namespace
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.resources.gpu import GpuResource
from tests.projects import make_project, make_rows, read_asset_table, write_rows

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@dg.asset
def report(gpu: dg.ResourceParam[str], project: dg.ResourceParam[str]):
    return gpu + project


def make_user_definitions(*assets):
    resources = {"gpu": "their GPU", "project": " and project"}
    return dg.Definitions(assets=assets, resources=resources, executor=dg.multiprocess_executor)


def test_two_projects_merge_beside_the_users_executor_resources_and_report(tmp_path):
    crawl = {"since": "CC-MAIN-2026-17", "base_url": "http://127.0.0.1:9", "index_url": "http://127.0.0.1:9/index"}
    roots = [make_project(tmp_path / name, {"a": make_rows(name, 3)}, commoncrawl=crawl) for name in ("one", "two")]
    merged = dg.Definitions.merge(
        make_user_definitions(report),
        build_definitions(roots[0], key_prefix="one"),
        build_definitions(str(roots[1]), key_prefix=["team", "two-b"], gpu=GpuResource(device="1")),
    )
    dg.Definitions.validate_loadable(merged)
    assert merged.executor is dg.multiprocess_executor
    assert [schedule.name for schedule in merged.schedules] == ["one__new_dumps", "team__two_b__new_dumps"]
    job, instance = merged.resolve_implicit_global_asset_job_def(), dg.DagsterInstance.ephemeral()
    result = job.execute_in_process(QUIET, instance, asset_selection=[report.key])
    assert result.output_for_node("report") == "their GPU and project"

    keys = [
        dg.AssetKey([*prefix, name]) for prefix in (["one"], ["team", "two-b"]) for name in ("documents", "signatures")
    ]
    result = job.execute_in_process(QUIET, instance, asset_selection=keys, partition_key="a")
    assert [read_asset_table(root, "documents")["key"][0] for root in roots] == ["one0", "two0"]
    metadata = {event.asset_key: event.materialization.metadata for event in result.get_asset_materialization_events()}
    assert "(/assets/one/documents?" in metadata[keys[1]]["upstream"].value
    assert "explorer" not in metadata[keys[1]]

    instance.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTED, asset_selection={keys[0], report.key}))
    assert find_active_build(Project(roots[0]), instance, Namespace(("one",), True))
    assert not find_active_build(Project(roots[1]), instance, Namespace(("team", "two-b"), True))


def test_a_project_without_a_prefix_merges_beside_a_resource_named_gpu(tmp_path):
    definitions = build_definitions(make_project(tmp_path, {"a": make_rows("a", 1)}))
    dg.Definitions.validate_loadable(dg.Definitions.merge(make_user_definitions(), definitions))
    assert definitions.resolve_assets_def("report")


def test_a_source_is_read_after_the_users_asset_has_written_it(tmp_path):
    root = make_project(tmp_path, {"scraped": []})
    path = root / "inputs" / "scraped.jsonl"
    path.unlink()

    @dg.asset
    def scraped_news():
        write_rows(path, make_rows("news", 4))

    ours = build_definitions(root, key_prefix="ko", source_deps={"scraped": [scraped_news]})
    job = dg.Definitions.merge(make_user_definitions(scraped_news), ours).resolve_implicit_global_asset_job_def()
    documents = dg.AssetKey(["ko", "documents"])
    assert job.asset_layer.get(documents).parent_keys == {scraped_news.key}
    job.execute_in_process(QUIET, asset_selection=[documents, scraped_news.key], partition_key="scraped")
    assert len(read_asset_table(root, "documents")) == 4


@pytest.mark.parametrize("as_dependency", [lambda one: one, lambda one: one.key, lambda one: ["daily"]])
def test_a_source_depends_on_every_partition_of_a_partitioned_asset(tmp_path, as_dependency):
    daily = dg.asset(name="daily", partitions_def=dg.StaticPartitionsDefinition(["x", "y"]))(lambda: None)
    ours = build_definitions(make_project(tmp_path, {"a": []}), source_deps={"a": as_dependency(daily)})
    graph = dg.Definitions.merge(dg.Definitions([daily]), ours).resolve_asset_graph()
    assert graph.get_partition_mapping(dg.AssetKey("documents"), daily.key) == dg.AllPartitionMapping()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"source_deps": {"b": "x"}}, r"unknown sources \['b'\]"), ({"key_prefix": "a b"}, "key_prefix")],
)
def test_invalid_arguments_are_named(tmp_path, arguments, message):
    with pytest.raises(KoEduError, match=message):
        build_definitions(make_project(tmp_path, {"a": []}), **arguments)
