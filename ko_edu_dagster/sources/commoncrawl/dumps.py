"""The Korean pages of a Common Crawl dump."""

import gzip
import json
import sys
import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, REJECTED_SCHEMA, Batch
from ko_edu_dagster.sources.commoncrawl import wet
from ko_edu_dagster.sources.commoncrawl.partition_offsets import lock_partition_offsets
from ko_edu_dagster.sources.http import Download
from ko_edu_dagster.sources.source import DUMP_ID_PATTERN, Source, parse_dump_name
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.retry import Backoff, TransientError
from ko_edu_dagster.writers.tables import write_table

T = TypeVar("T")

FILES_IN_FLIGHT = 4
# A download retries SlowDown for a quarter of an hour; a preflight check fails within a minute.
DOWNLOAD_BACKOFF, PREFLIGHT_BACKOFF = Backoff(max_attempts=18), Backoff(max_attempts=5)

_CHECKPOINT_VERSION = 1
_PARSER_LOCK = threading.Lock()
"""Downloads run concurrently, but parsers do not: they would contend for the GIL at every record."""
_PAGES_SCHEMA = DOCUMENTS_SCHEMA.append(REJECTED_SCHEMA.field("reason"))


class _InvalidBodyError(TransientError):
    """An error page or a truncated file, sent with a success status."""


def list_dumps(index_url: str) -> list[str]:
    """Return the dump ids in the `collinfo.json` at `index_url`, oldest first. The newest may not be readable yet."""

    def parse_index(download: Download) -> list[str]:
        try:
            dump_ids = {str(crawl["id"]) for crawl in json.loads(download.read_range())}
        except (ValueError, KeyError, TypeError):
            raise _InvalidBodyError(f"{index_url} is not a list of crawls. Check `index_url`, or try later.") from None
        return sorted(filter(DUMP_ID_PATTERN.fullmatch, dump_ids))

    return _fetch_valid_body(_make_download(index_url, PREFLIGHT_BACKOFF), parse_index)


def check_dump(source: Source) -> None:
    """Raise `KoEduError` unless the first file that `read_dump` would read from `source` is readable."""
    _download_pages(source, list_wet_paths(source, PREFLIGHT_BACKOFF)[0], PREFLIGHT_BACKOFF, threading.Event())


def read_dump(source: Source, checkpoint: Path | None = None, shared_directory: Path | None = None) -> Iterator[Batch]:
    """Yield a batch for each WET file.

    Args:
        source: A `cc://` source. Its parts divide the first `take` documents or, without `take`, the files.
        checkpoint: A directory that stores each file's pages, so that a repeated read fetches only the missing files.
        shared_directory: A directory through which the parts of a `take` avoid fetching the same files.
    """
    paths = list_wet_paths(source, DOWNLOAD_BACKOFF)
    if source.take is None:
        file_range = _get_part_range(len(paths), source)
        paths, document_range = paths[file_range.start : file_range.stop], range(sys.maxsize)
    elif not (document_range := _get_part_range(source.take, source)):
        return
    pool = _CancellingPool()

    with lock_partition_offsets(shared_directory if source.take and source.parts > 1 else None) as offsets, pool:

        def load_pages(path: str) -> pa.Table:
            name = _get_checkpoint_name(path)
            if checkpoint and (checkpoint / name).exists():
                return pq.ParquetFile(checkpoint / name).read()
            pages = offsets.load_pages(name)
            if pages is None:
                pages = _download_pages(source, path, DOWNLOAD_BACKOFF, pool.cancelled)
            if checkpoint:
                write_table(checkpoint / name, pages)
            return pages

        first_index, document_count = offsets.count_skippable(document_range.start)
        for index, pages in enumerate(map_ordered(load_pages, paths[first_index:], pool, FILES_IN_FLIGHT), first_index):
            is_before_part = document_count < document_range.start
            offsets.record_file(index, _get_checkpoint_name(paths[index]), pages, for_earlier_part=is_before_part)
            batch = _slice_pages(
                pages, range(document_range.start - document_count, document_range.stop - document_count)
            )
            if len(batch.documents) or len(batch.rejected):
                yield batch
            if (document_count := document_count + pages["reason"].null_count) >= document_range.stop:
                return


