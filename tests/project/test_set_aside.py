"""Faulty judges and `set-aside`, at the level of a project."""

import pytest

import ko_edu_dagster
from ko_edu_dagster.build.asset import BuildOptions
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.errors import KoEduError
from tests.command import run_ko_edu
from tests.fakes.judge import serve_fake_judge
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, take_snapshot


@pytest.fixture
def root(tmp_path, fake_judge):
    fake_judge.model.score = lambda document: 1
    judge = fake_judge.project_config | {"audit": True, "shard_size": 10, "agreement_sample": 5}
    return make_project(tmp_path, {"web": (make_rows("web", 30), {"annotate": 30})}, judge)


def list_stale_partitions(root):
    snapshot = take_snapshot(root)
    return [str(it) for it in snapshot.graph.edges if snapshot.get_state(it).status == "stale"]


def read_scores(root):
    return read_asset_table(root, "annotations")["quality_score"].to_list()


def test_set_aside_shards_become_stale_and_only_they_are_judged_again(root, fake_judge):
    build_all(root)
    build_all(root, "judge_agreement")
    logs = {path: path.read_bytes() for path in root.glob("judgements/*/*.log")}
    fake_judge.model.score, document_count = lambda document: 3, fake_judge.counts["documents"]

    assert [ko_edu_dagster.set_aside("web/0001", project=root) for _ in range(2)] == [10, 0]

    assert list_stale_partitions(root) == ["annotations/web/0001", "judge_agreement", "splits/test", "splits/train"]
    build_all(root)
    assert read_scores(root) == [1] * 10 + [3] * 10 + [1] * 10
    assert fake_judge.counts["documents"] - document_count == 10
    assert all(path.read_bytes() == content for path, content in logs.items())

    for path in root.glob("judgements/*/tombstones/*"):
        path.unlink()
    build_all(root)
    assert read_scores(root) == [1] * 30


def test_a_shard_of_another_size_that_uses_a_set_aside_judgement_is_judged_again(root, fake_judge):
    build_all(root, "annotations")
    ko_edu_dagster.set_aside(["annotations/web/0000"], project=root)
    fake_judge.model.score = lambda document: 3
    edit_config(root, "judge", shard_size=25)
    build_all(root, "annotations")
    assert read_scores(root) == [3] * 10 + [1] * 20


def test_an_invalid_name_sets_nothing_aside(root):
    with pytest.raises(KoEduError, match="web/0000 are not sampled yet"):
        ko_edu_dagster.set_aside(["web"], project=root)
    build_all(root, "annotations")
    with pytest.raises(KoEduError, match=r"'web/7' is not a shard.*web/0000"):
        ko_edu_dagster.set_aside(["web/0000", "web/7"], project=root)
    assert list_stale_partitions(root) == []


@pytest.mark.slow
def test_the_command_sets_aside_a_source_and_the_audit(root, fake_judge):
    build_all(root, "annotations")
    assert "30 judgements and the passed audits" in run_ko_edu("-C", root, "set-aside", "web", "judge_audit")
    assert "set_aside_judgements changed" in run_ko_edu("-C", root, "status")
    fake_judge.counts.clear()
    assert len(build_all(root, "annotations")) == 4
    assert fake_judge.counts["documents"] == 30
    assert fake_judge.counts["edge_cases"] >= 80


@pytest.mark.parametrize("fault", ["constant", "added server", "other model"])
@pytest.mark.slow
def test_a_fault_after_the_audit_fails_the_shard_and_a_repair_gives_only_correct_labels(
    root, fake_judge, tokenizer_directory, fault
):
    build_all(root, "judge_audit")
    with serve_fake_judge(tokenizer_directory, score=lambda document: 1) as second:
        faulty = second if fault == "added server" else fake_judge
        edit_config(root, "judge", urls=[faulty.url])
        faulty.model.faulty_score, faulty.reply_model = lambda document: 4, "other" if fault == "other model" else None
        with pytest.raises(KoEduError, match=faulty.url):
            build_all(root)
        faulty.model.faulty_score = faulty.reply_model = None
        build_all(root)
    assert read_scores(root) == [1] * 30


def test_skip_audit_sends_no_edge_case(root, fake_judge):
    fake_judge.model.competent = False
    snapshot = take_snapshot(root)
    build_all(root, "truncated")
    for shard in snapshot.graph.partitions["annotations"]:
        materialize_partition(snapshot.project, shard, BuildOptions(skip_audit=True))
    assert (fake_judge.counts["documents"], fake_judge.counts["edge_cases"]) == (30, 0)
