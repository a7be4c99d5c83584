"""Every declared check has a scenario in which it fails."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.assets import ASSETS
from ko_edu_dagster.assets.annotations import check_collapse, check_drift
from ko_edu_dagster.assets.classifier import check_precision
from ko_edu_dagster.build.materialize import FailedCheckError
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.judge import annotate
from ko_edu_dagster.project import split_assignment
from ko_edu_dagster.project.document_counts import collect_warnings
from tests.fakes.generated_text import generate_document
from tests.projects import build_all, make_project, make_rows, read_split, take_snapshot, write_rows

TYPICAL_SCORES = Counter({0: 130, 1: 520, 2: 230, 3: 90, 4: 30})


def get_check_results(root, asset, key):
    manifest = take_snapshot(root).get_fresh_manifest(AssetPartition(asset, key))
    return {check["name"]: check["passed"] for check in manifest.checks}


def get_blocking_failures(root, until):
    with pytest.raises(FailedCheckError) as raised:
        build_all(root, until)
    return [check.name for check in raised.value.checks if not check.passed]


def test_the_checks_that_stop_the_build_are_declared_blocking():
    assert {spec.name for asset in ASSETS for spec in asset.checks if spec.blocking} >= {
        *("documents_add_up", "ids_are_unique", "scores_obey_the_rubric", "train_and_test_are_apart")
    }


def test_documents_add_up_fails_when_the_writer_loses_a_row(tmp_path, monkeypatch):
    read_metadata = pq.read_metadata

    def drop_first_row(path):
        if isinstance(path, Path):
            pq.write_table(pq.read_table(path).slice(1), path)
        return read_metadata(path)

    monkeypatch.setattr(pq, "read_metadata", drop_first_row)
    assert get_blocking_failures(make_project(tmp_path, {"a": make_rows("a", 5)}), "documents") == ["documents_add_up"]


@pytest.mark.parametrize(("blank_count", "passed"), [(190, False), (10, True)])
def test_a_source_whose_rows_are_mostly_rejected_warns(tmp_path, blank_count, passed):
    build_all(
        make_project(tmp_path, {"a": make_rows("a", 200 - blank_count) + [{"text": " "}] * blank_count}), "documents"
    )
    assert get_check_results(tmp_path, "documents", "a")["most_rows_are_accepted"] == passed
    (warning,) = collect_warnings(take_snapshot(tmp_path))
    assert f"{blank_count} of 200 rows were rejected" in warning


def test_ids_are_unique_fails_when_a_split_repeats_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(
        split_assignment,
        "select_train_rows",
        lambda snapshot, annotated, test: annotated[[0, 1]].with_columns(id=pl.lit("a:a0")),
    )
    assert get_blocking_failures(make_project(tmp_path, {"a": make_rows("a", 4)}), "splits") == ["ids_are_unique"]


def test_scores_obey_the_rubric_fails_on_a_score_out_of_range(tmp_path, monkeypatch):
    annotate_texts = annotate.annotate_texts

    def annotate_out_of_range(*arguments, **keywords):
        result = annotate_texts(*arguments, **keywords)
        table = result.table
        scores = pa.array([9] * len(table), table["quality_score"].type)
        return replace(
            result, table=table.set_column(table.column_names.index("quality_score"), "quality_score", scores)
        )

    monkeypatch.setattr(annotate, "annotate_texts", annotate_out_of_range)
    root = make_project(tmp_path, {"a": make_rows("a", 4)})
    assert get_blocking_failures(root, "annotations") == ["scores_obey_the_rubric"]


def test_one_score_for_a_whole_shard_is_a_collapse():
    assert not check_collapse(Counter({1: 400, 2: 1})).passed
    assert check_collapse(TYPICAL_SCORES).passed


def test_only_a_drift_beyond_sampling_noise_warns():
    assert not check_drift(Counter({0: 700, 1: 300}), TYPICAL_SCORES).passed
    assert check_drift(Counter({0: 150, 1: 480, 2: 250, 3: 100, 4: 20}), TYPICAL_SCORES).passed
    assert check_drift(Counter({0: 2, 1: 2}), TYPICAL_SCORES).passed


def test_a_check_that_does_not_apply_has_no_result(tmp_path):
    build_all(make_project(tmp_path, {"a": make_rows("a", 30)}))
    assert get_check_results(tmp_path, "annotations", "a/0000") == {"scores_obey_the_rubric": True}
    assert "train_and_test_are_apart" not in get_check_results(tmp_path, "splits", "test")
    assert get_check_results(tmp_path, "splits", "train")["train_and_test_are_apart"]


@pytest.mark.parametrize(
    ("precision", "recall", "passed"), [(0.25, 0.9, False), (None, 0.0, False), (0.8, 0.7, True), (None, None, None)]
)
def test_a_classifier_with_low_precision_warns(precision, recall, passed):
    result = check_precision({"threshold": 3, "good_label": 3, "natural": {"precision": precision, "recall": recall}})
    assert (result and result.passed) == passed


@pytest.mark.slow
def test_a_classifier_trained_on_noise_fails_its_check(tmp_path, fake_judge):
    rows = make_rows("a", 300)
    scores = np.random.default_rng(0).choice(5, len(rows), p=[0.3, 0.3, 0.25, 0.1, 0.05])
    fake_judge.model.score = dict(zip((row["text"] for row in rows), scores.tolist(), strict=True)).get
    build_all(make_project(tmp_path, {"a": rows}, fake_judge.project_config, classifier={"kinds": []}), "classifier")
    assert get_check_results(tmp_path, "classifier", "ngram") == {"precision_is_usable": False}


@pytest.mark.parametrize("leak", ["same row", "same judged prefix", "near-duplicate"])
@pytest.mark.slow
def test_train_and_test_are_apart_fails_on_a_leak_and_leaves_no_train_file(tmp_path, monkeypatch, leak):
    long_rows = [{"id": index, "text": generate_document(index, 50)} for index in range(30)]
    root = make_project(tmp_path, {"a": long_rows, "b": (make_rows("b", 1), {"test": False})})
    build_all(root)
    test_text = read_split(root, "test")["text"][0]
    texts = {
        "same row": generate_document("unrelated"),
        "same judged prefix": test_text[:1200] + " ".join(generate_document(f"x{index}") for index in range(30)),
        "near-duplicate": f"머리말이 하나 붙었다. {test_text}",
    }
    write_rows(root / "inputs/b.jsonl", [{"id": "leak", "text": texts[leak]}])
    config_path = root / "ko-edu.toml"
    # Source `b` is last, and with this key deduplication keeps its near-duplicates.
    config_path.write_text(config_path.read_text() + "min_similarity = 1\n")

    def select_without_exclusions(snapshot, annotated, test):
        return annotated if leak == "same row" else annotated.join(test, on="id", how="anti", maintain_order="left")

    with monkeypatch.context() as patch:
        patch.setattr(split_assignment, "select_train_rows", select_without_exclusions)
        assert get_blocking_failures(root, "splits") == ["train_and_test_are_apart"]
    assert not list(root.glob("dataset/data/train-*"))
    build_all(root)
    assert get_check_results(root, "splits", "train")["train_and_test_are_apart"]
