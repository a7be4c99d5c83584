"""The judgement cache: `<cache directory>/<judge fingerprint>/`, with one append-only log per writer.

| Path | Contents |
|---|---|
| `ID.v1.log` | Judgements and failures in use |
| `ID.unconfirmed.v1.log` | One server's judgements since its last canary check; used only after verification |
| `set-aside/` | Unconfirmed logs that failed a canary check or verification |
| `tombstones/` | Records that `ko-edu set-aside` withdrew from confirmed logs, which are never rewritten |
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson
import xxhash

from ko_edu_dagster.judge.fingerprints import TOMBSTONE_DIRECTORY
from ko_edu_dagster.judge.judgement_log import UNCONFIRMED_MARKER, LogWriter, get_log_id, read_records

MAX_ATTEMPTS = 3
"""The number of runs in which a failed text is tried."""
JUDGEMENT_RECORD, FAILURE_RECORD, TOMBSTONE_RECORD = b"J", b"F", b"X"


def hash_texts(texts: Sequence[str]) -> list[str]:
    """Return the cache key of each of `texts`, which are already truncated for the judge."""
    return [xxhash.xxh3_128_hexdigest(text.encode()) for text in texts]


@dataclass
class CacheLookup:
    """The records of a set of texts, by text hash. Judgements are undecoded JSON."""

    judgements: dict[str, bytes] = field(default_factory=dict)
    """Confirmed judgements."""
    failures: dict[str, list[str]] = field(default_factory=dict)
    """One reason for each run that failed on the text."""
    unconfirmed: dict[Path, dict[str, bytes]] = field(default_factory=dict)
    """By log, in write order. A text is listed once, and only if it has no confirmed judgement."""


def read_tombstones(cache_directory: Path, fingerprint: str, text_hashes: Sequence[str]) -> set[tuple[str, str]]:
    """Return the `(text hash, log id)` of every record of `text_hashes` that is set aside under `fingerprint`."""
    return {
        (text_hash, orjson.loads(log_id))
        for _, records in read_records(cache_directory / fingerprint / TOMBSTONE_DIRECTORY, text_hashes)
        for text_hash, _, log_id in records
    }


def look_up_judgements(cache_directory: Path, fingerprint: str, text_hashes: Sequence[str]) -> CacheLookup:
    """Return the records of `text_hashes` that are not set aside. The earliest judgement of a text takes precedence.

    Args:
        cache_directory: The project's `judgements/` directory.
        fingerprint: The result of `get_judge_fingerprint`.
        text_hashes: The result of `hash_texts`.
    """
    lookup, tombstones = CacheLookup(), read_tombstones(cache_directory, fingerprint, text_hashes)
    unconfirmed: dict[str, tuple[Path, bytes]] = {}
    for path, records in read_records(cache_directory / fingerprint, text_hashes):
        log_id, is_confirmed = get_log_id(path), UNCONFIRMED_MARKER not in path.name
        for text_hash, record_type, value in records:
            if tombstones and (text_hash, log_id) in tombstones:
                continue
            if record_type != JUDGEMENT_RECORD:
                lookup.failures.setdefault(text_hash, []).append(orjson.loads(value))
            elif is_confirmed:
                lookup.judgements.setdefault(text_hash, value)
            else:
                unconfirmed.setdefault(text_hash, (path, value))
    for text_hash, (path, value) in unconfirmed.items():
        if text_hash not in lookup.judgements:
            lookup.unconfirmed.setdefault(path, {})[text_hash] = value
    return lookup


def find_retryable(cache_directory: Path, fingerprint: str, text_hashes: Sequence[str]) -> np.ndarray:
    """Return a mask of the `text_hashes` that have no judgement and failed in fewer than `MAX_ATTEMPTS` runs."""
    lookup = look_up_judgements(cache_directory, fingerprint, text_hashes)
    retryable = {text_hash for text_hash, reasons in lookup.failures.items() if len(reasons) < MAX_ATTEMPTS}
    retryable -= lookup.judgements.keys()
    return np.fromiter(map(retryable.__contains__, text_hashes), bool, len(text_hashes))


def set_aside_judgements(cache_directory: Path, fingerprint: str, text_hashes: Sequence[str]) -> int:
    """Write a tombstone for every current record of `text_hashes` under `fingerprint`.

    Returns:
        The number of texts that had a judgement in use or awaiting verification.
    """
    existing_tombstones = read_tombstones(cache_directory, fingerprint, text_hashes)
    records = [
        (text_hash, get_log_id(path), record_type)
        for path, log_records in read_records(cache_directory / fingerprint, text_hashes)
        for text_hash, record_type, _ in log_records
        if (text_hash, get_log_id(path)) not in existing_tombstones
    ]
    with LogWriter(cache_directory / fingerprint / TOMBSTONE_DIRECTORY) as writer:
        writer.append_records(TOMBSTONE_RECORD, [(text_hash, log_id) for text_hash, log_id, _ in records])
    return len({text_hash for text_hash, _, record_type in records if record_type == JUDGEMENT_RECORD})
