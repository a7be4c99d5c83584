from dataclasses import fields, replace

import pytest

from ko_edu_dagster import assets
from ko_edu_dagster.assets.signatures import materialize_signatures
from ko_edu_dagster.build.asset import Dependencies, asset
from ko_edu_dagster.build.graph import PartitionGraph
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.runner import run_project
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.status import get_status
from tests.projects import edit_config, make_project, make_rows, read_filtered

DECLARATION = {
    field.name: getattr(materialize_signatures, field.name)
    for field in fields(materialize_signatures)
    if field.name != "materialize"
}


@pytest.fixture
def project(tmp_path):
    return Project(make_project(tmp_path, {"a": (make_rows("a", 3), {"parts": 2}), "b": make_rows("b", 3)}))


def declare_dependent(name, upstream):
    return replace(
        materialize_signatures,
        name=name,
        dependencies=lambda project, partition: Dependencies([partition.with_asset(upstream)]),
    )


@pytest.mark.parametrize("missing_field", DECLARATION)
def test_a_missing_field_is_an_error(missing_field):
    with pytest.raises(TypeError, match=missing_field):
        asset(**{name: value for name, value in DECLARATION.items() if name != missing_field})


def test_partitions_follow_their_dependencies_whatever_the_registration_order(project):
    project.graph = PartitionGraph(project, [declare_dependent("early", "filtered"), *assets.ASSETS[:-1]])
    indices = {partition: index for index, partition in enumerate(project.graph.edges)}
    for partition, dependencies in project.graph.edges.items():
        assert all(indices[upstream] < indices[partition] for upstream in dependencies.inputs + dependencies.gates)


@pytest.mark.parametrize(
    ("extra_assets", "message"),
    [
        ([declare_dependent("x", "y"), declare_dependent("y", "x")], "cycle"),
        ([declare_dependent("x", "unknown")], "not registered"),
        ([materialize_signatures], "unique"),
    ],
)
def test_an_invalid_registration_is_an_error(project, monkeypatch, extra_assets, message):
    monkeypatch.setattr(assets, "ASSETS", [*assets.ASSETS, *extra_assets])
    with pytest.raises(ValueError, match=message):
        list(project.graph.edges)


def test_a_project_that_only_filters_builds_without_a_judge(tmp_path):
    root = make_project(tmp_path, {"a": (make_rows("a", 10), {"annotate": 0})}, {"kind": "vllm"})
    with pytest.raises(KoEduError, match=r"Set `model` under \[filter\]"):
        run_project(root)
    edit_config(root, "filter", model="builtin", min_score=0)
    built_assets = {name.partition("/")[0] for name in run_project(root)}
    assert {"documents", "deduplicated", "filtered", "report"} <= built_assets
    assert not {"truncated", "judge_audit", "annotations", "splits", "classifier"} & built_assets
    assert len(read_filtered(root)) == 10
    assert {partition["status"] for partition in get_status(root)["partitions"]} == {"fresh"}
