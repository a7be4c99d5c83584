import io
import json
import tracemalloc
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.file_reader import FileValidator, read_file_spans
from ko_edu_dagster.sources.formats import json_lines as reader
from ko_edu_dagster.sources.formats import json_stream
from ko_edu_dagster.sources.formats.registry import require_format
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE, WHOLE_FILE, split_into_byte_spans
from tests.sources.file_formats import (
    EXPECTED,
    ROWS,
    encode_json_lines,
    make_rows,
    read_ids_and_texts,
    read_tables,
    write_file,
)

COLUMNS = Columns(("text",), ("id",), "all")


def make_memory_file(name, content):
    return InputFile(name, len(content), lambda: io.BytesIO(content), require_format(name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp949", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "text", [encode_json_lines(ROWS), json.dumps(ROWS, ensure_ascii=False, indent=1)], ids=["lines", "array"]
)
def test_encoding_and_line_ends_change_nothing(tmp_path, text, line_end, encoding):
    assert (
        read_ids_and_texts(write_file(tmp_path / "a.jsonl", text.rstrip().replace("\n", line_end).encode(encoding)))
        == EXPECTED
    )


@pytest.mark.parametrize("encoding", ["utf-8", "cp949", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_the_encoding_is_found_wherever_the_head_cuts_a_character(tmp_path, encoding, shift):
    rows = [{"text": "a" * shift + "가나다라마바사 " * 20_000}]
    assert read_ids_and_texts(write_file(tmp_path / "a.jsonl", encode_json_lines(rows).encode(encoding))) == [
        (None, rows[0]["text"])
    ]


def test_bad_lines_are_rejected_one_by_one(tmp_path):
    bad = [b'{"text": "\xff"}', b"null", b'{"text": "\\ud800"}', b'{"text": 5}', b"[" * 99_999, b"{}", b'{"text": "a']
    content = encode_json_lines(make_rows(10)).encode() + b"\n" + b"\n".join(bad)
    documents, rejected, _ = read_tables(write_file(tmp_path / "a.jsonl", content))
    assert len(documents) == 10
    assert [(row["row"], row["reason"].split(":")[0]) for row in rejected] == [
        (12, "not valid text in the file's encoding"),
        (13, "not a JSON object"),
        (14, "'text' holds the lone surrogate escape \\ud800, half of a character such as an emoji"),
        (15, "'text' is not a string"),
        (16, "over the nesting limit of 48 levels"),
        (17, "empty text"),
        (18, "not valid JSON"),
    ]


@pytest.mark.parametrize("depth", [900, 200_000])
def test_endless_nesting_in_another_field_does_no_harm(tmp_path, depth):
    content = encode_json_lines(ROWS) + '{"text": "가", "x": ' + "[" * depth + "]" * depth + "}\n"
    documents, rejected, _ = read_tables(write_file(tmp_path / "a.jsonl", content))
    assert len(documents) + len(rejected) == 4


def test_a_mostly_unreadable_file_is_an_error(tmp_path):
    with pytest.raises(KoEduError, match=r"mostly unreadable \(4 of 7 rows\), such as .*a.jsonl:4: not valid JSON"):
        read_tables(write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS) + "그냥 글\n" * 4))


def test_values_come_back_as_they_were_written(tmp_path):
    rows = [
        {"id": 2**70 + 1, "text": "2024-03-15", "score": float("nan")},
        {"id": 2**63 + 1, "text": ["첫 줄", "둘째 줄"], "date": "2024-03-15", "tags": {}},
        {"id": "007", "Text": "가", "score": 2},
    ]
    documents, _, kept = read_tables(write_file(tmp_path / "a.jsonl", encode_json_lines(rows)), keep="all")
    assert [(row["id"], row["text"]) for row in documents] == [
        (str(2**70 + 1), "2024-03-15"),
        (str(2**63 + 1), "첫 줄\n둘째 줄"),
        ("007", "가"),
    ]
    assert (kept[1]["date"], kept[1]["tags"], kept[2]["score"]) == ("2024-03-15", "{}", 2)


scalars = st.none() | st.booleans() | st.integers() | st.sampled_from([1.5, "2024-03-15", "가", " ", ""])
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.sampled_from("ab"), scalars)


