"""The ten sources of the `ko-edu-500k` preset, read from a loopback Hub."""

import tomllib
from importlib.resources import files

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.hub.files import resolve_revision
from ko_edu_dagster.sources.reading import check_source_readable, read_inputs, read_source
from ko_edu_dagster.sources.source import Source
from tests.fakes.generated_text import generate_document
from tests.fakes.hub import serve_fake_hub
from tests.fakes.hub_sources import add_preset_sources, encode_arrow, encode_json_lines, encode_parquet

PRESET = {
    table["name"]: table
    for table in tomllib.loads((files("ko_edu_dagster") / "project/presets/ko-edu-500k.toml").read_text("utf-8"))[
        "source"
    ]
}


@pytest.fixture(scope="module")
def hub():
    with serve_fake_hub() as server:
        add_preset_sources(server, row_count=108)
        yield server


def make_preset_source(name, **settings):
    table = PRESET[name]
    columns = {key: tuple(table.get(key, ())) for key in ("text", "id")}
    revision = resolve_revision(table["path"], None)
    return Source(table["path"], files=table.get("files"), revision=revision, **columns | settings)


def collect_rows(batches):
    return [row for batch in batches for row in batch.documents.to_pylist()]


def test_the_quotas_match_the_original_set():
    quotas = {name: table["annotate"] for name, table in PRESET.items()}
    web = sum(quotas[name] for name in ("fineweb2", "webtext", "cc-korean", "naver", "blogs"))
    assert (len(quotas), sum(quotas.values())) == (10, 504_096)
    assert quotas["fineweb2"] / 504_096 == pytest.approx(0.75, abs=0.005)
    assert 0.88 < web / 504_096 < 0.9
    assert all(table["take"] > 1.15 * table["annotate"] for table in PRESET.values())


@pytest.mark.parametrize("name", PRESET)
def test_every_source_opens_and_gives_its_sample(hub, name):
    source = make_preset_source(name, take=30)
    check_source_readable(source)
    sample = collect_rows(read_source(source))
    assert len({row["text"] for row in sample}) == len({row["id"] or row["text"] for row in sample}) == 30
    assert len({row["file"] for row in sample}) > 1 or name == "kci"
    assert not [row for row in sample if "test-" in row["file"] or "of-00001" in row["file"]]


def test_rows_without_korean_text_are_rejected_and_the_rest_read(hub):
    batches = list(read_source(make_preset_source("kci")))
    assert len(collect_rows(batches)) == 103
    assert [row for batch in batches for row in batch.rejected["row"].to_pylist()] == [10, 30, 50, 70, 90]


def test_a_wrong_column_is_answered_with_those_that_exist(hub):
    with pytest.raises(KoEduError, match=r"body.*petition_idx"):
        check_source_readable(make_preset_source("petitions", text=("body",)))


def test_a_command_takes_a_glob_in_a_repository(hub):
    read_rows = collect_rows(read_inputs([f"{PRESET['webtext']['path']}@main/data/train-0000[01]-*"]))
    assert len({row["id"] for row in read_rows}) == 12


@pytest.mark.parametrize("take", [None, 150])
@pytest.mark.parametrize(
    ("extension", "encode"), [("jsonl", encode_json_lines), ("parquet", encode_parquet), ("arrow", encode_arrow)]
)
@pytest.mark.slow
def test_an_interrupted_read_fetches_only_what_it_lacked(hub, tmp_path, extension, encode, take):
    shards = {f"{k}.{extension}": encode([{"text": generate_document((k, n))} for n in range(10)]) for k in range(20)}
    hub.add("o/n", shards)
    source = Source("hf://datasets/o/n", take=take, revision=resolve_revision("hf://datasets/o/n", None))
    hub.requests.clear()
    expected, total_bytes = collect_rows(read_source(source)), hub.count_sent_bytes("/cdn/")
    hub.inject_fault(403, "/cdn/", after=15)
    with pytest.raises(KoEduError, match="403"):
        collect_rows(read_source(source, checkpoint=tmp_path))
    hub.requests.clear()
    assert collect_rows(read_source(source, checkpoint=tmp_path)) == expected
    assert 0 < hub.count_sent_bytes("/cdn/") < total_bytes / 2
