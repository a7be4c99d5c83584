import dagster as dg
import pytest

from ko_edu_dagster.orchestration.code_location import build_standalone_definitions
from ko_edu_dagster.orchestration.code_versions import compute_code_versions
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, edit_config, make_project, make_rows

SOURCES = {"a": make_rows("a", 3)}


@pytest.mark.parametrize(
    ("table", "keys", "first_changed"),
    [("filter", {"min_score": 2}, "filtered"), ("documents", {"mask": False}, "documents")],
)
def test_a_setting_changes_the_version_of_its_asset_and_the_descendants(tmp_path, table, keys, first_changed):
    project = Project(make_project(tmp_path, SOURCES))
    before = compute_code_versions(project)
    edit_config(tmp_path, table, **keys)
    after = compute_code_versions(project.reload())
    descendants = project.graph.get_descendants(project.graph.partitions[first_changed])
    assert {name for name in before if before[name] != after[name]} == {
        first_changed,
        *(one.asset for one in descendants),
    }


def test_neither_a_build_nor_a_new_source_changes_a_version(tmp_path):
    before = compute_code_versions(Project(make_project(tmp_path, SOURCES)))
    build_all(tmp_path, "splits")
    build_all(tmp_path, "judge_audit")
    assert compute_code_versions(Project(make_project(tmp_path, SOURCES | {"b": make_rows("b", 3)}))) == before


def test_the_agreement_does_not_depend_on_an_appended_source(tmp_path):
    project = Project(make_project(tmp_path, SOURCES | {"dump": (make_rows("b", 3), {"test": False})}))
    graph = build_standalone_definitions(project).resolve_asset_graph()
    mapping = graph.get_partition_mapping(dg.AssetKey("judge_agreement"), dg.AssetKey("truncated"))
    assert mapping == dg.SpecificPartitionsPartitionMapping(["a"])
