import polars as pl
import pytest

import ko_edu_dagster
from ko_edu_dagster.assets.documents import check_source
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, read_split, write_rows
from tests.sources.file_formats import write_file


def test_carried_columns_reach_the_splits_masked_and_in_one_schema(tmp_path):
    rows = [
        row | {"year": 2000 + index, "meta": {"contact": "hong@example.com"}, "source": "신문", "rank": 1, "other": 0}
        for index, row in enumerate(make_rows("a", 30))
    ]
    del rows[0]["year"]
    sources = {
        "a": (rows, {"columns": ["year", "meta.contact", "source", "rank"], "parts": 2}),
        "b": ([row | {"rank": 0.5} for row in make_rows("b", 20)], {"columns": "rank"}),
        "c": make_rows("c", 20),
    }
    build_all(make_project(tmp_path, sources))
    dataset = pl.concat([read_split(tmp_path, "train"), read_split(tmp_path, "test")])
    assert dataset.columns[-4:] == ["year", "meta.contact", "input_source", "rank"]
    carried = {row[0]: row[1:] for row in dataset.select("id", *dataset.columns[-4:]).iter_rows()}
    assert [carried[key] for key in sorted(carried) if key.endswith(("a0", "a7", "b0", "c0"))] == [
        (None, "[이메일]", "신문", 1),
        (2007, "[이메일]", "신문", 1),
        (None, None, None, 0.5),
        (None, None, None, None),
    ]


def test_changing_columns_rebuilds_the_documents_and_a_misspelt_one_is_an_error(tmp_path):
    make_project(tmp_path, {"a": [row | {"license": "MIT"} for row in make_rows("a", 5)]})
    build_all(tmp_path, "documents")
    edit_config(tmp_path, "source", 0, columns=["license"])
    assert build_all(tmp_path, "documents") == ["documents/a"]
    assert read_asset_table(tmp_path, "documents")["columns.license"].to_list() == ["MIT"] * 5
    edit_config(tmp_path, "source", 0, columns=["licence"])
    with pytest.raises(KoEduError, match=r"no column 'licence'.*'license'.*`columns`"):
        check_source(Project(tmp_path), Project(tmp_path).sources["a"])


def test_a_source_has_a_format_and_a_url_column(tmp_path):
    root = tmp_path / "project"
    ko_edu_dagster.init(
        root, write_file(tmp_path / "lines" / "part", "가\n나\n").parent, judge="builtin", format="lines"
    )
    ko_edu_dagster.add(write_rows(tmp_path / "b.jsonl", [{"text": "다", "link": "x"}]), project=root, url="link")
    ko_edu_dagster.add(write_rows(tmp_path / "c.jsonl", [{"text": "라", "metadata": {"url": "y"}}]), project=root)
    build_all(root, "documents")
    assert read_asset_table(root, "documents").select("text", "url").rows() == [
        ("가", None),
        ("나", None),
        ("다", "x"),
        ("라", "y"),
    ]


def test_korean_file_names_and_tables_become_sources(tmp_path):
    names = ["뉴스", "[원천]판례 2차", "\u1107\u1173\u11af\u1105\u1169\u1100\u1173", "상담 010-1234-5678"]
    inputs = [write_rows(tmp_path / f"{name}.jsonl", make_rows(name, 2)) for name in names]
    root = tmp_path / "project"
    ko_edu_dagster.init(root, [*inputs, pl.DataFrame(make_rows("a", 3))], judge="builtin")
    assert ko_edu_dagster.add(pl.DataFrame(make_rows("b", 4)), project=root) == ["table-2"]
    assert list(Project(root).sources) == ["뉴스", "원천-판례-2차", "블로그", "상담-전화번호", "table", "table-2"]
    build_all(root, "documents")
    assert len(read_asset_table(root, "documents")) == 15
