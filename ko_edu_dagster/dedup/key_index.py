"""An on-disk multimap from 64-bit hashes to document indices: a log-structured merge tree of sorted runs.

Runs are immutable, have a bounded size and are mapped a few at a time, so neither memory nor the time of a merge
depends on the index's size. Each has a Bloom filter, because most keys that are looked up are absent.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ko_edu_dagster.dedup.block_file import map_file
from ko_edu_dagster.dedup.bloom_filter import allocate_filter, compute_bit_masks, find_candidates, insert_keys
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.jit import compile_kernel
from ko_edu_dagster.utils.parallel import map_ordered

MAX_DOCUMENT_COUNT = 1 << 32

_MERGE_FACTOR = 8
"""The newest runs are merged once they hold this many times the entries of the oldest of them."""
_FULL_RUN_SIZE = 1 << 22
"""They are also merged once they hold this many entries. A run of this size is never merged again."""
_MERGE_CHUNK_SIZE = 1 << 18
_CONCURRENT_TASKS = 4  # Bounds memory on a machine with many cores.
_COLUMN_TYPES: dict[str, type[np.unsignedinteger[Any]]] = {"keys": np.uint64, "values": np.uint32, "filter": np.uint64}

Entries = tuple[np.ndarray, np.ndarray]
"""Ascending keys, and their values."""


@dataclass(frozen=True)
class SortedRun:
    name: str
    entry_count: int
    max_value: int


class KeyIndex:
    """Values are added in ascending order from one call of `add_entries` to the next.

    Args:
        directory: Holds the runs' files, and nothing else.
        runs: The `runs` of an earlier instance.
    """

    def __init__(self, directory: Path, runs: Iterable[SortedRun] = ()) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self.runs = list(runs)

    def find_values(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each entry under one of the ascending, distinct `keys`, its index in `keys` and its value."""
        key_indices, values = [np.empty(0, np.int64)], [np.empty(0, np.uint32)]
        for run, hits, starts, counts in self._search_runs(keys):
            positions = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
            key_indices.append(np.repeat(hits, counts))
            values.append(self._map_column(run, "values")[positions])
        return np.concatenate(key_indices), np.concatenate(values).astype(np.int64)

    def count_values(self, keys: np.ndarray) -> np.ndarray:
        """Return the number of entries under each of the ascending, distinct `keys`."""
        total_counts = np.zeros(len(keys), np.int64)
        for _, hits, _, counts in self._search_runs(keys):
            total_counts[hits] += counts
        return total_counts

    def add_entries(self, keys: np.ndarray, values: np.ndarray) -> None:
        """Add `values` under the ascending `keys`, and merge the newest runs if they are due."""
        if len(values) and values.max() >= MAX_DOCUMENT_COUNT:
            raise KoEduError(f"Deduplication supports at most {MAX_DOCUMENT_COUNT:,} documents.")
        self.runs += self._write_run([(keys, values.astype(np.uint32))], len(keys))
        for start, run in enumerate(self.runs):
            if run.entry_count >= _FULL_RUN_SIZE:
                continue
            entry_count = sum(newer.entry_count for newer in self.runs[start:])
            if entry_count >= min(run.entry_count * _MERGE_FACTOR, _FULL_RUN_SIZE):
                self.runs[start:] = self._write_run(self._merge_runs(self.runs[start:]), entry_count)
                break

    def remove_values_from(self, first_value: int) -> None:
        """Remove every entry whose value is `first_value` or more."""
        affected_runs = [run for run in self.runs if run.max_value >= first_value]
        self.runs = [run for run in self.runs if run.max_value < first_value]
        # Only the oldest affected run can also hold smaller values.
        if affected_runs and first_value:
            chunks = (
                (keys[values < first_value], values[values < first_value])
                for keys, values in self._merge_runs(affected_runs[:1])
            )
            self.runs += self._write_run(chunks, affected_runs[0].entry_count)

    def list_files(self) -> list[Path]:
        """Return the files of the current runs."""
        return [self._get_path(run.name, column) for run in self.runs for column in _COLUMN_TYPES]

    def delete_unused_files(self) -> None:
        """Delete the files of runs that were merged or removed, or that an interrupted process left."""
        for path in set(self._directory.iterdir()).difference(self.list_files()):
            path.unlink()

    def _get_path(self, run_name: str, column: str) -> Path:
        return self._directory / f"{run_name}.{column}"

    def _map_column(self, run: SortedRun, column: str) -> np.ndarray:
        """The pages that are read stay resident until the array is released."""
        return np.frombuffer(map_file(self._get_path(run.name, column)), _COLUMN_TYPES[column])

    def _search_runs(self, keys: np.ndarray) -> Iterator[tuple[SortedRun, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each run with a hit, and each hit's index in `keys`, start in the run and entry count."""
        masks = compute_bit_masks(keys)

        def search_run(run: SortedRun) -> tuple[SortedRun, np.ndarray, np.ndarray, np.ndarray]:
            candidates = find_candidates(self._map_column(run, "filter"), keys, masks)
            hits = np.empty((len(candidates), 3), np.int64)
            hits = hits[: _find_keys(self._map_column(run, "keys"), keys[candidates], hits)]
            return run, candidates[hits[:, 0]], hits[:, 1], hits[:, 2]

        return (result for result in map_ordered(search_run, self.runs, ahead=_CONCURRENT_TASKS) if len(result[1]))

    def _merge_runs(self, runs: Sequence[SortedRun]) -> Iterator[Entries]:
        """Yield the entries of `runs` in key order. Keys are hashes, so equal key ranges hold about equally many."""
        range_count = 1 + sum(run.entry_count for run in runs) // _MERGE_CHUNK_SIZE
        boundaries = np.array([(index << 64) // range_count for index in range(1, range_count)], np.uint64)
        offsets = [[0, *np.searchsorted(self._map_column(run, "keys"), boundaries), run.entry_count] for run in runs]

        def merge_range(index: int) -> Entries:
            keys, values = (
                np.concatenate(
                    [
                        self._map_column(run, column)[run_offsets[index] : run_offsets[index + 1]]
                        for run, run_offsets in zip(runs, offsets, strict=True)
                    ]
                )
                for column in ("keys", "values")
            )
            order = np.argsort(keys, kind="stable")
            return keys[order], values[order]

        return map_ordered(merge_range, range(range_count), ahead=_CONCURRENT_TASKS)

    def _write_run(self, chunks: Iterable[Entries], max_entry_count: int) -> list[SortedRun]:
        """Return the new run in a list, which is empty if `chunks` hold no entry."""
        name, entry_count, max_value = uuid.uuid4().hex, 0, 0
        keys_path, values_path, filter_path = (self._get_path(name, column) for column in _COLUMN_TYPES)
        filter_words = allocate_filter(max_entry_count)
        with keys_path.open("wb") as keys_file, values_path.open("wb") as values_file:
            for keys, values in chunks:
                keys_file.write(keys.data)
                values_file.write(values.data)
                insert_keys(filter_words, keys, compute_bit_masks(keys))
                entry_count, max_value = entry_count + len(keys), int(values.max(initial=max_value))
        filter_path.write_bytes(filter_words.data)
        return [SortedRun(name, entry_count, max_value)] if entry_count else []


@compile_kernel
def _find_keys(stored_keys: np.ndarray, keys: np.ndarray, hits: np.ndarray) -> int:
    """Interpolation search for the ascending `keys`. Return the row count of `hits`."""
    last = len(stored_keys) - 1
    density = last / (np.float64(stored_keys[last] - stored_keys[0]) + 1)
    position = hit_count = 0
    for index in range(len(keys)):
        key = keys[index]
        if key > stored_keys[last]:
            break
        if stored_keys[position] < key:
            position = min(position + int(np.float64(key - stored_keys[position]) * density), last)
            while stored_keys[position] >= key:
                position -= 1
            while stored_keys[position] < key:
                position += 1
        if stored_keys[position] == key:
            stop = position + 1
            while stop <= last and stored_keys[stop] == key:
                stop += 1
            hits[hit_count, 0], hits[hit_count, 1], hits[hit_count, 2] = index, position, stop - position
            hit_count += 1
    return hit_count
