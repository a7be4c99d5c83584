import json
import logging
import struct
import subprocess
import sys
from random import Random

import polars as pl
import pyarrow as pa
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, REJECTED_SCHEMA
from ko_edu_dagster.sources.reading import check_source_readable, read_inputs, read_source, refuse_overwrite
from ko_edu_dagster.sources.source import Source
from ko_edu_dagster.writers.tables import open_table_writer
from tests.fakes.commoncrawl import make_wet_file, make_wet_record
from tests.fakes.generated_text import generate_document
from tests.fakes.hub import serve_fake_hub
from tests.sources.file_formats import (
    ENCODERS,
    EXPECTED,
    ROWS,
    encode_json_lines,
    encode_parquet,
    make_rows,
    read_ids_and_texts,
    read_tables,
    write_file,
)

for_each_format = pytest.mark.parametrize("name", ENCODERS)


@for_each_format
def test_every_format_gives_the_same_documents(tmp_path, name):
    path = write_file(tmp_path / name, ENCODERS[name](ROWS))
    check_source_readable(Source(str(path)))
    assert read_ids_and_texts(path) == EXPECTED
    [batch] = read_source(Source(str(path)))
    assert (batch.documents.schema, batch.rejected.schema, batch.columns) == (DOCUMENTS_SCHEMA, REJECTED_SCHEMA, None)


@for_each_format
def test_column_names_match_whatever_their_case_and_spacing(tmp_path, name):
    rows = [{"ID": row["id"], " Text ": row["text"], "Quality Score": "3", "other": "x"} for row in ROWS]
    path = write_file(tmp_path / name, ENCODERS[name](rows))
    assert read_ids_and_texts(path) == EXPECTED
    assert read_tables(path, keep=["quality_score", "absent"])[2] == [{"quality_score": "3"}] * 3
    assert list(read_tables(path, keep="all")[2][0]) == ["id", "text", "Quality Score", "other"]


@for_each_format
def test_a_missing_text_column_lists_those_that_exist(tmp_path, name):
    path = write_file(tmp_path / name, ENCODERS[name]([{"제목": "가", "본문": "나다"}]))
    for attempt in (
        lambda: check_source_readable(Source(str(path))),
        lambda: read_tables(path),
        lambda: read_tables(path, take=1),
    ):
        with pytest.raises(
            KoEduError, match=r"no column 'text'\. Its columns are: .*--text.*longest first: \S*본문, \S*제목\."
        ):
            attempt()
    assert read_ids_and_texts(path, text=("본문",)) == [(None, "나다")]


@for_each_format
def test_text_columns_are_joined_by_a_blank_line_and_empty_rows_rejected(tmp_path, name):
    cells = [("제목", "내용"), ("", "내용만"), (" \u3000", None), ("제목만", " ")]
    rows = [{"id": number, "title": title, "content": content} for number, (title, content) in enumerate(cells)]
    documents, rejected, kept = read_tables(
        write_file(tmp_path / name, ENCODERS[name](rows)), text=("title", "content"), keep=["id"]
    )
    assert [row["text"] for row in documents] == ["제목\n\n내용", "내용만", "제목만"]
    assert [str(row["id"]) for row in kept] == ["0", "1", "3"]
    assert rejected == [{"file": str(tmp_path / name), "row": documents[1]["row"] + 1, "reason": "empty text"}]


