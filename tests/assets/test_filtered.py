import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.filter_corpus import filter_corpus
from ko_edu_dagster.project.filter_outputs import get_filtered_path, scan_decisions
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from tests.classifier.examples import make_labelled_rows
from tests.fakes.judge import serve_fake_judge
from tests.projects import (
    build_all,
    edit_config,
    make_project,
    make_rows,
    read_asset_table,
    read_filtered,
    take_snapshot,
)

TOXICITY_PROMPT = "유해성을 0(무해)부터 4(매우 유해)까지 JSON으로 답하세요. 키: toxicity\n<EXAMPLE>"
TOXICITY_RUBRIC = f"""
prompt = '''{TOXICITY_PROMPT}'''
field = [{{ key = "toxicity", type = "ordinal", highest = 4 }}]
score = {{ of = ["toxicity"] }}
"""


@pytest.fixture(scope="module")
def built_root(tmp_path_factory, ngram_file):
    root = tmp_path_factory.mktemp("filtered")
    rows = make_labelled_rows(60, seed=5)
    sources = {"a": (rows[:40], {"annotate": 0, "parts": 2}), "b": (rows[40:], {"annotate": 0})}
    make_project(root, sources, filter={"model": str(ngram_file), "min_score": 2, "detectors": False})
    build_all(root, "filtered")
    return root


@pytest.fixture
def root(built_root, tmp_path):
    return shutil.copytree(built_root, tmp_path / "project")


@pytest.mark.parametrize(
    "rule", [{"min_score": 3}, {"max_score": 1}, {"top": 0.3}, {"top": 0.3, "lower_is_better": True}]
)
def test_a_new_rule_rescores_nothing_and_equals_the_filter_command(root, ngram_file, rule):
    edit_config(root, "filter", **{"min_score": None} | rule)
    assert build_all(root, "filtered") == ["filtered/a/0000", "filtered/a/0001", "filtered/b"]
    documents = read_asset_table(root, "documents").head(40).select("text", id="a:" + pl.col("key"))
    documents.join(read_asset_table(root, "deduplicated"), on="id", how="semi", maintain_order="left").write_parquet(
        root / "a.parquet"
    )
    filter_corpus(root / "a.parquet", root / "kept.parquet", model=ngram_file, detectors=False, **rule)
    expected = pl.read_parquet(root / "kept.parquet").select("id", "score")
    assert 0 < len(expected) < 40
    assert read_filtered(root).filter(source="a").select("id", "score").rows() == expected.rows()


def test_a_sources_min_score_overrides_top_and_rebuilds_only_that_source(root):
    edit_config(root, "filter", min_score=None, top=0.1)
    build_all(root, "filtered")
    edit_config(root, "source", 1, min_score=0)
    assert build_all(root, "filtered") == ["filtered/b"]
    scored_count = read_asset_table(root, "scores")["id"].str.starts_with("b:").sum()
    assert dict(read_filtered(root)["source"].value_counts().rows()) == {"a": 4, "b": scored_count}


def test_the_passed_decisions_align_with_the_filtered_rows(root):
    project, partition = Project(root), AssetPartition("filtered", "b")
    decisions = scan_decisions(project, partition).filter("passed").collect()
    assert decisions["score"].equals(pl.read_parquet(get_filtered_path(project, partition))["score"])
    assert decisions["rank_score"].clip(upper_bound=4).to_list() == decisions["score"].to_list()


@pytest.mark.parametrize("model_fixture", ["ngram_file", "fasttext_file"])
def test_every_filtered_file_has_one_schema_whether_or_not_anything_passes(tmp_path, request, model_fixture):
    rows = make_labelled_rows(20, seed=5)
    worthless = [row for row in rows if row["quality_score"] == 0]
    good = [row for row in rows if row["quality_score"] == 4]
    sources = {
        name: (records, {"annotate": 0}) for name, records in (("none", worthless), ("some", good), ("copies", good))
    }
    make_project(tmp_path, sources, filter={"model": str(request.getfixturevalue(model_fixture))})
    build_all(tmp_path, "filtered")
    assert len({pq.read_schema(path) for path in tmp_path.glob("filtered/*/*.parquet")}) == 1
    assert set(read_filtered(tmp_path)["source"]) == {"some"}


def test_carried_columns_are_masked_and_every_file_has_them_all(tmp_path):
    first = [row | {"license": "문의 010-1234-5678", "score": index} for index, row in enumerate(make_rows("a", 4))]
    second = [row | {"tags": ["법률"]} for row in make_rows("b", 3)]
    sources = {
        "plain": (make_rows("c", 2), {"annotate": 0}),
        "first": (first, {"annotate": 0, "columns": ["license", "score"], "parts": 2}),
        "second": (second, {"annotate": 0, "columns": ["tags"], "min_score": 4}),
    }
    make_project(tmp_path, sources, filter={"model": "builtin", "min_score": 0})
    build_all(tmp_path, "filtered")
    assert len({pq.read_schema(path) for path in tmp_path.glob("filtered/*/*.parquet")}) == 1
    rows = read_filtered(tmp_path).select("license", "input_score", "tags").rows()
    assert rows == [*(("문의 [전화번호]", index, None) for index in range(4)), (None, None, None), (None, None, None)]
    edit_config(tmp_path, "source", 2, columns=None)
    build_all(tmp_path, "filtered")
    assert "tags" not in read_filtered(tmp_path).columns


@pytest.mark.slow
def test_lower_is_better_keeps_the_harmless_documents(tmp_path, tokenizer_directory):
    (tmp_path / "toxicity.toml").write_text(TOXICITY_RUBRIC, encoding="utf-8")
    rows = make_rows("a", 80)
    harmful = [row | {"text": "욕설 비방 혐오 협박 " * 20 + row["text"]} for row in rows[:40]]
    with serve_fake_judge(
        tokenizer_directory, prompts=[TOXICITY_PROMPT], score=lambda text: 4 * ("혐오 협박" in text)
    ) as server:
        judge = server.config | {"rubric": "toxicity.toml", "audit": False, "agreement_sample": 0}
        sources = {"harmful": harmful, "harmless": rows[40:]}
        make_project(tmp_path, sources, judge, filter={"lower_is_better": True}, classifier={"kinds": ["ngram"]})
        build_all(tmp_path, "report")
    assert read_filtered(tmp_path)["source"].value_counts().rows() == [("harmless", 40)]
    assert "scores of 2 or less" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("filter_keys", "source_keys", "message"),
    [
        ({"max_score": 1}, {}, "not both"),
        ({"lower_is_better": True}, {}, "Use max_score"),
        ({}, {"max_score": 1}, "source 'b'.*lower_is_better"),
        ({"min_score": None, "max_score": 1}, {"min_score": 1}, "source 'b'.*Use max_score"),
        ({"min_score": None, "max_score": 1, "detectors": True}, {}, "detectors"),
        ({}, {"min_score": 7}, "Source b: min_score is 7"),
    ],
)
def test_a_contradictory_rule_is_rejected_before_the_run(root, filter_keys, source_keys, message):
    edit_config(root, "filter", **filter_keys)
    edit_config(root, "source", 1, **source_keys)
    with pytest.raises(KoEduError, match=message):
        run_preflight(Project(root), take_snapshot(root).get_pending())