def list_wet_paths(source: Source, backoff: Backoff) -> list[str]:
    """Return the dump's files in a seeded order that visits every segment (a time slice) once before any twice."""
    dump = parse_dump_name(source.path)

    def parse_paths(download: Download) -> list[str]:
        try:
            paths = gzip.decompress(download.read_range()).decode().split()
        except (OSError, EOFError, ValueError, zlib.error):
            paths = []
        if not paths or not all(".wet" in path for path in paths):
            raise _InvalidBodyError(f"{download.name} is cut off or is not a list of WET files. Try again later.")
        return paths

    url = f"{source.base_url.rstrip('/')}/crawl-data/{dump}/wet.paths.gz"
    paths = _fetch_valid_body(_make_download(url, backoff), parse_paths)
    visit_counts: Counter[str] = Counter()
    rounds = {}
    for path in sorted(set(paths), key=lambda path: xxhash.xxh3_64_intdigest(f"{source.seed}:{path}".encode())):
        segment = path.rpartition("/")[0]
        visit_counts[segment] += 1
        rounds[path] = visit_counts[segment]
    return sorted(rounds, key=rounds.__getitem__)


def _get_part_range(total: int, source: Source) -> range:
    return range(total * source.part // source.parts, total * (source.part + 1) // source.parts)


def _get_checkpoint_name(path: str) -> str:
    return f"{hash_json([_CHECKPOINT_VERSION, path])}.parquet"


def _download_pages(source: Source, path: str, backoff: Backoff, cancelled: threading.Event) -> pa.Table:
    def parse_pages(download: Download) -> list[wet.Page]:
        try:
            with TemporaryFile() as file:
                download.write_range(file)
                file.seek(0)
                with _PARSER_LOCK:
                    return list(wet.read_pages(file, download.name))
        except wet.CorruptWetError:
            raise _InvalidBodyError(f"{download.name} is cut off or is not a WET file. Try again later.") from None

    download = replace(_make_download(f"{source.base_url.rstrip('/')}/{path}", backoff), cancelled=cancelled)
    pages = _fetch_valid_body(download, parse_pages)
    return pa.Table.from_pylist(
        [{**x._asdict(), "file": path, "reason": x.rejection_reason} for x in pages], _PAGES_SCHEMA
    )


def _slice_pages(pages: pa.Table, document_range: range) -> Batch:
    """Select `document_range` of the file's documents. A rejected page belongs to the document after it."""
    indices = accumulate((reason is None for reason in pages["reason"].to_pylist()), initial=0)
    rows = [row for row, index in zip(range(len(pages)), indices, strict=False) if index in document_range]
    pages = pages.slice(rows[0] if rows else 0, len(rows))
    documents, rejected = pages.filter(pages["reason"].is_null()), pages.filter(pages["reason"].is_valid())
    return Batch(documents.select(DOCUMENTS_SCHEMA.names), rejected.select(REJECTED_SCHEMA.names))


def _make_download(url: str, backoff: Backoff) -> Download:
    return Download(url, url, partial(_make_status_error, url), backoff)


def _make_status_error(url: str, status: int, headers: Mapping[str, str]) -> KoEduError:
    reasons = {
        403: "Common Crawl is blocking this machine (HTTP 403). Wait a day before reading from it again.",
        404: "it does not exist (HTTP 404). Check the name; a new dump is listed some time before it can be read.",
    }
    return KoEduError(f"Cannot read {url}: {reasons.get(status, f'the server answers HTTP {status}.')}")


def _fetch_valid_body(download: Download, parse_body: Callable[[Download], T]) -> T:
    """`download` retries HTTP errors; this restarts it when `parse_body` finds that a complete body is invalid."""
    action = partial(parse_body, download)
    return PREFLIGHT_BACKOFF.call_with_retries(action, download.name, download.cancelled.wait, _InvalidBodyError)


class _CancellingPool(ThreadPoolExecutor):
    """Cancels its downloads on shutdown instead of waiting for them."""

    def __init__(self) -> None:
        super().__init__(FILES_IN_FLIGHT)
        self.cancelled = threading.Event()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self.cancelled.set()
        super().shutdown(wait, cancel_futures=True)