@given(st.lists(st.fixed_dictionaries({"text": st.text()}, optional={"id": scalars, "x": values}), max_size=4))
def test_the_arrow_parser_agrees_with_the_line_parser(rows):
    def parse_rows():
        batches = read_file_spans(make_memory_file("a.jsonl", encode_json_lines(rows).encode()), [WHOLE_FILE], COLUMNS)
        return [table.to_pylist() for _, batch in batches for table in vars(batch).values()]

    with mock.patch.object(reader, "_parse_block_with_arrow", return_value=None):
        expected = parse_rows()
    assert parse_rows() == expected


@settings(max_examples=15)
@given(st.lists(st.integers(1, 120), max_size=12), st.integers(1, 150), st.integers(1, 60), st.booleans())
def test_any_cuts_give_each_line_once_with_a_true_position(lengths, step, block, last_line_end):
    lines = [json.dumps({"id": number, "text": "a" * length}) for number, length in enumerate([1] * 13 + lengths)]
    content = ("\n".join(lines) + "\n" * last_line_end).encode()
    file, spans = make_memory_file("a.jsonl", content), split_into_byte_spans(len(content), step)
    with (
        mock.patch.object(FileValidator, "validate"),
        mock.patch.multiple(reader, MAX_DOCUMENT_BYTES=100, _BLOCK_BYTES=block),
    ):
        for span_subsets in ([spans], [spans[::2], spans[1::2]]):
            seen = []
            for _, batch in (
                item for subset in span_subsets if subset for item in read_file_spans(file, subset, COLUMNS)
            ):
                for row in [*batch.documents.to_pylist(), *batch.rejected.to_pylist()]:
                    index = content[: int(row["file"].partition("@")[2] or 0)].count(b"\n") + row["row"] - 1
                    assert "reason" in row or row["id"] == str(index)
                    seen.append((index, row.get("reason")))
            sizes = map(len, content.splitlines(keepends=True))
            assert sorted(seen) == [(index, TOO_LARGE if size > 100 else None) for index, size in enumerate(sizes)]


def test_a_document_of_several_megabytes_is_read(tmp_path):
    text = "가" * 3_000_000
    assert read_ids_and_texts(write_file(tmp_path / "a.jsonl", json.dumps({"text": text}))) == [(None, text)]


def test_a_line_over_the_limit_is_skipped_without_being_loaded(tmp_path):
    path = write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS[:1]))
    with path.open("ab") as file:
        file.truncate(4 * MAX_DOCUMENT_BYTES)
        file.write(b"\n" + encode_json_lines(ROWS).encode())
    tracemalloc.start()
    documents, rejected, _ = read_tables(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row["row"] for row in documents] == [1, 3, 4, 5]
    assert [(row["row"], row["reason"]) for row in rejected] == [(2, TOO_LARGE)]
    assert peak < 2.5 * MAX_DOCUMENT_BYTES


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"version": 1, "tags": ["a"], "data": ROWS}),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        json.dumps(ROWS[:1]) + "\n" + json.dumps(ROWS[1:]),
    ],
)
@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_wrapped_and_indented_records_are_found(tmp_path, monkeypatch, text, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARACTERS", chunk)
    monkeypatch.setattr(json_stream, "_MAX_DECODED_CHARACTERS", chunk)
    assert read_ids_and_texts(write_file(tmp_path / "a.json", text)) == EXPECTED


def test_a_broken_array_names_its_line(tmp_path):
    with pytest.raises(KoEduError, match="not valid JSON, or is cut off, at line 3"):
        read_tables(write_file(tmp_path / "a.json", '[\n{"text": "가"},\n{"text" "나"}]'))
