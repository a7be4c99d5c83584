import gzip
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from random import Random

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.commoncrawl import dumps
from ko_edu_dagster.sources.commoncrawl.dumps import check_dump, list_dumps, read_dump
from ko_edu_dagster.sources.source import Source
from ko_edu_dagster.utils.retry import Backoff
from tests.fakes.commoncrawl import MENU, make_wet_file, make_wet_record, serve_common_crawl
from tests.fakes.generated_text import generate_document

DUMP = "CC-MAIN-2026-17"
UNLIMITED = float("inf")


@pytest.fixture
def crawl(monkeypatch):
    for name in ("DOWNLOAD_BACKOFF", "PREFLIGHT_BACKOFF"):
        monkeypatch.setattr(dumps, name, Backoff(max_attempts=4, initial_delay=0.001))
    with serve_common_crawl() as server:
        server.add_dump(DUMP, segments=4, files=3, pages=5)
        yield server


def make_source(crawl, **settings):
    return Source(f"cc://{DUMP}", base_url=crawl.url, **settings)


def read_rows(dump_source, checkpoint=None):
    return [row for batch in read_dump(dump_source, checkpoint) for row in batch.documents.to_pylist()]


def list_fetched_files(crawl):
    return [request.path[1:] for request in crawl.requests if request.path.endswith(".wet.gz")]


def test_without_take_every_korean_page_is_read_once(crawl):
    results = read_rows(make_source(crawl))
    assert {row["url"]: row["text"] for row in results} == crawl.texts[DUMP]
    assert len({row["id"] for row in results}) == len(results) == 60
    assert all(request.headers["user-agent"].startswith("ko-edu/") for request in crawl.requests)


def test_take_is_exact_spread_over_segments_and_extended_by_a_larger_one(crawl):
    small_sample = read_rows(make_source(crawl, take=18))
    assert len(list_fetched_files(crawl)) < 4 + dumps.FILES_IN_FLIGHT
    assert len({row["file"].split("/")[3] for row in small_sample}) == 4
    assert small_sample == read_rows(make_source(crawl, take=41))[:18]
    assert small_sample != read_rows(make_source(crawl, take=18, seed=1))
    assert len(read_rows(make_source(crawl, take=1000))) == 60


@pytest.mark.parametrize("parts", [2, 5, 13])
def test_parts_divide_the_dump(crawl, parts):
    assert list(chain(*(read_rows(make_source(crawl, part=n, parts=parts)) for n in range(parts)))) == read_rows(
        make_source(crawl)
    )


def read_positions(dump_source, shared=None):
    batches = list(read_dump(dump_source, shared_directory=shared))
    return [
        [(row["file"], row["row"]) for batch in batches for row in getattr(batch, table).to_pylist()]
        for table in ("documents", "rejected")
    ]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_parts_of_a_take_in_any_order_give_the_rows_of_one_part_and_leave_no_text_behind(crawl, tmp_path, seed):
    random = Random(seed)
    for path in dumps.list_wet_paths(make_source(crawl), dumps.PREFLIGHT_BACKOFF):
        kinds = random.choices((True, False), (2, 1), k=random.randrange(6))
        crawl.files[path] = make_wet_file(
            [
                make_wet_record(generate_document(f"{path}{n}") if has_prose else MENU)
                for n, has_prose in enumerate(kinds)
            ]
        )
    take, parts = random.choice((1, 3, 10, 17, 100)), random.randint(2, 6)
    shared = tmp_path if seed % 4 else None
    order = random.sample(range(parts), parts)
    results = {n: read_positions(make_source(crawl, take=take, part=n, parts=parts), shared) for n in order}
    concatenated = [list(chain(*(results[n][table] for n in range(parts)))) for table in (0, 1)]
    assert concatenated == read_positions(make_source(crawl, take=take))
    assert not list(tmp_path.glob("*.parquet"))
    assert read_positions(make_source(crawl, take=take, part=order[0], parts=parts), shared) == results[order[0]]


def test_parts_that_start_together_fetch_twice_only_the_files_at_their_boundaries(crawl, tmp_path):
    crawl.add_dump(DUMP, segments=10, files=10, pages=2)
    with ThreadPoolExecutor(4) as pool:
        parts = [make_source(crawl, take=160, part=n, parts=4) for n in (2, 0, 3, 1)]
        assert [len(documents) for documents, _ in pool.map(read_positions, parts, [tmp_path] * 4)] == [40] * 4
    assert len(list_fetched_files(crawl)) <= 80 + 4 * dumps.FILES_IN_FLIGHT


def test_pages_without_prose_are_counted_and_do_not_use_up_take(crawl):
    for path in dumps.list_wet_paths(make_source(crawl), dumps.PREFLIGHT_BACKOFF):
        crawl.files[path] = make_wet_file(
            [make_wet_record(MENU), make_wet_record(generate_document(path), path), make_wet_record(MENU)]
        )
    batches = list(read_dump(make_source(crawl, take=2)))
    assert [batch.documents["row"].to_pylist() for batch in batches] == [[2], [2]]
    assert [batch.rejected["row"].to_pylist() for batch in batches] == [[1, 3], [1]]