@pytest.mark.parametrize("name", [name for name in ENCODERS if not name.endswith((".jsonl", "sv", "lines.json"))])
def test_a_truncated_file_is_an_error(tmp_path, name):
    content = ENCODERS[name](make_rows(300, 5))
    with pytest.raises(KoEduError, match="cut off"):
        read_tables(write_file(tmp_path / name, content[: len(content) * 2 // 3]))


@pytest.mark.parametrize("name", [*ENCODERS, "a.warc.wet.gz"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("\n<!DOCTYPE html>\n<html><title>404</title></html>", "is a web page"),
    ],
)
def test_what_a_failed_download_leaves_is_named(tmp_path, name, content, cause):
    with pytest.raises(KoEduError, match=cause):
        read_tables(write_file(tmp_path / name, content))


def test_corrupt_offsets_in_an_arrow_file_are_an_error_and_not_a_crash(tmp_path):
    content = ENCODERS["stream.arrow"]([{"text": "abcde"}] * 3)
    offsets = struct.pack("<4i", 0, 5, 10, 15)
    with pytest.raises(KoEduError, match="is corrupt"):
        read_tables(write_file(tmp_path / "a.arrow", content.replace(offsets, struct.pack("<4i", 0, 1 << 30, 10, 15))))


def test_a_corrupt_length_in_an_arrow_stream_is_an_error_and_allocates_nothing(tmp_path):
    content = ENCODERS["stream.arrow"]([{"text": "abcde" * 200}] * 3)
    body = list(pa.ipc.MessageReader.open_stream(content))[1].body.size
    with pytest.raises(KoEduError, match="is corrupt"):
        read_tables(
            write_file(tmp_path / "a.arrow", content.replace(struct.pack("<q", body), struct.pack("<q", 1 << 50)))
        )


@pytest.mark.parametrize(
    "name", [name for name in ENCODERS if name.endswith(("arrow", "parquet", "xlsx", "gz", "zst"))]
)
def test_a_binary_file_with_corrupt_bytes_is_read_or_refused_with_a_message(tmp_path, name):
    content = ENCODERS[name]([{"id": str(n), "text": "가나다 라마바 " * (n % 7 + 1)} for n in range(20)])
    messages = []
    for random in map(Random, range(40)):
        corrupt = bytearray(content)
        for _ in range(3):
            corrupt[random.randrange(len(corrupt))] = random.randrange(256)
        try:
            read_tables(write_file(tmp_path / name, bytes(corrupt)))
        except KoEduError as error:
            messages.append(str(error))
    assert messages
    assert all(name in message for message in messages)


def test_columns_may_differ_between_files_and_repeated_ids_lose_nothing(tmp_path):
    write_file(tmp_path / "1.parquet", encode_parquet([{"id": 7.0, "text": "가", "url": "https://example.com/"}]))
    write_file(tmp_path / "2.csv", "extra,Text,id\nx,나,7\n")
    write_file(tmp_path / "3.jsonl", encode_json_lines([{"text": "다"}]))
    documents, _, kept = read_tables(tmp_path, keep="all")
    assert [(row["id"], row["text"], row["url"]) for row in documents] == [
        ("7", "가", "https://example.com/"),
        ("7", "나", None),
        (None, "다", None),
    ]
    assert kept[1:] == [{"extra": "x", "text": "나", "id": "7"}, {"text": "다"}]


def test_several_id_columns_make_one_id(tmp_path):
    path = write_file(tmp_path / "a.jsonl", encode_json_lines([{"law": 12, "조문번호": "3의2", "text": "가"}]))
    assert read_ids_and_texts(path, id=("law", "조문번호")) == [("12:3의2", "가")]


def test_each_text_file_of_a_directory_is_a_document(tmp_path):
    text = ROWS[1]["text"]
    for number, encoding in enumerate(["utf-8", "utf-8-sig", "cp949", "utf-16"]):
        write_file(tmp_path / f"{number}.txt", (text + "\n").replace("\n", "\r\n").encode(encoding))
    write_file(tmp_path / "deeper" / "a.md", text)
    write_file(tmp_path / "empty.md", "")
    write_file(tmp_path / "noise.txt", b"\xff\x00\xfe\x81\x00")
    documents, rejected, _ = read_tables(tmp_path)
    assert [row["text"] for row in documents] == [text] * 5
    assert (documents[4]["file"], documents[4]["row"]) == (str(tmp_path / "deeper" / "a.md"), 1)
    assert rejected[0]["file"] == str(tmp_path / "empty.md")
    assert [row["reason"] for row in rejected] == ["empty text", "not valid text in the file's encoding"]


def test_a_wet_file_gives_its_korean_pages(tmp_path):
    content = make_wet_file(
        [make_wet_record("An English page, with enough words.", languages="eng"), make_wet_record(generate_document(1))]
    )
    [page], rejected, _ = read_tables(write_file(tmp_path / "a.warc.wet.gz", content))
    assert (page["text"], page["url"], page["row"], rejected) == (generate_document(1), "https://example.com/", 2, [])


def test_a_save_to_disk_directory_gives_only_what_was_saved_last(tmp_path):
    import datasets

    datasets.Dataset.from_list(make_rows(9)).save_to_disk(tmp_path, num_shards=1)
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path, num_shards=2)
    assert read_ids_and_texts(tmp_path) == EXPECTED


@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow"])
@pytest.mark.parametrize("kind", [pa.binary(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_text_may_be_stored_in_any_string_type(tmp_path, name, kind):
    table = pa.table({"text": pa.array(["가", None, "나"]).cast(kind), "tag": pa.array("abc", pa.string_view())})
    documents, rejected, kept = read_tables(write_file(tmp_path / name, ENCODERS[name](table)), keep="all")
    assert ([row["text"] for row in documents], [row["row"] for row in rejected]) == (["가", "나"], [2])
    assert [row["tag"] for row in kept] == ["a", "c"]


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_files_that_polars_writes_are_read(tmp_path, writer):
    rows = [row | {"tags": ["가"], "meta": {"a": "나"}, "kind": "다"} for row in [{"id": 1, "text": ""}, *ROWS]]
    path = tmp_path / ("a.parquet" if "parquet" in writer else "a.arrow")
    getattr(pl.DataFrame(rows).cast({"kind": pl.Categorical}), writer)(path)
    assert read_tables(path, keep="all")[2] == rows[1:]


def test_a_bad_byte_rejects_its_row_only_when_it_is_in_the_text(tmp_path):
    text, note = (pa.array(values).view(pa.string()) for values in ([b"a", b"\xff", b"c"], [b"x\xff", b"y", b"z"]))
    documents, rejected, kept = read_tables(
        write_file(tmp_path / "a.parquet", encode_parquet(pa.table({"text": text, "note": note}))), keep="all"
    )
    assert [row["row"] for row in documents] == [1, 3]
    assert [(row["row"], row["reason"]) for row in rejected] == [(2, "not valid text in the file's encoding")]
    assert [row["note"] for row in kept] == ["x\ufffd", "z"]


@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow", "a.jsonl", "array.json"])
def test_a_dotted_name_reaches_a_nested_field(tmp_path, name):
    rows = [
        {"meta": {"Body": "가", "key": 1}, "z": 0},
        {"meta": None, "z": 0},
        {"meta": {"Body": "나", "key": 2}, "z": 0},
    ]
    documents, rejected, _ = read_tables(
        write_file(tmp_path / name, ENCODERS[name](rows)), text=("meta.body",), id=("meta.key",)
    )
    assert ([(row["id"], row["text"]) for row in documents], len(rejected)) == ([("1", "가"), ("2", "나")], 1)


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "array.json"])
def test_reading_a_nested_field_adds_no_column(tmp_path, name):
    rows = [{"meta": {"body": "가"}, "z": 0}]
    assert read_tables(write_file(tmp_path / name, ENCODERS[name](rows)), text=("meta.body",), keep="all")[2] == rows


@pytest.mark.parametrize(
    "content", ['{"id": [1, 2], "text": ["가", "나"]}', '{"id": {"0": 1, "1": 2}, "text": {"0": "가", "1": "나"}}']
)
def test_json_that_is_saved_by_column_is_refused(tmp_path, content):
    with pytest.raises(KoEduError, match="column by column"):
        read_tables(write_file(tmp_path / "a.json", content))


def test_one_json_document_may_be_a_list_of_lines(tmp_path):
    assert read_ids_and_texts(write_file(tmp_path / "a.json", '{"id": 1, "text": ["가", "나"]}')) == [("1", "가\n나")]


def test_a_column_of_numbers_is_not_text(tmp_path):
    with pytest.raises(KoEduError, match="holds int64, not text"):
        read_tables(write_file(tmp_path / "a.parquet", encode_parquet(ROWS)), text=("id",))


def test_check_finds_one_misspelt_column_among_several(tmp_path):
    path = str(write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS)))
    with pytest.raises(KoEduError, match=r"no column 'titel'. Its columns are: 'id', 'text'"):
        read_inputs([path], text=["titel", "text"])
    with pytest.raises(KoEduError, match="no column 'key'"):
        check_source_readable(Source(path, id=("key",)))


def test_check_looks_further_for_a_field_that_the_first_rows_lack(tmp_path):
    rows = [{"title": "가" * 1000}] * 1000 + [{"title": "나", "abstract": "다"}]
    path = write_file(tmp_path / "a.jsonl", encode_json_lines(rows))
    check_source_readable(Source(str(path), text=("title", "abstract")))
    assert read_ids_and_texts(path, text=("title", "abstract"))[-1] == (None, "나\n\n다")


def test_inputs_without_ids_go_by_file_and_row_and_rejections_are_logged(tmp_path, caplog):
    path = write_file(tmp_path / "a.jsonl", '{"text": "가"}\n\n{"id": 5, "text": "나"}\n' + '{"text": null}\n' * 7)
    with caplog.at_level(logging.WARNING, "ko_edu"):
        [batch] = read_inputs([str(path)])
    assert batch.documents["id"].to_pylist() == [f"{path}:1", "5"]
    assert caplog.messages[0] == f"Rejected {path}:4: empty text"
    assert caplog.messages[5:] == ["Rejected 7 of 9 rows."]


def test_blank_rows_can_be_kept(tmp_path):
    path = write_file(tmp_path / "a.parquet", encode_parquet([{"text": None}, {"text": "가"}, {"text": " "}]))
    [batch] = read_inputs([str(path)], keep_blank=True)
    assert batch.documents["text"].to_pylist() == ["", "가", ""]


def test_a_missing_input_is_found_before_any_is_read(tmp_path):
    with pytest.raises(KoEduError, match=r"absent.csv does not exist"):
        read_inputs([str(write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS))), str(tmp_path / "absent.csv")])


