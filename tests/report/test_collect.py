import shutil

import polars as pl
import pytest

from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.project.partitions import AUDIT
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.report.collect import collect_report_data
from ko_edu_dagster.report.example_documents import collect_filter_report
from tests.classifier.examples import make_labelled_rows
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer
from tests.projects import (
    build_all,
    edit_config,
    make_project,
    make_rows,
    read_asset_table,
    read_filtered,
    read_split,
    take_snapshot,
)
from tests.report.html_injection import ParsedPage


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with serve_fake_judge(write_tiny_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as server:
        yield server.config | {"agreement_sample": 10}


@pytest.fixture(scope="module")
def project(tmp_path_factory, judge):
    sources = {
        "web": [*make_rows("w", 70), {"text": " "}],
        "news": ([*make_rows("n", 30), *make_rows("w", 4)], {"license": "Ours", "commercial": False}),
        "crawl": ([*make_rows("c", 20), *make_rows("n", 2)], {"annotate": 0, "parts": 2}),
    }
    root = make_project(tmp_path_factory.mktemp("findings"), sources, judge, filter={"min_score": 1.5})
    build_all(root, "report")
    return root


def parse_report(root):
    return ParsedPage((root / "report.html").read_text(encoding="utf-8"))


def count_loaded_rows(root, cache):
    import datasets

    return datasets.load_dataset(str(root / "dataset"), cache_dir=str(cache)).num_rows


def test_the_report_accounts_for_every_document(project):
    data = collect_report_data(take_snapshot(project))
    assert [dict(source.duplicates_of) for source in data.sources] == [{}, {"web": 4}, {"news": 2}]
    train, test, passed = (
        len(read_split(project, "train")),
        len(read_split(project, "test")),
        len(read_filtered(project)),
    )
    total = ["All", "127", "1", "6", "120", "100", "0", str(train), str(test), str(passed), f"{passed / 120:.1%}"]
    assert total in parse_report(project).rows
    assert ["news", "Ours (non-commercial)"] in parse_report(project).rows


def test_the_report_shows_the_audit_the_agreement_and_both_classifiers(project):
    row_labels = [row[0] for row in parse_report(project).rows]
    assert {"Spearman with the expected scores", "repeat 1 and repeat 2", "readout and generate"} <= set(row_labels)
    assert row_labels.count("Natural mix") == 2


def test_examples_have_their_own_text_and_score(project):
    judged = {row["id"]: row for name in ("train", "test") for row in read_split(project, name).to_dicts()}
    examples = collect_report_data(take_snapshot(project)).examples
    assert examples.keys() == {row["quality_score"] for row in judged.values()}
    for score, documents in examples.items():
        for example in documents:
            assert judged[example.id]["quality_score"] == score
            assert judged[example.id]["text"].startswith(example.excerpt)
            assert " ".join(example.excerpt.split()) in parse_report(project).text
    assert {example.id.partition(":")[0] for example in examples[1]} == {"web", "news"}


def test_the_threshold_examples_are_the_nearest_on_each_side(project):
    data, scores = (
        collect_report_data(take_snapshot(project)).filtering,
        read_asset_table(project, "filtered", "scores")["score"].sort(),
    )
    lowest = read_filtered(project).sort("score").head(3)
    assert [(example.id, example.score) for example in data.just_passed] == lowest.select("id", "score").rows()
    assert [example.score for example in data.just_missed] == scores.filter(scores < 1.5).reverse()[:3].to_list()
    assert data.count_kept(1.5) == len(read_filtered(project))


def test_under_top_each_source_has_its_own_threshold(project, tmp_path):
    root = shutil.copytree(project, tmp_path / "top")
    edit_config(root, "filter", min_score=None, top=0.2)
    build_all(root, "report")
    data = collect_report_data(take_snapshot(root)).filtering
    lowest = dict(read_filtered(root).group_by("source").agg(pl.col("score").min()).rows())
    assert {example.id.partition(":")[0]: example.score for example in data.just_passed} == lowest
    assert all(missed.score <= passed.score for missed, passed in zip(data.just_missed, data.just_passed, strict=True))
    assert "the top 20% of each source" in parse_report(root).text


def test_the_examples_under_top_are_ordered_by_the_unclipped_score(tmp_path, ngram_file):
    sources = {"web": (make_labelled_rows(100, seed=5), {"annotate": 0})}
    root = make_project(tmp_path, sources, filter={"model": str(ngram_file), "top": 0.05})
    build_all(root, "filtered")
    ranked = read_asset_table(root, "scores").sort("rank_score", descending=True, maintain_order=True)
    passed_count = len(read_filtered(root))
    assert ranked["score"][passed_count] == 4
    filter_report = collect_filter_report(take_snapshot(root))
    boundary_ids = [examples[0].id for examples in (filter_report.just_passed, filter_report.just_missed)]
    assert boundary_ids == ranked["id"][passed_count - 1 : passed_count + 1].to_list()


@pytest.mark.slow
def test_the_card_opens_the_data_set_also_after_its_splits_change(tmp_path, judge):
    sources = {"web": (make_rows("w", 40), {"test": False})}
    config = judge | {"rubric": "three-axis", "agreement_sample": 0}
    root = make_project(tmp_path / "project", sources, config, filter={"model": "builtin"})
    for node in Project(root).graph.edges:
        if node != AUDIT:
            materialize_partition(Project(root), node, BuildOptions(skip_audit=True))
    assert "Not run: it was skipped" in parse_report(root).text and "This split is empty" in parse_report(root).text
    assert count_loaded_rows(root, tmp_path / "first") == {"train": 40}
    edit_config(root, "source", 0, test=True)
    build_all(root, "splits")
    assert count_loaded_rows(root, tmp_path / "second") == {
        name: len(read_split(root, name)) for name in ("train", "test")
    }