@pytest.mark.parametrize("where", [".wet.gz", "wet.paths.gz"])
@pytest.mark.parametrize("fault", [503, 429, "disconnect", "short_body", "error_page", "no_response"])
def test_transient_failures_change_nothing(crawl, fault, where):
    expected = read_rows(make_source(crawl))
    crawl.inject_fault(fault, where, times=3)
    assert read_rows(make_source(crawl)) == expected


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_connection_resumes_where_it_stopped(crawl, ranges):
    path = dumps.list_wet_paths(make_source(crawl), dumps.PREFLIGHT_BACKOFF)[0]
    crawl.files[path] = b"".join(make_wet_record(generate_document(n, 100)) for n in range(300))
    crawl.supports_ranges = ranges
    crawl.inject_fault("disconnect", path)
    assert [row["text"] for row in read_rows(make_source(crawl, take=300))] == [
        generate_document(n, 100) for n in range(300)
    ]
    assert (crawl.count_sent_bytes(path) < 1.3 * len(crawl.files[path])) == ranges


@pytest.mark.parametrize(
    ("fault", "message"), [(503, "HTTP 503"), ("short_body", "cut off"), ("error_page", "not a WET file")]
)
def test_a_persistent_failure_is_an_error_and_is_not_checkpointed(crawl, tmp_path, fault, message):
    crawl.inject_fault(fault, ".wet.gz", times=UNLIMITED)
    with pytest.raises(KoEduError, match=message):
        read_rows(make_source(crawl), tmp_path)
    assert not list(tmp_path.iterdir())


def test_retry_after_is_honoured(crawl, monkeypatch):
    delays = []

    class RecordingEvent(threading.Event):
        wait = delays.append

    crawl.inject_fault(503, "collinfo", headers={"Retry-After": "37"})
    download = replace(dumps._make_download(crawl.index_url, dumps.PREFLIGHT_BACKOFF), cancelled=RecordingEvent())
    assert DUMP.encode() in download.read_range()
    assert delays == [37]


def test_a_block_is_not_retried(crawl):
    crawl.inject_fault(403, ".wet.gz", times=UNLIMITED)
    with pytest.raises(KoEduError, match="blocking"):
        read_rows(make_source(crawl))
    assert len(list_fetched_files(crawl)) == len(set(list_fetched_files(crawl))) <= dumps.FILES_IN_FLIGHT


def test_reaching_take_does_not_wait_for_files_that_are_backing_off(crawl):
    second = dumps.list_wet_paths(make_source(crawl), dumps.PREFLIGHT_BACKOFF)[1]
    crawl.inject_fault(503, second, times=UNLIMITED, headers={"Retry-After": "900"})
    assert len(read_rows(make_source(crawl, take=5))) == 5


def test_an_interrupted_read_fetches_only_what_it_lacked(crawl, tmp_path):
    expected = read_rows(make_source(crawl))
    paths = dumps.list_wet_paths(make_source(crawl), dumps.PREFLIGHT_BACKOFF)
    crawl.inject_fault(403, paths[7])
    with pytest.raises(KoEduError):
        read_rows(make_source(crawl), tmp_path)
    crawl.requests.clear()
    assert read_rows(make_source(crawl), tmp_path) == expected
    assert set(list_fetched_files(crawl)) <= set(paths[7:])


def test_dumps_are_listed_oldest_first_without_the_odd_old_ones(crawl):
    crawl.list_dump("CC-MAIN-2026-21")
    crawl.list_dump("CC-MAIN-2025-51")
    crawl.list_dump("CC-MAIN-2026-30\n[filter]")
    crawl.inject_fault("error_page", "collinfo")
    assert list_dumps(crawl.index_url) == ["CC-MAIN-2025-51", DUMP, "CC-MAIN-2026-21"]


def test_a_dump_passes_the_check_only_once_one_of_its_files_can_be_read(crawl):
    new = Source("cc://CC-MAIN-2026-21", base_url=crawl.url)
    with pytest.raises(KoEduError, match="404"):
        check_dump(new)
    crawl.files["crawl-data/CC-MAIN-2026-21/wet.paths.gz"] = gzip.compress(b"crawl-data/soon.warc.wet.gz\n")
    with pytest.raises(KoEduError, match="404"):
        check_dump(new)
    crawl.add_dump("CC-MAIN-2026-21", pages=1)
    crawl.requests.clear()
    check_dump(new)
    assert len(list_fetched_files(crawl)) == 1


def test_a_malformed_name_is_refused_without_a_request(crawl):
    with pytest.raises(KoEduError, match="Write it as cc://CC-MAIN"):
        check_dump(Source("cc://2026-17", base_url=crawl.url))
    assert not crawl.requests