def test_files_of_unknown_format_in_a_directory_are_mentioned(tmp_path, caplog):
    write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS))
    write_file(tmp_path / "old.xls", "")
    assert read_ids_and_texts(tmp_path) == EXPECTED
    assert "left out 1 of unknown format" in caplog.text


@pytest.mark.parametrize(
    ("source", "output", "refused"),
    [
        ("in/a.jsonl", "in/a.jsonl", True),
        ("in/a.jsonl", "link.jsonl", True),
        ("in/a.jsonl", "in", True),
        ("in", "in/new.parquet", True),
        ("in", "in/shards", True),
        ("in/*.jsonl", "in/new.jsonl", True),
        ("**/a.*", "x/y/a.parquet", True),
        ("i*", "in/deep/new.parquet", True),
        ("in/a.jsonl", "in/new.jsonl", False),
        ("in/*.jsonl", "in/new.parquet", False),
        ("in/*.jsonl", "in/deep/new.jsonl", False),
        ("in", "in/model.safetensors", False),
        ("in", "in/.out/new.parquet", False),
        ("in", "input/new.parquet", False),
    ],
)
def test_an_output_is_refused_when_it_is_or_would_become_an_input(tmp_path, monkeypatch, source, output, refused):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.jsonl").symlink_to(write_file(tmp_path / "in" / "a.jsonl", encode_json_lines(ROWS)))
    try:
        refuse_overwrite([source], tmp_path / output)
    except KoEduError as error:
        assert refused and "somewhere else" in str(error)
    else:
        assert not refused


