"""Encoders for each input format, and helpers that read a path."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.sources.reading import read_source
from ko_edu_dagster.sources.source import Source

ROWS = [
    {"id": 1001, "text": "광합성은 빛 에너지를 화학 에너지로 바꾼다."},
    {"id": 1002, "text": '첫 줄, 쉼표; 그리고 "따옴표"\n\n둘째 줄이다.'},
    {"id": 20240315000123, "text": "똠방각하와 뷁은 완성형 밖의 글자다."},
]
EXPECTED = [(str(row["id"]), row["text"]) for row in ROWS]


def make_rows(count, repeat=1, start=0):
    return [{"id": number, "text": f"{number}번째 문서다. " * repeat} for number in range(start, start + count)]


def encode_json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def encode_csv(rows, separator=","):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def encode_parquet(rows, **options):
    sink = io.BytesIO()
    pq.write_table(rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), sink, **options)
    return sink.getvalue()


def encode_arrow(rows, batch_rows=1000, writer=pa.ipc.new_stream):
    table, sink = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows), io.BytesIO()
    with writer(sink, table.schema) as stream:
        stream.write_table(table, batch_rows)
    return sink.getvalue()


def encode_xlsx(**sheets):
    book, sink = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(sink)
    return sink.getvalue()


def make_cell_rows(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def compress_zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def encode_zip(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def encode_tar(members, compression="", **options):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode=f"w:{compression}", **options) as archive:
        for name, content in members.items():
            entry, content = tarfile.TarInfo(name), content.encode() if isinstance(content, str) else content
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return sink.getvalue()


ENCODERS = {
    "a.parquet": encode_parquet,
    "stream.arrow": encode_arrow,
    "a.feather": lambda rows: encode_arrow(rows, writer=pa.ipc.new_file),
    "a.jsonl": lambda rows: encode_json_lines(rows).encode(),
    "a.jsonl.gz": lambda rows: gzip.compress(encode_json_lines(rows).encode(), 1),
    "a.jsonl.zst": lambda rows: compress_zstd(encode_json_lines(rows).encode()),
    "a.jsonl.xz": lambda rows: lzma.compress(encode_json_lines(rows).encode(), preset=0),
    "a.jsonl.bz2": lambda rows: bz2.compress(encode_json_lines(rows).encode(), 1),
    "wrapper.json": lambda rows: json.dumps({"set": {"items": rows}}, ensure_ascii=False).encode(),
    "lines.json": lambda rows: encode_json_lines(rows).encode(),
    "array.json": lambda rows: json.dumps(rows, ensure_ascii=False).encode(),
    "array.json.gz": lambda rows: gzip.compress(json.dumps(rows, indent=1).encode(), 1),
    "array.json.zst": lambda rows: compress_zstd(json.dumps(rows).encode()),
    "a.csv": lambda rows: encode_csv(rows).encode(),
    "a.csv.gz": lambda rows: gzip.compress(encode_csv(rows).encode(), 1),
    "a.tsv": lambda rows: encode_csv(rows, "\t").encode(),
    "a.xlsx": lambda rows: encode_xlsx(first=make_cell_rows(rows)),
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_tables(path, *, keep=(), **settings):
    """The documents, the rejected rows and the kept columns, each as a list of dicts."""
    batches = list(read_source(Source(str(path), **settings), keep=keep))
    return tuple(
        [row for batch in batches if (table := getattr(batch, part)) is not None for row in table.to_pylist()]
        for part in ("documents", "rejected", "columns")
    )


def read_ids_and_texts(path, **settings):
    """Ids and texts, from a file in which nothing is rejected."""
    documents, rejected, _ = read_tables(path, **settings)
    assert rejected == []
    return [(document["id"], document["text"]) for document in documents]


def read_texts(path, **settings):
    return [text for _, text in read_ids_and_texts(path, **settings)]


def read_ids(path, **settings):
    batches = read_source(Source(str(path), **settings))
    return [int(value) for batch in batches for value in batch.documents["id"].to_pylist()]
