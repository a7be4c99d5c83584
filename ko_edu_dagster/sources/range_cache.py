"""A disk cache of the byte ranges fetched from a remote file, so that an interrupted read resumes.

fsspec's block cache records its blocks only when a file is closed, so it loses them when the process is killed.
"""

import os
from bisect import bisect_right, insort
from dataclasses import replace
from functools import cache
from pathlib import Path

import xxhash

from ko_edu_dagster.sources.http import SeekableFile
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.utils.hashing import hash_file, hash_json

_CACHE_VERSION = 1
_MIN_RANGE_BYTES = 32 << 10


def cache_ranges_on_disk(file: InputFile, cache_directory: Path, revision: str | None) -> InputFile:
    """Return `file` with its reads cached under `cache_directory`, in a file per range named `OFFSET-CHECKSUM`."""
    directory = cache_directory / hash_json([_CACHE_VERSION, file.name, file.size, revision])
    # The checksum detects a file that a crash corrupted, without an fsync for each.
    paths = [path for path in directory.glob("[0-9]*-*") if path.name.endswith(f"-{hash_file(path)}")]
    ranges = sorted((start := int(path.name.partition("-")[0]), start + path.stat().st_size, path) for path in paths)
    return replace(file, open=lambda: _CachedFile(file, directory, ranges))


class _CachedFile(SeekableFile):
    def __init__(self, file: InputFile, directory: Path, ranges: list[tuple[int, int, Path]]) -> None:
        self._open_remote, self._directory, self._ranges = cache(file.open), directory, ranges
        super().__init__(None, file.name, size=file.size, cache_type="none")

    def _fetch_range(self, start: int, stop: int) -> bytes:
        pieces = []
        while start < min(stop, self.size):
            # A copy, because other threads insert ranges.
            neighbors = self._ranges[max((index := bisect_right(self._ranges, (start + 1,))) - 2, 0) : index + 1]
            if covering := next((entry for entry in neighbors if entry[0] <= start < entry[1]), None):
                with covering[2].open("rb") as cached:
                    cached.seek(start - covering[0])
                    pieces.append(cached.read(stop - start))
            else:
                gap_stop = min([max(stop, start + _MIN_RANGE_BYTES), *(x[0] for x in neighbors if x[0] > start)])
                pieces.append(self._download_range(start, gap_stop)[: stop - start])
            start += len(pieces[-1])
        return b"".join(pieces)

    def _download_range(self, start: int, stop: int) -> bytes:
        self._open_remote().seek(start)
        if not (data := self._open_remote().read(stop - start)):
            raise EOFError(f"it ends at byte {start:,} of {self.size:,}")
        self._directory.mkdir(parents=True, exist_ok=True)
        path = self._directory / f"{start}-{xxhash.xxh3_128_hexdigest(data)}"
        # Another thread may be reading the same range, so the file is not truncated.
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as cached:
            cached.write(data)
        insort(self._ranges, (start, start + len(data), path))
        return data
