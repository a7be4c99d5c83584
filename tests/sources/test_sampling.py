import io
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources import range_cache, sampling
from ko_edu_dagster.sources.formats import arrow, json_lines, parquet
from ko_edu_dagster.sources.formats.registry import require_format
from ko_edu_dagster.sources.hub import files
from ko_edu_dagster.sources.range_cache import cache_ranges_on_disk
from ko_edu_dagster.sources.reading import read_source
from ko_edu_dagster.sources.source import InputFile, Source
from tests.fakes.hub import serve_fake_hub
from tests.sources import file_formats
from tests.sources.file_formats import ENCODERS, make_rows, read_ids, read_tables, write_file

REMOTE = "hf://datasets/owner/name"


class CountingHub:
    """A fake Hub that counts the bytes read, and fails after `max_bytes`."""

    def __init__(self, contents):
        self.contents, self.fetched_bytes, self.max_bytes = contents, 0, float("inf")

    def list_files(self, source=None):
        return [
            InputFile(name, len(data), lambda data=data: self._open(data), require_format(name))
            for name, data in self.contents.items()
        ]

    def _open(self, content):
        class CountingStream(io.BytesIO):
            def read(stream, size=-1):
                if self.fetched_bytes > self.max_bytes:
                    raise KoEduError("The connection is lost.")
                self.fetched_bytes += len(data := super().read(size))
                return data

        return CountingStream(content)


def make_incompressible_table(count, size):
    """Rows that do not compress, so that bytes kept and bytes fetched compare."""
    letters = np.random.default_rng(0).integers(ord("a"), ord("z"), count * size, np.uint8)
    texts = pa.Array.from_buffers(pa.binary(size), count, [None, pa.py_buffer(letters)])
    return pa.table({"id": np.arange(count), "text": texts.cast(pa.binary()).cast(pa.string())})


def encode_layout(name, table, files, group):
    pieces = [table.slice(start, len(table) // files) for start in range(0, len(table), len(table) // files)]
    if name == "jsonl":
        return {
            "a.jsonl": "".join(
                file_formats.encode_json_lines(part.to_pylist()) for part in table.to_batches(999)
            ).encode()
        }
    if name == "arrow":
        return {f"{index:03}.arrow": file_formats.encode_arrow(piece, group) for index, piece in enumerate(pieces)}
    options = {"row_group_size": group if name == "parquet" else len(table)}
    if group < 1000:
        options |= {"write_batch_size": 16, "data_page_size": 16 << 10, "use_dictionary": False}
    return {f"{index:03}.parquet": file_formats.encode_parquet(piece, **options) for index, piece in enumerate(pieces)}


def fetch_ids(source, **options):
    return [int(value) for batch in read_source(source, **options) for value in batch.documents["id"].to_pylist()]


LAYOUTS = ["jsonl", "arrow", "parquet", "large row groups"]


@cache
def encode_small_layout(name):
    return encode_layout(name, make_incompressible_table(24_000, 1000), 12, 64)


@pytest.fixture(params=LAYOUTS)
def remote(request, monkeypatch):
    """24 MB in 24,000 rows, with the sampler's sizes scaled down 64 times."""
    monkeypatch.setattr(sampling, "_POOL_MAX_BYTES", 2 << 20)
    monkeypatch.setattr(parquet, "_STEP_BYTES", 64 << 10)
    monkeypatch.setattr(range_cache, "_MIN_RANGE_BYTES", 512)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 64 << 10)
    monkeypatch.setattr(parquet, "_BUFFER_BYTES", 4 << 10)
    monkeypatch.setattr(arrow, "_SPAN_BYTES", 64 << 10)
    monkeypatch.setattr(json_lines, "_SPAN_BYTES", 64 << 10)
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 256 << 10)
    counting_hub = CountingHub(encode_small_layout(request.param))
    monkeypatch.setattr(files, "list_hub_files", counting_hub.list_files)
    return counting_hub


@given(st.integers(1, 3000), st.integers(0, 3000), st.integers(-5, 5))
def test_every_prefix_of_the_order_is_spread(total, count, seed):
    order = sampling.compute_spread_order(total, total, seed)
    assert sorted(order) == list(range(total))
    assert sampling.compute_spread_order(total, count, seed).tolist() == order[:count].tolist()
    assert np.diff([0, *sorted(order[:count]), total]).max() <= 8 * total / (min(count, total) + 1) + 1


