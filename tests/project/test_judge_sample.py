import polars as pl
import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.classifier.base import RANK_COLUMN
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.text_buffer import pack_texts
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.project.score_histograms import compute_natural_distribution
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, read_split, take_snapshot


def read_sampled_ids(root):
    project = Project(root)
    paths = map(project.store.get_table_path, project.graph.partitions["annotations"])
    return [document_id for path in paths for document_id in pl.read_parquet(path)["id"]]


@pytest.mark.slow
def test_quota_scale_samples_a_share_of_every_source_and_raising_it_keeps_the_judgements(tmp_path, fake_judge):
    sources = {
        "quota": (make_rows("q", 100), {"annotate": 30}),
        "taken": (make_rows("t", 100), {"take": 50}),
        "whole": make_rows("w", 200),
        "unjudged": (make_rows("u", 5), {"annotate": 0}),
    }
    root = make_project(tmp_path, sources, fake_judge.project_config | {"quota_scale": 0.1, "shard_size": 20})
    assert estimate_workload(take_snapshot(root)).document_count == 3 + 5 + 20
    build_all(root)
    first_ids, test = read_sampled_ids(root), read_split(root, "test")
    assert len(first_ids) == fake_judge.counts["documents"] == 28

    edit_config(root, "judge", quota_scale=None)
    assert estimate_workload(take_snapshot(root)).document_count == 280 - 28
    build_all(root)
    assert set(first_ids) < set(read_sampled_ids(root))
    assert fake_judge.counts["documents"] == 280
    assert read_split(root, "test").equals(test)


@pytest.mark.parametrize("rule", [{}, {"min_score": 2}, {"top": 0.5}])
@pytest.mark.slow
def test_uncertain_spends_an_increase_near_the_threshold_and_tests_only_on_the_random_share(tmp_path, fake_judge, rule):
    rows = make_rows("a", 400)
    sources = {"a": (rows, {"annotate": 200}), "b": (make_rows("b", 10), {"annotate": 10})}
    judge = fake_judge.project_config | {"quota_scale": 0.2}
    root = make_project(tmp_path, sources, judge, filter=rule, classifier={"kinds": []})
    build_all(root, "classifier")
    first_ids = set(read_sampled_ids(root))
    model = load_classifier(root / take_snapshot(root).get_metadata(AssetPartition("classifier", "ngram"))["model"])

    edit_config(root, "source", 0, select="uncertain")
    edit_config(root, "judge", quota_scale=1)
    Project(root).pins.reset_test_split()
    assert estimate_workload(take_snapshot(root)).document_count == 210 - 42
    build_all(root)
    assert fake_judge.counts["documents"] == 210
    train, test = read_split(root, "train"), read_split(root, "test")
    dataset = pl.concat([train, test])
    assert test["is_random_sample"].all()
    assert first_ids <= set(dataset.filter("is_random_sample")["id"])
    assert dataset.filter(source="a")["is_random_sample"].sum() == 50

    scores = pl.DataFrame(
        {
            "id": [f"a:{row['id']}" for row in rows],
            "score": model.compute_outputs(pack_texts([row["text"] for row in rows]))[RANK_COLUMN],
        }
    )
    threshold = scores["score"].median() if "top" in rule else rule.get("min_score", 3)
    distances = scores.select("id", distance=(pl.col("score") - threshold).abs())
    uncertain = distances.join(dataset.filter(~pl.col("is_random_sample")), on="id", how="semi")
    assert uncertain["distance"].max() <= distances.join(dataset, on="id", how="anti")["distance"].min() + 0.02

    random_scores = dataset.filter("is_random_sample")["quality_score"].value_counts(normalize=True)
    assert compute_natural_distribution(take_snapshot(root)) == pytest.approx(dict(random_scores.rows()))
    assert build_all(root, "classifier") == ["classifier/ngram"]
    assert build_all(root, "classifier") == []


def test_without_a_model_for_its_rubric_an_uncertain_source_is_sampled_at_random(tmp_path, fake_judge):
    judge = fake_judge.project_config | {"rubric": "three-axis"}
    root = make_project(tmp_path, {"a": (make_rows("a", 30), {"annotate": 10, "select": "uncertain"})}, judge)
    build_all(root, "truncated")
    assert read_asset_table(root, "truncated", "0000")["is_random_sample"].to_list() == [True] * 10
