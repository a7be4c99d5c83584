"""The append-only log format of the judgement cache.

A record is one line: `<text hash> <record type> <JSON> <checksum>`. Readers skip a line whose checksum is invalid.
"""

import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
import xxhash

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import SET_ASIDE_DIRECTORY
from ko_edu_dagster.utils.atomic_write import fsync_path

FORMAT_VERSION = 1
UNCONFIRMED_MARKER = ".unconfirmed"

_HASH_LENGTH, _CHECKSUM_LENGTH = 32, 8
_FSYNC_INTERVAL_SECONDS = 2.0


def _compute_checksum(body: bytes) -> bytes:
    return b"%08x" % xxhash.xxh32_intdigest(body)


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Convert an `OSError` from a write under `directory` into a `KoEduError`."""
    try:
        yield
    except OSError as error:
        raise KoEduError(
            f"Cannot store judgements in {directory}: {error.strerror}. "
            "Fix the cause and run again; the judgements already stored are kept."
        ) from None


class LogWriter:
    """Append records to a new log file, which is created on the first write.

    Args:
        directory: The directory of the log.
        confirmed: If false, the file name marks the log as unconfirmed until `confirm_log` renames it.
    """

    def __init__(self, directory: Path, *, confirmed: bool = True) -> None:
        # Names sort by creation time, because the earliest judgement of a text takes precedence.
        log_id = f"{time.time_ns():020}-{uuid.uuid4().hex[:12]}"
        self.path = directory / f"{log_id}{'' if confirmed else UNCONFIRMED_MARKER}.v{FORMAT_VERSION}.log"
        self.record_count = 0
        self._descriptor: int | None = None
        self._last_fsync_time = time.monotonic()

    def append_records(self, record_type: bytes, records: Iterable[tuple[str, Any]]) -> None:
        """Append `records`, which are `(text hash, JSON value)` pairs, under the one-byte `record_type`."""
        bodies = [b"%b %b %b " % (text_hash.encode(), record_type, orjson.dumps(value)) for text_hash, value in records]
        if not bodies:
            return
        # With a newline on both sides, one corrupt byte invalidates at most one record.
        data = b"".join([b"\n%b%b\n" % (body, _compute_checksum(body)) for body in bodies])
        with translate_write_errors(self.path.parent):
            if self._descriptor is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
                fsync_path(self.path.parent)
            while data:
                data = data[os.write(self._descriptor, data) :]
            if time.monotonic() - self._last_fsync_time > _FSYNC_INTERVAL_SECONDS:
                os.fsync(self._descriptor)
                self._last_fsync_time = time.monotonic()
        self.record_count += len(bodies)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                with translate_write_errors(self.path.parent):
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _move_log(path: Path, target_path: Path) -> None:
    # The file is absent if it has no records, or if another process has set it aside.
    if path.exists():
        with translate_write_errors(path.parent):
            target_path.parent.mkdir(exist_ok=True)
            path.rename(target_path)
            fsync_path(path.parent)


def _get_confirmed_path(path: Path) -> Path:
    return path.with_name(path.name.replace(UNCONFIRMED_MARKER, ""))


def confirm_log(path: Path) -> None:
    """Mark the closed, unconfirmed log at `path` as confirmed."""
    _move_log(path, _get_confirmed_path(path))


def set_aside_log(path: Path) -> None:
    """Move the unconfirmed log at `path` into `SET_ASIDE_DIRECTORY`, which lookups do not read."""
    _move_log(path, path.parent / SET_ASIDE_DIRECTORY / path.name)


def get_log_id(path: Path) -> str:
    """Return the part of the log's file name that confirmation does not change."""
    return path.name.partition(".")[0]


def list_logs(directory: Path) -> list[Path]:
    """Return the logs in `directory`, oldest first.

    Raises:
        KoEduError: A log has a newer format version than `FORMAT_VERSION`.
    """
    paths = []
    for path in sorted(directory.glob("[!.]*.log")):
        if match := re.search(r"\.v(\d+)\.log$", path.name):
            if int(match[1]) > FORMAT_VERSION:
                raise KoEduError(f"{path} was written by a newer ko-edu (format {match[1]}). Upgrade ko-edu.")
            paths.append(path)
    return paths


def _compute_prefix_keys(data: bytes, offsets: np.ndarray) -> np.ndarray:
    """Fold the first 16 digits of the hash at each of `offsets` into a uint64, which preselects lines."""
    digits = np.lib.stride_tricks.sliding_window_view(np.frombuffer(data, np.uint8), 16)[offsets]
    halves = np.ascontiguousarray(digits).view(np.uint64)
    return np.asarray(halves[:, 0] * np.uint64(0x9E3779B97F4A7C15) + halves[:, 1])


@lru_cache(maxsize=4096)
def _index_log(path: Path, size: int, mtime_ns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each line's prefix key, start offset and end offset, sorted by key. The stat values key the cache."""
    data = path.read_bytes() + b"\n" * 16
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    starts = np.concatenate([[0], ends[:-1] + 1])
    is_record = ends - starts > _HASH_LENGTH + _CHECKSUM_LENGTH
    starts, ends = starts[is_record], ends[is_record]
    keys = _compute_prefix_keys(data, starts)
    order = np.argsort(keys, kind="stable")
    return keys[order], starts[order], ends[order]


def _read_matching_lines(path: Path, query_keys: np.ndarray) -> list[bytes]:
    stat = path.stat()
    keys, starts, ends = _index_log(path, stat.st_size, stat.st_mtime_ns)
    hits = np.flatnonzero(query_keys[np.searchsorted(query_keys, keys).clip(max=len(query_keys) - 1)] == keys)
    if not len(hits):
        return []
    hits = hits[np.argsort(starts[hits])]
    data = path.read_bytes()
    spans = zip(starts[hits].tolist(), (ends[hits] - _CHECKSUM_LENGTH).tolist(), strict=True)
    return [body for start, end in spans if data.startswith(_compute_checksum(body := data[start:end]), end)]


def read_records(directory: Path, text_hashes: Sequence[str]) -> Iterator[tuple[Path, list[tuple[str, bytes, bytes]]]]:
    """Yield each log in `directory` that has records for `text_hashes`, oldest first.

    Yields:
        The log's path, and its `(text hash, record type, JSON)` records in write order.
    """
    if not len(text_hashes) or not (paths := list_logs(directory)):
        return
    offsets = np.arange(len(text_hashes)) * _HASH_LENGTH
    query_keys = np.sort(_compute_prefix_keys("".join(text_hashes).encode(), offsets))
    for listed_path in paths:
        # Another process may confirm or set aside a log after the listing.
        for path in dict.fromkeys([listed_path, _get_confirmed_path(listed_path)]):
            try:
                lines = _read_matching_lines(path, query_keys)
            except FileNotFoundError:
                continue
            if lines:
                split = _HASH_LENGTH
                yield path, [(line[:split].decode(), line[split + 1 : split + 2], line[split + 3 :]) for line in lines]
            break