@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow", "a.jsonl", "a.jsonl.gz", "array.json", "a.csv"])
def test_samples_are_exact_nested_spread_and_in_order(tmp_path, name):
    rows = [row if row["id"] % 5 else row | {"text": " "} for row in make_rows(1000)]
    path = write_file(tmp_path / name, ENCODERS[name](rows))
    samples = [read_ids(path, take=take) for take in (0, 1, 30, 31, 500, 800, 801)]
    assert list(map(len, samples)) == [0, 1, 30, 31, 500, 800, 800]
    assert all(set(small) <= set(large) and large == sorted(set(large)) for small, large in pairwise(samples))
    assert {number // 100 for number in samples[2]} == set(range(10))
    assert read_ids(path, take=30) == samples[2] != read_ids(path, take=30, seed=1)


def test_a_directory_of_many_files_is_sampled_from_end_to_end(tmp_path):
    for number in range(300):
        write_file(tmp_path / f"{number}.txt", str(number))
    small, large = ([int(row["text"]) for row in read_tables(tmp_path, take=take)[0]] for take in (20, 200))
    assert (len(small), len(large), {number // 60 for number in small}) == (20, 200, set(range(5)))
    assert set(small) < set(large)


@pytest.mark.slow
def test_a_sample_fetches_at_most_three_times_what_it_keeps(remote):
    previous = []
    for take in (1600, 2200, 4000):
        remote.fetched_bytes = 0
        sample = fetch_ids(Source(REMOTE, take=take))
        assert remote.fetched_bytes <= 3 * take * 1000
        assert len(sample) == take and sample == sorted(set(sample)) and set(previous) <= set(sample)
        assert np.bincount(np.array(sample) // 6000, minlength=4).min() > take / 8
        previous = sample


@pytest.mark.parametrize("take", [None, 3000])
@pytest.mark.slow
def test_an_interrupted_read_fetches_only_what_it_lacked(remote, tmp_path, take):
    source = Source(REMOTE, take=take)
    whole = fetch_ids(source, checkpoint=tmp_path / "undisturbed")
    needed, remote.fetched_bytes = remote.fetched_bytes, 0
    remote.max_bytes = needed / 2
    with pytest.raises(KoEduError, match="connection is lost"):
        fetch_ids(source, checkpoint=tmp_path / "interrupted")
    remote.max_bytes = float("inf")
    assert fetch_ids(source, checkpoint=tmp_path / "interrupted") == whole
    assert remote.fetched_bytes < 1.2 * needed


def test_a_part_fetches_little_more_than_its_share(remote, tmp_path):
    assert len(fetch_ids(Source(REMOTE, part=3, parts=7), checkpoint=tmp_path)) == pytest.approx(24_000 / 7, rel=0.05)
    assert remote.fetched_bytes < 24e6 / 7 * 1.8


@pytest.mark.slow
def test_later_parts_of_a_sample_reuse_its_counts(remote, tmp_path):
    source = Source(REMOTE, take=6000, parts=4)
    parts = [fetch_ids(source, counts=tmp_path)]
    whole = remote.fetched_bytes
    for part in (1, 2, 3):
        remote.fetched_bytes = 0
        parts.append(fetch_ids(replace(source, part=part), counts=tmp_path))
        assert remote.fetched_bytes < whole / 2
    assert [number for part in parts for number in part] == fetch_ids(replace(source, parts=1))


def test_a_misnamed_column_stops_a_sample_early(remote):
    with pytest.raises(KoEduError, match="no column 'body'"):
        fetch_ids(Source(REMOTE, text=("body",), take=3000))
    assert remote.fetched_bytes < 8e6


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30)), max_size=8))
def test_cached_ranges_read_like_the_file_and_are_fetched_once(tmp_path_factory, reads):
    content, directory = bytes(range(50)), tmp_path_factory.mktemp("ranges")
    counting_hub = CountingHub({"a.txt": content})
    for start, size in reads:
        with cache_ranges_on_disk(counting_hub.list_files()[0], directory, None).open() as stream:
            stream.seek(start)
            assert stream.read(size) == content[start : start + size]
    assert counting_hub.fetched_bytes <= len(content)


def test_a_cached_range_that_a_crash_corrupted_is_fetched_again(tmp_path):
    [file] = CountingHub({"a.txt": b"whole"}).list_files()
    assert cache_ranges_on_disk(file, tmp_path, None).open().read() == b"whole"
    [cached_path] = tmp_path.glob("*/*")
    cached_path.write_bytes(bytes(5))
    assert cache_ranges_on_disk(file, tmp_path, None).open().read() == b"whole"


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_byte_bound_holds_at_real_sizes_over_http(name):
    with serve_fake_hub() as server:
        server.add("owner/name", encode_layout(name, make_incompressible_table(160_000, 4100), 16, 1000))
        for take in (25_000, 36_000):
            server.requests.clear()
            sample = fetch_ids(Source(REMOTE, take=take))
            print(f"{name}: {server.count_sent_bytes() / (take * 4100):.2f} times, in {len(server.requests)} requests")
            # The documented limit is 3.
            assert server.count_sent_bytes() <= 2.5 * take * 4100
            assert len(set(sample)) == take
            assert np.bincount(np.array(sample) // 20_000, minlength=8).min() > take / 24
