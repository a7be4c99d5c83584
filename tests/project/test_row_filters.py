import re
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

import ko_edu_dagster
from ko_edu_dagster import assets
from ko_edu_dagster.build.materialize import FailedCheckError
from ko_edu_dagster.cli.summary import print_document_counts, print_partition_states
from ko_edu_dagster.lineage.trace import format_step
from ko_edu_dagster.orchestration.code_location import build_definitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.row_filters import RowFilterResult, row_filter
from tests.projects import build_all, make_project, make_rows, read_filtered, take_snapshot
from tests.report.html_injection import ParsedPage

SHORT_ROWS = [{"id": "short", "text": "아주 짧은 문서입니다."}, {"id": "tiny", "text": "이것도 몇 글자가 안 됩니다."}]


def register(monkeypatch, asset):
    monkeypatch.setattr(assets, "ASSETS", [*assets.ASSETS, asset])


def load_documented_row_filter():
    """Execute the module that `docs/extending.md` shows."""
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"## Add a row filter.*?```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["find_short_documents"]


@pytest.fixture
def root(tmp_path):
    long_rows = [row for row in make_rows("a", 40) if len(row["text"]) >= 100][:20]
    sources = {"a": ([*long_rows, *SHORT_ROWS, long_rows[0]], {"parts": 2})}
    return make_project(tmp_path, sources, filter={"model": "builtin", "min_score": 0}, classifier={"kinds": []})


def test_one_module_and_one_registration_add_a_row_filter_everywhere(root, monkeypatch, capsys):
    build_all(root, "report")
    register(monkeypatch, load_documented_row_filter())

    graph = build_definitions(Project(root)).resolve_asset_graph()
    assert {key.path[-1] for key in graph.get(dg.AssetKey("long_enough")).parent_keys} == {"deduplicated", "documents"}
    assert dg.AssetKey("long_enough") in graph.get(dg.AssetKey("filtered")).parent_keys
    assert {name.partition("/")[0] for name in build_all(root, "report")} == {"long_enough", "filtered", "report"}

    (counts,) = ko_edu_dagster.status(root)["sources"]
    assert (counts["kept"], counts["dropped_by"], counts["passed"]) == (22, {"long_enough": 2}, 20)
    assert not {"a:short", "a:tiny"} & set(read_filtered(root)["id"])
    print_partition_states(take_snapshot(root))
    print_document_counts(take_snapshot(root))
    assert capsys.readouterr().out.count("long_enough") == 2

    (trace,) = ko_edu_dagster.trace("a:short", project=root).traces
    (step,) = [step for step in trace.steps if step.asset == "long_enough"]
    assert (trace.outcome, step.facts["reason"]) == ("dropped", "too_short")
    assert format_step(Project(root), step) == ["dropped: only 12 characters"]
    assert re.search("long.enough", ParsedPage((root / "report.html").read_text()).text)


def test_a_row_filter_that_drops_a_row_twice_fails_its_check(root, monkeypatch):
    @row_filter(
        name="faulty",
        description="Drops its first row twice.",
        code_version=1,
        is_configured=lambda project: True,
        dependencies=lambda project, partition: [],
        settings=lambda snapshot, partition: {},
        describe_drop=str,
    )
    def drop_first_row_twice(context, rows):
        return RowFilterResult(rows[[0, 0]].with_columns(reason=pl.lit("first")))

    register(monkeypatch, drop_first_row_twice)
    with pytest.raises(FailedCheckError, match="2 dropped"):
        build_all(root, "faulty")
