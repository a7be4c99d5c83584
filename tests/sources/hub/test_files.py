import io
import logging
import socket

import pytest
from huggingface_hub import HfFileSystem
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.http import make_transient_error
from ko_edu_dagster.sources.hub import client
from ko_edu_dagster.sources.hub import files as hub_source
from ko_edu_dagster.sources.hub.files import list_hub_files, resolve_revision
from ko_edu_dagster.sources.reading import read_inputs
from ko_edu_dagster.sources.source import Source
from ko_edu_dagster.utils import retry
from ko_edu_dagster.utils.retry import Backoff
from tests.fakes.hub import READ_TOKEN, serve_fake_hub
from tests.fakes.hub_sources import make_card, make_state_file

PATH = "hf://datasets/o/n"
CONTENT = b"".join(b"%07d\n" % n for n in range(50_000))
UNLIMITED = float("inf")


@pytest.fixture
def hub(monkeypatch):
    for module in (hub_source, client):
        monkeypatch.setattr(module, "BACKOFF", Backoff(max_attempts=4, initial_delay=0.001))
    with serve_fake_hub() as server:
        yield server


def list_names(path=PATH, **settings):
    return [file.name.removeprefix(f"{PATH}/") for file in list_hub_files(Source(path, **settings))]


def add_files(hub, *files, extra=None):
    return hub.add("o/n", dict.fromkeys(files, b"0123456789") | (extra or {}))


def open_remote_file(hub, **settings):
    hub.add("o/n", {"말 뭉치#1.jsonl": CONTENT}, **settings)
    return list_hub_files(Source(PATH))[0].open()


@pytest.mark.parametrize(
    ("expected", "others"),
    [
        (["data/train-00000-of-00001.parquet"], ["data/test-00000-of-00001.parquet", "raw.jsonl"]),
        (["train/a.jsonl", "train/b.jsonl.gz"], ["test/a.jsonl"]),
        (["ko_train.csv"], ["ko_valid.csv"]),
        (["only/test.jsonl"], []),
        (["a.jsonl", "b/c.jsonl"], ["README.md", "LICENSE.txt", "stats.csv", "load.py", ".cache/a.jsonl", "x.png"]),
        ([f"{n:03}.jsonl" for n in range(450)], []),
    ],
)
def test_the_train_split_is_found_by_the_files_names(hub, expected, others):
    add_files(hub, *expected, *others)
    assert list_names() == expected


def test_configs_and_splits_come_from_the_card(hub):
    header = make_card(ko={"train": "ko/a*", "held": "ko/b*"}, en={"train": "en/*"})
    add_files(hub, "ko/a1.jsonl", "ko/a2.jsonl", "ko/b.jsonl", "en/a.jsonl", extra={"README.md": header})
    assert list_names(config="ko") == ["ko/a1.jsonl", "ko/a2.jsonl"]
    assert list_names(config="ko", split="held") == ["ko/b.jsonl"]
    assert list_names(config="ko", files="**/a2*") == ["ko/a2.jsonl"]
    assert list_names(files="en/*") == ["en/a.jsonl"]
    for invalid_settings, message in [
        ({}, "several configs.*ko, en"),
        ({"config": "ko", "split": "x"}, "no split x.*train, held"),
    ]:
        with pytest.raises(KoEduError, match=message):
            list_names(**invalid_settings)


def test_a_saved_directory_gives_the_files_in_its_state_and_no_strays(hub):
    shards = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    add_files(
        hub, *shards, "data-00000-of-00001.arrow", "dataset_info.json", extra={"state.json": make_state_file(shards)}
    )
    assert list_names() == shards
    add_files(hub, shards[0], extra={"state.json": make_state_file(shards)})
    with pytest.raises(KoEduError, match="lacks data-00001"):
        list_names()


def test_a_saved_dictionary_has_a_directory_for_each_split(hub):
    states = {f"{split}/state.json": make_state_file(["a.arrow"]) for split in ("train", "held")}
    add_files(hub, "train/a.arrow", "train/cache-1.arrow", "held/a.arrow", "dataset_dict.json", extra=states)
    assert list_names() == list_names(f"{PATH}/train") == ["train/a.arrow"]
    assert list_names(split="held") == ["held/a.arrow"]