def test_parquet_and_json_lines_are_read_without_pandas(tmp_path):
    for name in ("a.parquet", "a.jsonl"):
        write_file(tmp_path / name, ENCODERS[name]([*ROWS, {"id": None, "text": "가"}, {"id": 1, "text": ""}]))
    script = (
        "import sys; from ko_edu_dagster.sources.reading import read_inputs;"
        "print(sum(len(batch.documents) for batch in read_inputs(sys.argv[1:], keep='all')),"
        "{'pandas', 'dagster'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout == "8 set()\n"


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "array.json"])
@pytest.mark.parametrize("row_count", [1, 2000])
def test_the_url_is_found_under_metadata_or_at_a_named_path(tmp_path, name, row_count):
    rows = [{"text": "가", "metadata": {"url": "https://example.com/a", "day": "2024-03-15"}, "link": "b"}] * row_count
    path = write_file(tmp_path / name, ENCODERS[name](rows))
    assert {row["url"] for row in read_tables(path)[0]} == {"https://example.com/a"}
    assert {row["url"] for row in read_tables(path, url="link")[0]} == {"b"}
    assert read_tables(path, keep="all")[2] == rows
    with pytest.raises(KoEduError, match=r"no column 'lnk'.*`url`"):
        check_source_readable(Source(str(path), url="lnk"))


