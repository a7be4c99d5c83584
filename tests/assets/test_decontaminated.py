import pytest

import ko_edu_dagster
from ko_edu_dagster import KoEduError
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.config import EvaluationSetConfig
from ko_edu_dagster.project.contamination import summarize_contamination
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from tests.command import run_ko_edu
from tests.decontamination.items import QUESTION, SHORT_QUESTION, make_text
from tests.projects import build_all, make_project, make_rows, read_filtered, take_snapshot, write_rows

EXAM = '\n[[evaluation_set]]\nname = "exam"\npath = "exam.jsonl"\ntext = ["stem", "options"]\n'


def append_config(root, text):
    with (root / "ko-edu.toml").open("a", encoding="utf-8") as file:
        file.write(text)


def write_exam(root, *items):
    write_rows(
        root / "exam.jsonl", [{"id": f"q{n}", "stem": item[0], "options": item[1:]} for n, item in enumerate(items)]
    )


@pytest.fixture
def root(tmp_path):
    sources = {name: make_rows(name, 20) for name in "ab"}
    sources["a"][3]["text"] += " ".join(QUESTION)
    sources["b"][5]["text"] += " ".join(QUESTION + SHORT_QUESTION)
    write_exam(tmp_path, QUESTION, SHORT_QUESTION, [make_text(0, 40), "보기"], ["옳은 것은?", "ㄱ"])
    return make_project(tmp_path, sources, filter={"model": "builtin", "min_score": 0})


@pytest.mark.slow
def test_adding_an_evaluation_set_costs_no_judging_and_no_scoring(root):
    build_all(root, None)
    assert not summarize_contamination(take_snapshot(root))
    before = set(read_filtered(root)["id"])
    append_config(root, EXAM)
    rebuilt = {name.partition("/")[0] for name in build_all(root, None)}
    assert rebuilt == {"evaluation_sets", "decontaminated", "filtered", "report"}
    assert before - set(read_filtered(root)["id"]) == {"a:a3", "b:b5"}
    (summary,) = summarize_contamination(take_snapshot(root))
    assert vars(summary) == {"name": "exam", "items": 4, "too_short": 1, "found": 2, "dropped": 2}
    assert 'dropped: contains 100% of exam item q0, "갯벌이 바닷물을' in run_ko_edu("-C", root, "trace", "a:a3")


@pytest.mark.slow
def test_an_edited_evaluation_set_makes_the_filter_stale(root):
    append_config(root, EXAM)
    build_all(root, "filtered")
    write_exam(root, SHORT_QUESTION)
    assert not take_snapshot(root).get_state(AssetPartition("filtered", "a")).fresh
    build_all(root, "filtered")
    assert set(read_filtered(root)["id"]) & {"a:a3", "b:b5"} == {"a:a3"}


def test_a_misspelt_column_stops_the_run_before_it_starts(root):
    append_config(root, EXAM.replace("options", "choices"))
    project = Project(root)
    with pytest.raises(KoEduError, match="no column 'choices'"):
        run_preflight(project, project.graph.select())


@pytest.mark.parametrize(
    ("text", "message"),
    [(EXAM * 2, "2 evaluation sets are named 'exam'"), ('\n[[evaluation_set]]\nname = "x"', "kmmlu, haerae")],
)
def test_an_invalid_evaluation_set_table_is_refused(text, message, root):
    append_config(root, text)
    with pytest.raises(KoEduError, match=message):
        ko_edu_dagster.status(root)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, "hf://datasets/HAERAE-HUB/KMMLU/data/*-test.csv"),
        ({"path": "hf://datasets/HAERAE-HUB/KMMLU"}, "hf://datasets/HAERAE-HUB/KMMLU/data/*-test.csv"),
        ({"config": "Law", "split": "dev"}, "hf://datasets/HAERAE-HUB/KMMLU"),
        ({"path": "copy/"}, "copy/"),
    ],
)
def test_a_ready_definition_reads_the_test_files_unless_others_are_named(keys, expected):
    assert EvaluationSetConfig(name="kmmlu", **keys).to_source_config().path == expected
