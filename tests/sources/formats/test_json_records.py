import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.formats import json_stream
from ko_edu_dagster.sources.reading import read_inputs
from tests.sources.file_formats import ENCODERS, EXPECTED, ROWS, read_ids_and_texts, read_tables, read_texts, write_file

ARTICLES = [
    {
        "id": f"a{number}",
        "title": "제목",
        "paragraphs": [
            {
                "context": f"{number}번 글의 첫 문단이다.",
                "qas": [{"question": "무엇인가?", "answers": [{"text": "글"}]}],
            },
            {"context": f"{number}번 글의 끝 문단이다.", "qas": []},
        ],
    }
    for number in range(3)
]
ARTICLE_TEXTS = [f"{number}번 글의 첫 문단이다.\n{number}번 글의 끝 문단이다." for number in range(3)]


@pytest.fixture(params=["decoded", "streamed"])
def write_json(request, tmp_path, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(json_stream, "_CHUNK_CHARACTERS", 3)
        monkeypatch.setattr(json_stream, "_MAX_DECODED_CHARACTERS", 3)
    return lambda value: write_file(tmp_path / "a.json", json.dumps(value, ensure_ascii=False, indent=1))


@pytest.mark.parametrize("path", ["paragraphs.context", "data.paragraphs.context", "Data.Paragraphs.Context"])
def test_a_squad_file_gives_one_document_per_article(write_json, path):
    documents, _, _ = read_tables(write_json({"version": 1.5, "data": ARTICLES}), text=(path,))
    assert [(row["id"], row["text"], row["row"]) for row in documents] == [
        (f"a{number}", text, number + 1) for number, text in enumerate(ARTICLE_TEXTS)
    ]


@pytest.mark.parametrize("path", ["paragraphs.context", "data.paragraphs.context"])
def test_a_wrapper_without_records_does_not_stop_its_directory(write_json, tmp_path, path):
    write_json({"version": "1", "data": []})
    write_file(tmp_path / "b.json", json.dumps({"version": "1", "data": ARTICLES}))
    documents, rejected, _ = read_tables(tmp_path, text=(path,))
    assert [row["text"] for row in documents] == ARTICLE_TEXTS
    assert [row["reason"].partition(":")[0] for row in rejected] == ["empty text"]


def test_a_document_with_an_empty_list_is_not_taken_for_a_wrapper(write_json):
    assert read_texts(write_json({"text": "본문", "items": []})) == ["본문"]
    with pytest.raises(KoEduError, match="longest first: body"):
        read_tables(write_json({"body": "본문", "tags": []}))


@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow", "a.jsonl", "array.json", "wrapper.json"])
def test_a_path_through_lists_is_joined_as_text_and_kept_as_a_flat_list(tmp_path, name):
    rows = [*ARTICLES, {"id": "x", "paragraphs": [{"context": None}, None]}, {"id": "y", "paragraphs": None}]
    path = write_file(tmp_path / name, ENCODERS[name](rows))
    keep = ["paragraphs.context", "paragraphs.qas.question"]
    documents, rejected, kept = read_tables(path, text=("paragraphs.context",), keep=keep)
    assert [row["text"] for row in documents] == ARTICLE_TEXTS
    assert [row["reason"] for row in rejected] == ["empty text"] * 2
    assert kept[0] == dict(zip(keep, [ARTICLE_TEXTS[0].split("\n"), ["무엇인가?"]], strict=True))
    with pytest.raises(KoEduError, match=r"longest first: \S*paragraphs.context, \S*paragraphs.qas.question"):
        read_tables(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "wrapper.json"])
def test_a_text_column_of_nested_objects_names_the_path_to_its_sentences(tmp_path, name):
    path = write_file(tmp_path / name, ENCODERS[name]([{"text": [[{"sentence": "가"}], [{"sentence": "나"}]]}] * 2))
    assert read_texts(path, text=("text.sentence",)) == ["가\n나"] * 2
    with pytest.raises(KoEduError, match=r"longest first: text\.sentence"):
        read_tables(path)


@pytest.mark.parametrize("text", [(), ("items.text",), ("a.b.c.items.text",)])
def test_a_wrapper_may_have_any_depth(write_json, text):
    path = write_json({"tags": [{"x": 1}], "a": {"b": {"name": "자료", "c": {"items": ROWS}}}, "count": 3})
    assert read_ids_and_texts(path, text=text) == EXPECTED


def test_elements_before_the_first_with_text_are_rejected_and_not_skipped(write_json):
    documents, rejected, _ = read_tables(write_json({"data": [{"id": 0}, *ROWS]}))
    assert ([row["row"] for row in documents], [row["row"] for row in rejected]) == ([2, 3, 4], [1])