@pytest.mark.parametrize("layout", ["dictionary", "delta", "late", "arrow_dictionary", "arrow_view", "nested"])
def test_batches_are_sized_by_decoded_bytes(tmp_path, layout):
    indices = pa.array([0] * 3000 * (layout == "late") + [1] * 1000, pa.int32())
    texts = pa.DictionaryArray.from_arrays(indices, ["a", "b" * 50_000])
    table, text_path = pa.table({"text": texts}), "text"
    if layout == "arrow_view":
        table = pl.DataFrame({"text": ["b" * 50_000]})[[0] * 1000].to_arrow(compat_level=pl.CompatLevel.newest())
    elif layout == "nested":
        table, text_path = pa.table({"meta": pa.StructArray.from_arrays([texts], ["body"])}), "meta.body"
    elif not layout.startswith("arrow"):
        table = table.cast(pa.schema([("text", pa.string())]))
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"} if layout == "delta" else {}
    if layout.startswith("arrow"):
        path = write_file(tmp_path / "a.arrow", ENCODERS["stream.arrow"](table))
    else:
        path = write_file(tmp_path / "a.parquet", encode_parquet(table, **options))
    sizes = [(len(batch.documents), batch.documents.nbytes) for batch in read_inputs([path], text=[text_path])]
    assert sum(count for count, _ in sizes) == len(table)
    assert max(size for _, size in sizes) < 10 << 20


@pytest.mark.parametrize("name", ["a.jsonl", "wrapper.json"])
def test_json_values_reach_a_json_lines_output_unchanged(tmp_path, name):
    values = [{}, {"year": 2030}, {"year": "2031"}, {"spans": [[0, 4, 0.5]]}, {"big": 2**70}, None, 1, 1.0, "1", []]
    rows = [{"id": 7, "text": "가", "metadata": value} for value in values] + [{"text": ["나", "다"], "x": True}]
    with open_table_writer(tmp_path / "out.jsonl") as write:
        for batch in read_inputs([write_file(tmp_path / name, ENCODERS[name](rows))], keep="all_json"):
            write(batch.columns)
    assert encode_json_lines(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == encode_json_lines(
        rows
    )


@pytest.mark.parametrize(
    "names", [["train.jsonl", "test.jsonl"], ["ko_train-0.jsonl", "ko_test-0.jsonl"], ["train/a.jsonl", "test/a.jsonl"]]
)
def test_the_test_split_of_a_directory_can_be_excluded(tmp_path, names):
    contents = {f"data/{name}": encode_json_lines([{"text": name}]).encode() for name in names}
    for name, content in contents.items():
        write_file(tmp_path / name, content)
    with serve_fake_hub() as hub:
        hub.add("o/n", contents)
        for path in (tmp_path, "hf://datasets/o/n/data"):
            assert len(read_ids_and_texts(path)) == 2
            assert read_ids_and_texts(path, exclude_test_split=True) == [(None, names[0])]
