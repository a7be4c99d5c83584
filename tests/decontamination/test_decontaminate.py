import json

import polars as pl
import pytest

import ko_edu_dagster
from ko_edu_dagster import KoEduError
from ko_edu_dagster.decontamination.definitions import DEFINITIONS
from tests.command import run_ko_edu
from tests.decontamination.items import QUESTION, SHORT_QUESTION, make_page, make_text
from tests.fakes.hub import serve_fake_hub

KMMLU_COLUMNS = ["question", "A", "B", "C", "D"]


@pytest.fixture
def corpus(tmp_path):
    texts = [make_page("깨끗한 글"), make_page(" ".join(QUESTION), 1), " ", make_page(QUESTION[0], 2)]
    pl.DataFrame({"id": list("abcd"), "text": texts, "year": [1, 2, 3, 4]}).write_ndjson(tmp_path / "corpus.jsonl")
    return tmp_path / "corpus.jsonl"


@pytest.fixture
def exam(tmp_path):
    pl.DataFrame([SHORT_QUESTION, QUESTION], KMMLU_COLUMNS, orient="row").write_csv(tmp_path / "exam.csv")
    return tmp_path / "exam.csv"


def test_the_command_names_the_set_the_item_and_the_overlap_of_each_drop(corpus, exam, tmp_path):
    columns = [f"--against-text={name}" for name in KMMLU_COLUMNS]
    output = run_ko_edu("decontaminate", corpus, "--against", exam, *columns, "-o", tmp_path / "out")
    assert "exam: 1 of 2 items found (50.0%), 1 documents dropped" in output
    assert "4 read = 1 rejected + 1 dropped + 2 kept" in output
    assert pl.read_parquet(tmp_path / "out/kept.parquet").select("id", "year").rows() == [("a", 1), ("d", 4)]
    (dropped,) = pl.read_parquet(tmp_path / "out/dropped.parquet").to_dicts()
    assert (dropped["id"], dropped["row"], dropped["evaluation_set"], dropped["overlap"]) == ("b", 2, "exam", 1.0)
    assert dropped["item"] == "exam.csv:3"
    assert dropped["excerpt"] == "\n".join(QUESTION)


def make_row(layout):
    """Return QUESTION in the columns of `layout`."""
    if "choices" in layout:
        return dict.fromkeys(layout, "") | {"question": QUESTION[0], "choices": QUESTION[1:]}
    fields = [*QUESTION[: len(layout) - 1], "\n".join(QUESTION[len(layout) - 1 :])]
    return dict(zip(layout, fields, strict=True))


@pytest.mark.parametrize(
    ("name", "layout"),
    [(name, layout) for name, each in DEFINITIONS.items() for layout in each.layouts if "." not in layout[0]],
)
def test_a_ready_definition_reads_each_of_its_layouts(name, layout, corpus, tmp_path):
    (tmp_path / "copy.jsonl").write_text(json.dumps({"id": "q1", "label": 1, **make_row(layout)}))
    ko_edu_dagster.decontaminate(corpus, tmp_path / "out", against=f"{name}={tmp_path / 'copy.jsonl'}")
    dropped = pl.read_parquet(tmp_path / "out/dropped.parquet")
    assert dropped.select("id", "evaluation_set", "item", "excerpt").rows() == [("b", name, "q1", "\n".join(QUESTION))]


def test_each_set_takes_those_of_the_columns_that_it_has(corpus, exam, tmp_path):
    (tmp_path / "other.jsonl").write_text(json.dumps({"prompt": make_page("깨끗한 글")[:300]}))
    against = {"first": exam, "second": tmp_path / "other.jsonl"}
    summary = ko_edu_dagster.decontaminate(
        corpus, tmp_path / "out", against=against, against_text=[*KMMLU_COLUMNS, "prompt"]
    )
    assert [(each.name, each.found, each.dropped) for each in summary.evaluation_sets] == [
        ("first", 1, 1),
        ("second", 1, 1),
    ]


def test_each_passage_of_a_nested_file_is_an_item(tmp_path):
    paragraphs = [
        {"context": make_text(number, 150), "qas": [{"question": "무엇에 관한 글인가?"}]} for number in range(3)
    ]
    (tmp_path / "dev.json").write_text(
        json.dumps({"version": "1", "data": [{"title": "글", "paragraphs": paragraphs}]})
    )
    pages = pl.DataFrame({"text": [make_page(paragraphs[1]["context"]), make_page("무엇에 관한 글인가?")]})
    for against_text, item_count in (((), 6), ("paragraphs.context", 3)):
        summary = ko_edu_dagster.decontaminate(
            pages, tmp_path / "out", against=tmp_path / "dev.json", against_text=against_text
        )
        assert (summary.evaluation_sets[0].items, summary.evaluation_sets[0].found, summary.kept) == (item_count, 1, 1)
        assert pl.read_parquet(tmp_path / "out/dropped.parquet")["item"].to_list() == ["dev.json:1:2"]


def test_an_evaluation_set_may_be_a_table(corpus, exam, tmp_path):
    for against in (pl.read_csv(exam), {"exam": pl.read_csv(exam).to_arrow()}):
        assert ko_edu_dagster.decontaminate(corpus, tmp_path / "out", against=against).dropped == 1


def test_a_ready_definition_reads_its_test_files_from_the_hub(corpus, exam, tmp_path):
    files = {"data/Ecology-test.csv": exam.read_bytes(), "data/Ecology-train.csv": exam.read_bytes()}
    with serve_fake_hub() as hub:
        hub.add("HAERAE-HUB/KMMLU", files)
        (summary,) = ko_edu_dagster.decontaminate(corpus, tmp_path / "out", against="kmmlu").evaluation_sets
    assert (summary.name, summary.items, summary.found) == ("kmmlu", 2, 1)


def test_a_corpus_that_is_dropped_whole_leaves_an_empty_table(tmp_path):
    for name in ("corpus", "exam"):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"text": make_text(0, 80)}))
    summary = ko_edu_dagster.decontaminate(tmp_path / "corpus.jsonl", tmp_path / "out", against=tmp_path / "exam.jsonl")
    assert (summary.dropped, summary.kept, len(pl.read_parquet(tmp_path / "out/kept.parquet"))) == (1, 0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against_text": ["question", "E"]}, "no column 'E'"),
        ({"against_text": "prompt"}, "--against-text"),
        ({"against": "kmlu"}, "kmmlu, haerae"),
        ({"against": []}, "at least one evaluation set"),
    ],
)
def test_an_invalid_evaluation_set_is_refused_before_anything_is_written(options, message, corpus, exam, tmp_path):
    with pytest.raises(KoEduError, match=message):
        ko_edu_dagster.decontaminate(corpus, tmp_path / "out", **{"against": exam, **options})
    assert not (tmp_path / "out").exists()


def test_an_empty_evaluation_set_is_refused(corpus, tmp_path):
    (tmp_path / "empty.jsonl").write_text('{"text": " "}')
    with pytest.raises(KoEduError, match="no items"):
        ko_edu_dagster.decontaminate(corpus, tmp_path / "out", against=tmp_path / "empty.jsonl")
