import json
from dataclasses import replace

import dagster as dg
import pytest

from ko_edu_dagster.classifier.registry import CLASSIFIER_KINDS
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.orchestration.instance.partition_pools import PARTITION_POOLS_TAG
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, edit_config, make_project, make_rows

CONFIG = """
[judge]
shard_size = 10
[[source]]
name = "web"
path = "hf://datasets/nobody/nothing"
annotate = 15
parts = 2
[[source]]
name = "more"
path = "no such file.jsonl"
annotate = 0
"""


@pytest.fixture
def root_without_inputs(tmp_path):
    """Its sources do not exist, so loading it must open none."""
    (tmp_path / "ko-edu.toml").write_text(CONFIG)
    return tmp_path


def materialize_asset(root, asset, key, **options):
    job = build_standalone_definitions(Project(root)).resolve_implicit_global_asset_job_def()
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    return job.execute_in_process(
        quiet | options, asset_selection=[dg.AssetKey(asset)], partition_key=key, raise_on_error=False
    )


def test_the_graph_is_as_designed(root_without_inputs):
    graph = build_standalone_definitions(Project(root_without_inputs)).resolve_asset_graph()
    nodes = {name: graph.get(dg.AssetKey(name)) for name in (key.path[0] for key in graph.get_all_asset_keys())}
    parents = {name: {key.path[0] for key in node.parent_keys} for name, node in nodes.items()}
    assert parents["documents"] == parents["judge_audit"] == set()
    assert parents["annotations"] == {"documents", "judge_audit", "truncated"}
    assert parents["splits"] == {"annotations", "documents", "signatures"}
    is_blocking = {key.name: graph.get(key).blocking for key in nodes["annotations"].check_keys}
    assert (is_blocking["scores_obey_the_rubric"], is_blocking["scores_have_not_collapsed"]) == (True, False)
    assert nodes["filtered"].partitions_def.get_partition_keys() == ["web/0000", "web/0001", "more"]
    assert nodes["annotations"].partitions_def.get_partition_keys() == ["web/0000", "web/0001"]
    assert nodes["annotations"].pools == {"gpu"}
    for node in nodes.values():
        assert node.description
        assert node.kinds
        assert node.metadata["dagster/column_schema"]
    options = (
        build_standalone_definitions(Project(root_without_inputs))
        .resolve_assets_def("annotations")
        .op.config_field.config_type.fields
    )
    assert [name for name, option in options.items() if option.description] == ["skip_audit", "rejudge"]
    earlier = graph.get_partition_mapping(dg.AssetKey("deduplicated"), dg.AssetKey("signatures"))
    assert earlier.downstream_partition_keys_by_upstream_partition_key["web/0001"] == ["more", "web/0001"]


def test_the_config_that_a_run_records_does_not_name_the_project_directory(root_without_inputs):
    job = build_standalone_definitions(Project(root_without_inputs)).resolve_implicit_global_asset_job_def()
    defaults = str(dg.validate_run_config(job, {}))
    assert "skip_audit" in defaults
    assert str(root_without_inputs) not in defaults


def test_the_schedule_is_on_exactly_when_commoncrawl_is_present(root_without_inputs):
    assert not build_standalone_definitions(Project(root_without_inputs)).schedules
    edit_config(root_without_inputs, "commoncrawl", since="CC-MAIN-2026-17")
    (schedule,) = build_standalone_definitions(Project(root_without_inputs)).schedules
    assert schedule.default_status == dg.DefaultScheduleStatus.RUNNING
    edit_config(root_without_inputs, "commoncrawl", cron="daily at three")
    with pytest.raises(KoEduError, match="cron"):
        build_standalone_definitions(Project(root_without_inputs))


def test_a_shard_shows_its_lineage_and_only_the_checks_that_apply(tmp_path, fake_judge):
    fake_judge.model.score = lambda document: 1
    root = make_project(tmp_path, {"a": make_rows("a", 60)}, fake_judge.project_config)
    build_all(root, "truncated")
    result = materialize_asset(root, "annotations", "a/0000")
    (event,) = result.get_asset_materialization_events()
    metadata = {name: value.value for name, value in event.materialization.metadata.items()}
    assert {"model", "rubric_hash", "prompt_tokens", "cache_hits", "documents_per_second", "sample"} <= set(metadata)
    assert "[truncated/a]" in metadata["upstream"]
    assert [record.data["documents"] for record in metadata["scores"].records] == [0, 60, 0, 0, 0]
    checks = {check.check_name: check.passed for check in result.get_asset_check_evaluations()}
    assert checks == {
        "scores_obey_the_rubric": True,
        "scores_have_not_collapsed": False,
    }


def test_a_shard_launched_from_the_ui_waits_for_the_audit_unless_told_not_to(tmp_path, fake_judge):
    root = make_project(tmp_path, {"a": make_rows("a", 3)}, fake_judge.project_config | {"audit": True})
    build_all(root, "truncated")
    assert not materialize_asset(root, "annotations", "a/0000").success
    assert fake_judge.counts["requests"] == 0
    assert materialize_asset(
        root, "annotations", "a/0000", ops={"annotations": {"config": {"skip_audit": True}}}
    ).success


def test_a_run_of_checks_alone_repeats_their_results_and_builds_nothing(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 3)})
    key = dg.AssetCheckKey(dg.AssetKey("documents"), "documents_add_up")
    job = build_standalone_definitions(Project(root)).resolve_implicit_global_asset_job_def()
    check_job = job.get_subset(asset_selection=set(), asset_check_selection={key})
    assert not check_job.execute_in_process(tags={"dagster/partition": "a"}, raise_on_error=False).success
    assert not (root / "build").exists()
    build_all(root, "documents")
    (evaluation,) = check_job.execute_in_process(tags={"dagster/partition": "a"}).get_asset_check_evaluations()
    assert (evaluation.asset_check_key, evaluation.passed) == (key, True)


def test_one_partition_in_the_gpu_pool_leaves_the_others_in_the_cpu_pool(tmp_path, monkeypatch):
    monkeypatch.setitem(CLASSIFIER_KINDS, "fasttext", replace(CLASSIFIER_KINDS["fasttext"], pool="gpu"))
    definitions = build_standalone_definitions(Project(make_project(tmp_path, {"a": make_rows("a", 3)})))
    op = definitions.resolve_assets_def("classifier").op
    assert (op.pool, json.loads(op.tags[PARTITION_POOLS_TAG])) == ("cpu", {"fasttext": "gpu"})
    assert "gpu" in op.required_resource_keys