def test_the_path_can_name_a_revision_and_a_file_directory_or_glob(hub):
    repo = add_files(hub, "data/a.jsonl")
    repo.commit(dict.fromkeys(["x/train/1.parquet", "x/test/2.parquet", "y/[3].parquet"], b""), "refs/convert/parquet")
    old = f"{PATH}@refs/convert/parquet"
    assert list_names(f"{old}/y/[3].parquet") == list_names(f"{old}/y/") == ["y/[3].parquet"]
    assert list_names(f"{old}/x") == list_names(f"{old}/x/**/*.parquet") == ["x/test/2.parquet", "x/train/1.parquet"]
    assert list_names(f"{old}/x", split="test") == ["x/test/2.parquet"]
    assert list_names(f"{PATH}@main/*/*.jsonl") == ["data/a.jsonl"]


def test_a_pinned_revision_is_read_after_the_repository_moves_on_and_is_renamed(hub):
    hub.add("o/n", {"a.jsonl": b"old"})
    hub.renamed["o/before"] = "o/n"
    pinned = resolve_revision("hf://datasets/o/before", None)
    hub.add("o/n", {"a.jsonl": b"new", "b.jsonl": b""})
    assert resolve_revision(PATH, "main") != pinned
    assert [file.open().read() for file in list_hub_files(Source("hf://datasets/o/before@main", revision=pinned))] == [
        b"old"
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source("hf://datasets/o/missing"), "does not exist, or is private"),
        (Source(PATH, revision="v9"), "no such revision"),
        (Source(PATH, files="*.parquet"), r"no data files matching \*.parquet.*a.jsonl"),
        (Source(PATH, config="ko"), "no config ko"),
        (Source(f"{PATH}/a.jsonl", files="*"), "Keep one"),
        (Source("hf://o/n"), "Write it as hf://datasets/OWNER/NAME"),
        (Source("hf://datasets/o/a b"), "not a valid name"),
    ],
)
def test_an_invalid_source_raises_a_specific_error(hub, source, message):
    add_files(hub, "a.jsonl")
    with pytest.raises(KoEduError, match=message):
        list_hub_files(source)


def test_a_gated_data_set_says_what_to_do(hub):
    with pytest.raises(KoEduError, match=r"gated.*hf auth login"):
        open_remote_file(hub, gated=True).read(1)


def test_the_token_opens_private_data_and_goes_nowhere_but_the_hub(hub, monkeypatch, caplog, tmp_path):
    (tmp_path / "netrc").write_text("default login anonymous password guest")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    assert open_remote_file(hub, private=True, gated=True).read() == CONTENT
    assert {"authorization" in sent.headers for sent in hub.requests if "/cdn/" in sent.path} == {False}
    assert READ_TOKEN not in caplog.text


def test_no_other_host_is_contacted(hub, monkeypatch):
    hosts, resolve = set(), socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        hosts.add(host)
        return resolve("127.0.0.1", *args, **kwargs) if host in ("127.0.0.1", "localhost") else []

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    hub.add("o/n", {"README.md": make_card(default={"train": "*.jsonl"}), "a.jsonl": CONTENT})
    assert list_hub_files(Source(PATH))[0].open().read() == CONTENT
    assert hosts == {"127.0.0.1", "localhost"}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.tuples(st.integers(-70_000, 200_000), st.integers(-1, 150_000)), max_size=6))
def test_a_remote_file_reads_like_a_local_one(hub, steps):
    remote, local = open_remote_file(hub), io.BytesIO(CONTENT)
    for move, size in steps:
        position = max(local.tell() + move, 0)
        assert remote.seek(position) == local.seek(position)
        assert (remote.read(size), remote.tell()) == (local.read(size), local.tell())


def test_only_the_ranges_that_are_read_are_fetched(hub):
    file = open_remote_file(hub)
    file.seek(-100_000, io.SEEK_END)
    assert file.read() == CONTENT[-100_000:]
    assert hub.count_sent_bytes("/cdn/") == 100_000
    file.seek(8)
    assert file.readline() + file.readline() == b"0000001\n0000002\n"
    assert hub.count_sent_bytes("/cdn/") == 100_000 + 65_536


@pytest.mark.parametrize("path_fragment", ["/api/datasets/o/n", "/resolve/", "/cdn/"])
@pytest.mark.parametrize("fault", [429, 502, "disconnect", "short_body", "error_page", "no_response"])
def test_transient_failures_change_nothing(hub, fault, path_fragment):
    hub.inject_fault(fault, path_fragment, times=2)
    file = open_remote_file(hub)
    file.seek(1000)
    assert file.read(300_000) == CONTENT[1000:301_000]


@pytest.mark.parametrize("fault", [503, "short_body", "error_page", "no_response"])
def test_a_persistent_failure_is_never_taken_for_the_end_of_the_file(hub, fault):
    file = open_remote_file(hub)
    hub.inject_fault(fault, "/cdn/", times=UNLIMITED)
    with pytest.raises(KoEduError, match=r"(?i)try again"):
        file.read()


