import polars as pl
import pytest

from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project import invalidation_guard
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.sources import row_count
from tests.projects import (
    build_all,
    edit_config,
    make_project,
    make_rows,
    read_asset_table,
    read_split,
    take_snapshot,
    write_rows,
)


@pytest.fixture
def root(tmp_path, fake_judge, monkeypatch):
    monkeypatch.setattr(invalidation_guard, "MAX_INVALIDATED_JUDGEMENTS", 15)
    judge = fake_judge.project_config | {"shard_size": 10}
    return make_project(tmp_path, {"a": (make_rows("a", 50), {"annotate": 40}), "b": make_rows("b", 5)}, judge)


def get_remaining_work(root):
    workload = estimate_workload(take_snapshot(root))
    return workload.document_count, workload.is_exact, workload.uncounted_sources


def test_a_source_too_large_to_count_is_named(root, monkeypatch):
    monkeypatch.setattr(row_count, "_QUICK_BYTES", 100)
    assert get_remaining_work(root) == (40, False, ["b"])
    pl.DataFrame(make_rows("b", 7)).write_parquet(root / "b.parquet")
    edit_config(root, "source", 1, path="b.parquet")
    assert get_remaining_work(root) == (47, False, [])


def test_the_estimate_becomes_exact_as_the_graph_is_built(root):
    assert get_remaining_work(root) == (45, False, [])
    build_all(root, "truncated")
    assert get_remaining_work(root) == (45, True, [])
    materialize_partition(Project(root), AssetPartition("annotations", "a/0001"))
    assert get_remaining_work(root) == (35, True, [])
    assert estimate_workload(take_snapshot(root)).is_rate_measured
    build_all(root)
    edit_config(root, "source", 0, annotate=48)
    assert get_remaining_work(root) == (8, False, [])


@pytest.mark.parametrize("change", [{"mode": "generate"}, {"rubric": "three-axis"}, {"document_tokens": 16}])
@pytest.mark.slow
def test_invalidating_many_judgements_needs_approval_and_is_undone_without_requests(root, fake_judge, change):
    build_all(root)
    before, request_count = read_asset_table(root, "annotations"), fake_judge.counts["requests"]
    edit_config(root, "judge", **change)
    with pytest.raises(KoEduError, match=r"invalidates 45 cached judgements.*--rejudge"):
        build_all(root)
    assert fake_judge.counts["requests"] == request_count

    materialize_partition(Project(root), AssetPartition("annotations", "a/0000"), BuildOptions(rejudge=True))
    build_all(root)
    assert fake_judge.counts["requests"] > request_count

    request_count = fake_judge.counts["requests"]
    edit_config(root, "judge", **dict.fromkeys(change))
    build_all(root)
    assert fake_judge.counts["requests"] == request_count
    assert read_asset_table(root, "annotations").equals(before)


@pytest.mark.slow
def test_other_shards_and_names_cost_no_judgement_and_keep_the_test_split(root, fake_judge):
    build_all(root)
    test = read_split(root, "test")["text"]
    edit_config(root, "judge", shard_size=7)
    edit_config(root, "source", 0, name="c")
    build_all(root)
    assert fake_judge.counts["documents"] == 45
    assert len(test) and read_split(root, "test")["text"].equals(test)


def test_replacing_a_source_with_other_documents_needs_approval(root):
    build_all(root)
    write_rows(root / "other.jsonl", make_rows("x", 50))
    edit_config(root, "source", 0, name="other", path="other.jsonl")
    with pytest.raises(KoEduError, match="invalidates 40 cached judgements"):
        build_all(root)


def test_obsolete_shards_are_counted_only_once(root):
    build_all(root)
    edit_config(root, "judge", mode="generate", shard_size=40)
    build_all(root, rejudge=True)
    edit_config(root, "judge", mode=None)
    build_all(root)
    edit_config(root, "source", 0, annotate=45)
    assert "annotations/a/0001" in build_all(root)


@pytest.mark.slow
def test_a_renamed_source_keeps_its_incremental_sample_and_its_agreement_sample(root, fake_judge):
    edit_config(root, "judge", agreement_sample=5)
    for name, take, annotate in [("a", 20, 10), ("c", 35, 15), ("a", 50, 20)]:
        edit_config(root, "source", 0, name=name, take=take, annotate=annotate)
        build_all(root)
    build_all(root, "judge_agreement")
    assert len(read_asset_table(root, "annotations")) == 25
    request_count = fake_judge.counts["requests"]
    edit_config(root, "source", 0, name="d")
    build_all(root)
    build_all(root, "judge_agreement")
    assert fake_judge.counts["requests"] == request_count


@pytest.mark.parametrize(
    "change", [{"text": ["id", "text"]}, {"path": "other.jsonl"}, {"seed": 1, "take": 45}, {"take": 42}]
)
@pytest.mark.slow
def test_other_texts_are_not_counted_as_judged(root, change):
    build_all(root)
    write_rows(root / "other.jsonl", make_rows("x", 50))
    edit_config(root, "source", 0, **change)
    for _ in range(2):
        assert get_remaining_work(root) == (45, False, [])
        assert estimate_workload(take_snapshot(root)).expects_cache_misses
        build_all(root, "documents")


def test_moved_inputs_probably_need_no_judging(root):
    build_all(root)
    (root / "inputs").rename(root / "moved")
    assert get_remaining_work(root) == (40, False, ["b"])
    for index, name in enumerate("ab"):
        edit_config(root, "source", index, path=f"moved/{name}.jsonl")
    assert str(estimate_workload(take_snapshot(root))).endswith("Probably the documents are all judged already.")


def test_the_cost_covers_documents_that_an_earlier_source_no_longer_hides(root, fake_judge):
    write_rows(root / "inputs/b.jsonl", make_rows("a", 50))
    build_all(root)
    write_rows(root / "inputs/a.jsonl", [])
    max_count = get_remaining_work(root)[0]
    build_all(root, rejudge=True)
    assert 0 < fake_judge.counts["documents"] - 40 <= max_count


def test_a_lower_quota_gets_no_credit_for_judgements_beyond_it(root):
    build_all(root, "truncated")
    materialize_partition(Project(root), AssetPartition("annotations", "a/0003"))
    edit_config(root, "source", 0, annotate=10)
    assert get_remaining_work(root)[0] == 15
