import shutil

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.runner import run_project
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, edit_config, make_project, make_rows, write_rows


def check_project(root, until="judge_agreement"):
    project = Project(root)
    run_preflight(
        project, project.graph.with_ancestors([*project.graph.select("splits"), *project.graph.select(until)])
    )


@pytest.fixture
def root(tmp_path, fake_judge):
    sources = {"a": (make_rows("a", 20), {"annotate": 10}), "b": make_rows("a", 10, start=15)}
    return make_project(tmp_path, sources, fake_judge.project_config | {"agreement_sample": 2})


@pytest.fixture
def judged_root(root, fake_judge):
    """A judged project whose server no longer serves the model."""
    edit_config(root, "judge", audit=True)
    build_all(root)
    build_all(root, "judge_agreement")
    fake_judge.name = "gone"
    return root


def remove_build(root):
    shutil.rmtree(root / "build")


@pytest.mark.parametrize("change", [remove_build, lambda root: edit_config(root, "source", 0, name="c")])
def test_stored_judgements_need_no_judge(judged_root, change):
    change(judged_root)
    check_project(judged_root)
    assert "splits/train" in build_all(judged_root)
    assert "judge_agreement" in build_all(judged_root, "judge_agreement")


def test_a_change_that_needs_the_judge_finds_it_missing_before_any_work(judged_root):
    config = (judged_root / "ko-edu.toml").read_text()
    changes = [("source", 0, {"annotate": 12}), ("judge", None, {"model": "new"})]
    for without_build in (False, True):
        if without_build:
            remove_build(judged_root)
        for table, index, keys in [*changes, ("judge", None, {"agreement_temperature": 1.0})]:
            edit_config(judged_root, table, index, **keys)
            with pytest.raises(KoEduError, match="does not serve"):
                check_project(judged_root)
            (judged_root / "ko-edu.toml").write_text(config)


@pytest.mark.slow
def test_an_unexpectedly_needed_judge_is_checked_before_any_shard(judged_root):
    remove_build(judged_root)
    write_rows(judged_root / "inputs/b.jsonl", make_rows("b", 3))
    with pytest.raises(KoEduError, match="does not serve"):
        run_project(judged_root, until="annotations")
    assert sorted(path.name for path in (judged_root / "build").iterdir()) == [
        *("deduplicated", "documents", "signatures", "truncated")
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"path": "nowhere.jsonl"}, "nowhere.jsonl"),
        ({"path": "labels.jsonl"}, "no column quality_score"),
        ({"path": "labels.jsonl", "score": "stars"}, "are integers"),
        ({"model": "rival"}, "does not serve rival"),
    ],
)
def test_a_mistake_in_a_comparison_is_found_before_any_work(root, fake_judge, entry, message):
    write_rows(root / "labels.jsonl", [row | {"stars": 9} for row in make_rows("l", 3)])
    edit_config(root, "judge", compare=[entry if "path" in entry else entry | {"urls": [fake_judge.url]}])
    check_project(root, "splits")
    with pytest.raises(KoEduError, match=rf"\[\[judge.compare\]\].*{message}"):
        check_project(root)
