import bz2
import gzip
import lzma
import tarfile
import unicodedata
from random import Random

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources import expansion_limit
from ko_edu_dagster.sources.formats import archive
from ko_edu_dagster.sources.reading import check_source_readable, read_source
from ko_edu_dagster.sources.source import Source
from tests.fakes.hub import serve_fake_hub
from tests.sources.file_formats import (
    ENCODERS,
    EXPECTED,
    ROWS,
    encode_json_lines,
    encode_tar,
    encode_zip,
    make_rows,
    read_ids,
    read_ids_and_texts,
    read_tables,
    read_texts,
    write_file,
)

ARCHIVES = {
    "a.zip": encode_zip,
    "a.tar": encode_tar,
    "a.tgz": lambda members: encode_tar(members, "gz"),
    "a.tar.xz": lambda members: encode_tar(members, "xz", preset=0),
    "a.tar.bz2": lambda members: encode_tar(members, "bz2"),
}
for_each_archive = pytest.mark.parametrize("name", ARCHIVES)


@for_each_archive
def test_every_format_is_read_from_an_archive(tmp_path, name, caplog):
    members = {f"./자료/{member}": encode(ROWS) for member, encode in ENCODERS.items()}
    ignored = {"README.md": "x", "__MACOSX/a.jsonl": "x", "자료/.a.csv": "x", "photo.png": "x"}
    path = write_file(tmp_path / name, ARCHIVES[name](ignored | members))
    check_source_readable(Source(str(path)))
    assert read_ids_and_texts(path) == EXPECTED * len(members)
    assert read_tables(path)[0][0]["file"] == f"{path}/자료/a.parquet"
    assert "left out 1 of unknown format" in caplog.text
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("member", ["a.jsonl", "a.csv", "wrapper.json", "a.parquet"])
def test_a_member_larger_than_the_buffer_is_streamed(tmp_path, monkeypatch, name, member):
    monkeypatch.setattr(archive, "_BUFFERED_BYTES", 100_000)
    monkeypatch.setattr(archive, "_BUFFERED_SEEKABLE_BYTES", 0)
    path = write_file(tmp_path / name, ARCHIVES[name]({member: ENCODERS[member](make_rows(2000, 10))}))
    assert read_ids(path) == list(range(2000))
    assert [number for part in range(2) for number in read_ids(path, take=10, part=part, parts=2)] == read_ids(
        path, take=10
    )


@pytest.mark.parametrize("encoding", ["cp949", "utf-8", "nfd"])
def test_korean_member_names_are_decoded(tmp_path, encoding):
    member = "라벨링데이터/똠방각하.jsonl"
    raw_name = unicodedata.normalize("NFD", member).encode() if encoding == "nfd" else member.encode(encoding)
    # An ASCII name leaves the UTF-8 flag unset, as Windows and macOS do.
    content = encode_zip({"x" * len(raw_name): encode_json_lines(ROWS)}).replace(b"x" * len(raw_name), raw_name)
    write_file(tmp_path / "a.zip", content)
    members = {raw_name.decode("latin-1"): encode_json_lines(ROWS)}
    write_file(tmp_path / "b.tar", encode_tar(members, format=tarfile.GNU_FORMAT, encoding="latin-1"))
    assert {row["file"] for row in read_tables(tmp_path)[0]} == {f"{tmp_path}/{x}/{member}" for x in ("a.zip", "b.tar")}


def test_format_applies_to_members_and_archives_nest_up_to_a_limit(tmp_path):
    content = encode_tar({"inner.zip": encode_zip({"a.txt": "가\n나\n", "b.dat": "다\n"})})
    assert read_texts(write_file(tmp_path / "a.tar", content), format="lines") == ["가", "나", "다"]
    for _ in range(2):
        content = encode_tar({"a.tar": content})
    with pytest.raises(KoEduError, match="limit of 3 nested archives"):
        read_tables(write_file(tmp_path / "a.tar", content))


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.zip", lambda content: encode_zip({"a.jsonl": content})),
        ("a.tar.xz", lambda content: encode_tar({"a.png": content}, "xz", preset=0)),
        ("a.tar", lambda content: encode_tar({f"{n}.jsonl.gz": gzip.compress(content[:900_000]) for n in range(30)})),
        ("a.jsonl.xz", lambda content: lzma.compress(content, preset=0)),
        ("a.jsonl.bz2", bz2.compress),
    ],
    ids=["zip", "tar", "members", "xz", "bz2"],
)
def test_expansion_past_the_limit_is_refused(tmp_path, monkeypatch, name, encode):
    monkeypatch.setattr(expansion_limit, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(KoEduError, match="over the limit of 200 times its size"):
        read_tables(write_file(tmp_path / name, encode(b" " * (2 << 20))))


def test_a_compressed_file_past_the_limit_is_refused_before_its_rows_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(expansion_limit, "ALWAYS_ALLOWED_BYTES", 10 << 20)
    path = write_file(tmp_path / "a.jsonl.xz", lzma.compress(b'{"text": "a"}\n' * (1 << 20), preset=0))
    with pytest.raises(KoEduError, match="over the limit"):
        next(read_source(Source(str(path))))


@for_each_archive
def test_a_truncated_or_corrupt_archive_never_loses_members_silently(tmp_path, name):
    content = ARCHIVES[name]({f"{n}.jsonl": encode_json_lines(make_rows(20, 1, 20 * n)) for n in range(4)})
    for length in range(0, len(content.rstrip(b"\0")) - 20, 512 if name == "a.tar" else 97):
        with pytest.raises(KoEduError, match=name):
            read_tables(write_file(tmp_path / name, content[:length]))
    for random in map(Random, range(30)):
        corrupt = bytearray(content)
        corrupt[random.randrange(len(corrupt))] ^= 0x55
        try:
            assert read_tables(write_file(tmp_path / name, bytes(corrupt)))[0]
        except KoEduError as error:
            assert "archive" in str(error) or name in str(error)


def test_an_archive_without_data_says_why(tmp_path):
    with pytest.raises(KoEduError, match=r"has no data files.*page\.html is a web page"):
        read_tables(write_file(tmp_path / "a.zip", encode_zip({"page.html": "<p>"})))


def test_an_archive_beside_its_unpacked_copy_is_not_read_twice(tmp_path):
    write_file(tmp_path / "part.zip", encode_zip({"a.jsonl": encode_json_lines(ROWS)}))
    write_file(tmp_path / "part" / "a.jsonl", encode_json_lines(ROWS))
    assert read_ids_and_texts(tmp_path) == EXPECTED


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
@pytest.mark.parametrize("take", [None, 300])
def test_an_archive_on_the_hub_is_read_with_few_requests(name, take):
    members = {f"{n}.json": ENCODERS["array.json"](make_rows(1, 1, n)) for n in range(300)}
    with serve_fake_hub() as hub:
        hub.add("o/n", {name: ARCHIVES[name](members)})
        assert read_ids(f"hf://datasets/o/n/{name}", take=take) == list(range(300))
        assert sum("/cdn/" in request.path for request in hub.requests) < 10
