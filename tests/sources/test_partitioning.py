import pyarrow as pa
import pytest

from ko_edu_dagster.sources.formats import arrow, json_lines, parquet
from tests.sources import file_formats
from tests.sources.file_formats import ENCODERS, make_rows, read_ids, read_tables, write_file

ROWS = [row if row["id"] % 7 else row | {"text": ""} for row in make_rows(400, 3)]
SPLITTABLE_ENCODERS = {
    "groups.parquet": lambda rows: file_formats.encode_parquet(rows, row_group_size=30),
    "small.arrow": lambda rows: file_formats.encode_arrow(rows, 3),
    "large.arrow": lambda rows: file_formats.encode_arrow(rows, 150),
    "small.feather": lambda rows: file_formats.encode_arrow(rows, 9, pa.ipc.new_file),
}


@pytest.fixture(autouse=True)
def small_spans(monkeypatch):
    monkeypatch.setattr(parquet, "_STEP_BYTES", 500)
    monkeypatch.setattr(arrow, "_SPAN_BYTES", 2048)
    monkeypatch.setattr(json_lines, "_SPAN_BYTES", 2000)
    monkeypatch.setattr(json_lines, "BATCH_BYTES", 0)


@pytest.mark.parametrize("name", [*SPLITTABLE_ENCODERS, "a.parquet", "a.jsonl", "a.jsonl.gz", "array.json", "a.csv"])
@pytest.mark.parametrize("take", [None, 100])
@pytest.mark.parametrize("files", [1, 3])
@pytest.mark.slow
def test_the_parts_are_even_and_make_up_the_whole(tmp_path, name, take, files):
    for number in range(files):
        write_file(
            tmp_path / f"{number}-{name}",
            (ENCODERS | SPLITTABLE_ENCODERS)[name](ROWS[400 * number // files : 400 * (number + 1) // files]),
        )
    documents, rejected, kept = read_tables(tmp_path, take=take, keep="all")
    parts = [read_tables(tmp_path, take=take, keep="all", part=part, parts=4) for part in range(4)]
    assert len(documents) == (take or 342)
    assert [row["id"] for part in parts for row in part[0]] == [row["id"] for row in documents]
    assert [row for part in parts for row in part[2]] == kept
    assert sum(len(part[1]) for part in parts) == len(rejected)
    if name != "large.arrow":
        assert min(len(part[0]) for part in parts) > len(documents) / 8


@pytest.mark.parametrize("take", [None, 2])
def test_there_may_be_more_parts_than_documents(tmp_path, take):
    write_file(tmp_path / "a.jsonl", "")
    write_file(tmp_path / "b.jsonl", file_formats.encode_json_lines(make_rows(2)))
    write_file(tmp_path / "c.parquet", file_formats.encode_parquet(pa.Table.from_pylist(make_rows(1))[:0]))
    assert [number for part in range(9) for number in read_ids(tmp_path, take=take, part=part, parts=9)] == [0, 1]


def test_bytes_that_look_like_an_arrow_message_are_not_taken_for_one(tmp_path):
    rows = [row | {"blob": b"\xff\xff\xff\xff\x10\x00\x00\x00" * 40} for row in make_rows(60)]
    path = write_file(tmp_path / "a.arrow", file_formats.encode_arrow(rows, 10))
    assert [number for part in range(7) for number in read_ids(path, part=part, parts=7)] == list(range(60))


def test_an_arrow_stream_whose_dictionary_changes_is_divided_correctly(tmp_path):
    pieces = [pa.Table.from_pylist(make_rows(50, 3, start)) for start in range(0, 300, 50)]
    table = pa.concat_tables(piece.set_column(1, "text", piece["text"].dictionary_encode()) for piece in pieces)
    path = write_file(tmp_path / "a.arrow", file_formats.encode_arrow(table, 10))
    texts = [row["text"] for part in range(3) for row in read_tables(path, part=part, parts=3)[0]]
    assert texts == table["text"].to_pylist()