def test_a_mirror_that_ignores_ranges_still_gives_the_right_bytes(hub):
    hub.supports_ranges = False
    file = open_remote_file(hub)
    file.seek(100_000)
    assert file.read(100_000) == CONTENT[100_000:200_000]


def test_the_hubs_rate_limit_sets_the_delay():
    assert Backoff().compute_delay(1, make_transient_error("x", 429, {"RateLimit": '"resolvers";r=0;t=212'})) == 212


def test_a_long_wait_for_the_rate_limit_is_announced(hub, monkeypatch, caplog):
    monkeypatch.setattr(retry.time, "sleep", lambda seconds: None)
    add_files(hub, "a.jsonl")
    hub.inject_fault(429, "/api/datasets/o/n", headers={"RateLimit": '"api";r=0;t=240'})
    assert list_names() == ["a.jsonl"]
    assert f"{PATH}: the server is overloaded or unreachable; retrying in 4 min" in caplog.messages


def test_a_stalled_listing_is_retried(hub, monkeypatch):
    monkeypatch.setattr(hub_source, "TIMEOUT", 0.5)
    add_files(hub, "a.jsonl")
    hub.inject_fault("hang", "/tree/")
    assert list_names() == ["a.jsonl"]


def test_a_stale_token_is_not_taken_for_a_missing_data_set(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_revoked")
    with pytest.raises(KoEduError, match="rejects your token"):
        open_remote_file(hub)


def test_small_reads_in_a_row_share_requests_and_waste_little(hub):
    content = CONTENT * 60
    hub.add("o/n", {"a.jsonl": content})
    file = list_hub_files(Source(PATH))[0].open()
    assert b"".join(file.read(8000) for _ in range(2000)) == content[:16_000_000]
    assert sum("/resolve/" in request.path for request in hub.requests) < 30
    assert hub.count_sent_bytes("/cdn/") <= 1.25 * 16_000_000


def test_rows_of_two_data_sets_with_the_same_file_names_get_different_ids(hub):
    for name in ("o/a", "o/b"):
        hub.add(name, {"train.jsonl": b'{"text": "x"}\n'})
    batches = read_inputs(["hf://datasets/o/a", "hf://datasets/o/b@main/*.jsonl"])
    assert [batch.documents["id"].to_pylist() for batch in batches] == [
        ["hf://datasets/o/a/train.jsonl:1"],
        ["hf://datasets/o/b/train.jsonl:1"],
    ]


@pytest.mark.parametrize("train", ["train.7z", "train/a.rar", "train.parquet.gz"])
def test_the_test_split_never_replaces_a_train_split_that_cannot_be_read(hub, train):
    add_files(hub, train, "test/test.jsonl" if "/" in train else "test.jsonl")
    with pytest.raises(KoEduError, match=f"{train}.*Unpack"):
        list_names()


def test_files_that_cannot_be_read_are_named(hub, caplog):
    add_files(hub, "a.jsonl", "b.jsonl.lz4")
    assert list_names() == ["a.jsonl"]
    assert "b.jsonl.lz4" in caplog.text
    add_files(hub, "law_0000")
    with pytest.raises(KoEduError, match=r"law_0000.*--format"):
        list_names(files="law_*")
    assert list_names(files="law_*", format="jsonl") == ["law_0000"]


@pytest.mark.parametrize(
    ("file", "frame"),
    [("README.md", "---\n{}\n---\n"), ("README.md", "\ufeff---\n{}\n---\n"), (".huggingface.yaml", "{}")],
)
def test_configs_are_found_wherever_datasets_finds_them_and_may_be_named_by_a_number(hub, file, frame):
    configs = "configs: [{config_name: 2023, data_dir: x, default: true}, {config_name: 2024, data_dir: y}]"
    add_files(hub, "x/a.jsonl", "y/a.jsonl", extra={file: frame.format(configs).encode()})
    assert (list_names(), list_names(config="2024")) == (["x/a.jsonl"], ["y/a.jsonl"])


@pytest.mark.parametrize("fault", ["error_page", "short_body"])
def test_hf_file_system_still_returns_an_invalid_body_as_content(hub, fault):
    """The reason for `sources.http`. When this fails, `HfFileSystem` may be able to replace it."""
    hub.add("o/n", {"a.jsonl": CONTENT})
    file_system = HfFileSystem(endpoint=hub.url, skip_instance_cache=True)
    with file_system.open("datasets/o/n/a.jsonl", size=len(CONTENT), cache_type="none") as file:
        hub.inject_fault(fault, "/cdn/")
        assert file.read(1000) != CONTENT[:1000]