@pytest.mark.parametrize(
    "wrapper", [{"text": "모음", "data": ROWS}, {"data": ROWS, "text": "모음"}, {"test": ROWS, "data": ROWS}]
)
def test_text_at_several_paths_is_an_error_that_names_the_choice(write_json, wrapper):
    with pytest.raises(KoEduError, match=r"--text data\.text"):
        read_tables(write_json(wrapper))
    assert read_ids_and_texts(write_json(wrapper), text=("data.text",)) == EXPECTED


def test_records_with_more_of_the_text_paths_than_their_wrapper_are_the_documents(write_json):
    path = write_json({"title": "말뭉치", "document": ARTICLES})
    assert read_texts(path, text=("title", "paragraphs.context")) == [f"제목\n\n{text}" for text in ARTICLE_TEXTS]


def test_a_file_that_is_one_document_keeps_its_parts_together(tmp_path):
    post = write_file(tmp_path / "post.json", json.dumps({"text": "글", "comments": ROWS, "related": []}))
    assert read_texts(post) == ["글"]
    article = write_file(tmp_path / "article.json", json.dumps(ARTICLES[0]))
    assert read_texts(article, text=("paragraphs.context",)) == ARTICLE_TEXTS[:1]
    assert read_texts(article, text=("context",)) == ARTICLE_TEXTS[0].split("\n")
    pages = write_file(tmp_path / "book.json", json.dumps({"pages": [{"body": "가"}, {"body": "나"}]}, indent=1))
    assert read_texts(pages, text=("pages.body",)) == ["가", "나"]
    assert read_texts(pages, text=("pages.body",), format="jsonl") == ["가\n나"]


def test_values_that_stricter_parsers_refuse_cost_at_most_their_row(tmp_path):
    elements = [b'{"id": %d, "text": "a", "x": NaN}' % 2**70, b'{"text": "a\tb"}', b'{"text": "c"}']
    elements += [b'{"text": "\\udc95"}', b'{"text": "\xff"}']
    documents, rejected, _ = read_tables(write_file(tmp_path / "a.json", b"[" + b",".join(elements) + b"]"))
    assert [(row["id"], row["text"]) for row in documents] == [(str(2**70), "a"), (None, "a\tb"), (None, "c")]
    assert "\\udc95" in rejected[0]["reason"] and "encoding" in rejected[1]["reason"]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text("ab}]", max_size=2), children, max_size=3)
    ),
    max_leaves=8,
)


@given(json_values, json_values, st.integers(1, 40))
def test_chunk_boundaries_do_not_change_the_records(tmp_path_factory, before, after, chunk_size):
    path = write_file(tmp_path_factory.mktemp("json") / "a.json", json.dumps({"x": before, "data": ROWS, "y": after}))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(json_stream, "_CHUNK_CHARACTERS", chunk_size)
        monkeypatch.setattr(json_stream, "_MAX_DECODED_CHARACTERS", chunk_size)
        assert read_ids_and_texts(path) == EXPECTED


@pytest.mark.slow
def test_a_wrapper_over_the_document_limit_is_streamed(tmp_path):
    record = json.dumps({"text": "a" * 10_000})
    path = write_file(tmp_path / "a.json", '{"set": {"items": [' + ",".join([record] * 6000) + "]}}")
    tracemalloc.start()
    document_count = sum(len(batch.documents) for batch in read_inputs([str(path)]))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert document_count == 6000 and peak_bytes < 30 << 20


def test_small_files_share_a_batch_and_keep_their_names(tmp_path):
    for number in range(50):
        write_file(
            tmp_path / f"{number}.json", json.dumps({"info": {"passage": f"{number}" if number != 7 else "\ud83d"}})
        )
    [batch] = read_inputs([str(tmp_path)], text=["info.passage"])
    assert batch.documents["id"].to_pylist() == [f"{tmp_path}/{number}.json:1" for number in range(50) if number != 7]
    assert batch.rejected["file"].to_pylist() == [f"{tmp_path}/7.json"]


@pytest.mark.parametrize("name", ["a.jsonl", "array.json"])
@pytest.mark.parametrize("keep", [(), "all"])
@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}], ids=["list", "object"])
def test_a_row_over_the_nesting_limit_is_rejected(tmp_path, name, keep, wrap):
    value = 1
    for _ in range(48):
        value = wrap(value)
    rows = [{"text": "a" * 40_000}, {"text": "b" * 40_000, "x": value}, {"text": "c", "y": wrap(value)}]
    documents, rejected, _ = read_tables(write_file(tmp_path / name, ENCODERS[name](rows)), keep=keep)
    assert len(documents) == 2
    assert [(row["row"], row["reason"]) for row in rejected] == [(3, "over the nesting limit of 48 levels")]
