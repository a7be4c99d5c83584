"""The on-disk index of a project's kept documents, which runs extend one part at a time, in order.

The index is a cache. Each part is recorded with a fingerprint of its inputs; from the first part whose fingerprint
differs, the index is truncated and computed again. A file that is missing or was modified discards the whole index.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ko_edu_dagster.dedup.block_file import BlockFiles, read_blocks, split_into_blocks, write_blocks
from ko_edu_dagster.dedup.compute_signatures import TextArrays
from ko_edu_dagster.dedup.key_index import KeyIndex, SortedRun
from ko_edu_dagster.dedup.lsh import KEPT, deduplicate_block
from ko_edu_dagster.dedup.signature_file import read_signature_blocks
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, from_numpy, to_numpy
from ko_edu_dagster.utils.atomic_write import fsync_path
from ko_edu_dagster.utils.progress import Progress
from ko_edu_dagster.utils.versioned_json import read_record, write_record

_DECISION_SCHEMA = pa.schema([("id", pa.large_string()), ("match_index", pa.int64()), ("similarity", pa.float64())])
_DROPPED_SCHEMA = pa.schema(
    [
        ("row", pa.int64()),
        ("duplicate_of", pa.large_string()),
        ("similarity", pa.float64()),
        ("match_part", pa.int64()),
        ("match_row", pa.int64()),
    ]
)


@dataclass(frozen=True)
class PartInput:
    """One part of the corpus. Its callables are used only if the index lacks the part."""

    fingerprint: str
    """Changes whenever the part's documents, signatures, ids or `min_similarity` do, or the drop rule does."""
    signatures_path: Path
    min_similarity: float
    read_texts: Callable[[], TextArrays]
    assign_ids: Callable[[KeyIndex, int], pa.LargeStringArray]
    """Takes the index of the id keys of earlier parts, which it may extend, and the part's first global index."""


@dataclass(frozen=True)
class _IndexedPart:
    fingerprint: str
    file_name: str
    row_count: int


def deduplicate_last_part(
    directory: Path, parts: Sequence[PartInput], verify_inputs: Callable[[], None]
) -> tuple[pa.ChunkedArray, pa.Table]:
    """Bring the index up to date for `parts`, and return the decisions on the last one. The caller holds a lock.

    Args:
        directory: The index; it is created if it is missing.
        parts: Every part up to the requested one, in order.
        verify_inputs: Raises if the files of `parts` no longer match their fingerprints. Called before each commit.

    Returns:
        The id of each document, and a table of the dropped ones: `row`, `duplicate_of`, `similarity`, and the kept
        document's `match_part` (an index into `parts`) and `match_row`.
    """
    index = _PersistentIndex(directory)
    index.extend_parts(parts, verify_inputs)
    return index.read_decisions(len(parts) - 1)


class _PersistentIndex:
    def __init__(self, directory: Path) -> None:
        self._directory, self._state_path = directory, directory / "state.json"
        self._decision_directory = directory / "decisions"
        self._decision_directory.mkdir(parents=True, exist_ok=True)
        try:
            self._load_state()
        except (KoEduError, OSError, KeyError, TypeError, AttributeError):
            self._parts: list[_IndexedPart] = []
            self._buckets, self._id_keys = KeyIndex(directory / "buckets"), KeyIndex(directory / "id_keys")
            self._file_stamps: dict[str, list[int]] = {}

    def extend_parts(self, parts: Sequence[PartInput], verify_inputs: Callable[[], None]) -> None:
        signature_files = BlockFiles()
        for part_index, (part, indexed) in enumerate(zip(parts, self._parts, strict=False)):
            if part.fingerprint != indexed.fingerprint:
                self._parts = self._parts[:part_index]
                self._buckets.remove_values_from(signature_files.row_count)
                self._id_keys.remove_values_from(signature_files.row_count)
                break
            signature_files.append_file(part.signatures_path, indexed.row_count)
        missing_parts = parts[len(self._parts) :]
        progress = Progress("Extending the deduplication index", len(missing_parts), "parts")
        for part in missing_parts:
            self._add_part(part, signature_files)
            verify_inputs()
            self._commit_state()
            progress.advance()

    def read_decisions(self, part_index: int) -> tuple[pa.ChunkedArray, pa.Table]:
        files = BlockFiles()
        for indexed in self._parts[: part_index + 1]:
            files.append_file(self._decision_directory / indexed.file_name, indexed.row_count)
        path = self._decision_directory / self._parts[part_index].file_name
        decisions = pa.Table.from_batches(read_blocks(path), _DECISION_SCHEMA)
        match_indices, similarities = (
            to_numpy(combine_chunks(decisions[name])) for name in ("match_index", "similarity")
        )
        if not len(rows := np.flatnonzero(match_indices != KEPT)):
            return decisions["id"], pa.Table.from_batches([], _DROPPED_SCHEMA)
        match_ids = files.read_rows(match_indices[rows], ["id"])["id"]
        columns = map(from_numpy, (similarities[rows], *files.locate_rows(match_indices[rows])))
        return decisions["id"], pa.Table.from_arrays([from_numpy(rows), match_ids, *columns], schema=_DROPPED_SCHEMA)

    def _add_part(self, part: PartInput, signature_files: BlockFiles) -> None:
        first_index = signature_files.row_count
        ids = part.assign_ids(self._id_keys, first_index)
        signature_files.append_file(part.signatures_path, len(ids))

        def decide_blocks() -> Iterator[pa.Table]:
            start = 0
            for block in read_signature_blocks(part.signatures_path, part.read_texts()):
                decisions = deduplicate_block(
                    block, first_index + start, part.min_similarity, self._buckets, signature_files
                )
                columns = map(from_numpy, (decisions.match_indices, decisions.similarities))
                yield pa.Table.from_arrays([ids[start : start + len(block)], *columns], schema=_DECISION_SCHEMA)
                start += len(block)

        path = self._decision_directory / f"{uuid.uuid4().hex}.arrow"
        row_count = write_blocks(path, _DECISION_SCHEMA, split_into_blocks(decide_blocks()))
        self._parts.append(_IndexedPart(part.fingerprint, path.name, row_count))

    def _load_state(self) -> None:
        """Raises unless the state is readable and every file that it lists is as it was written."""
        state = read_record(self._state_path) or {}
        self._file_stamps = state["files"]
        for name, stamp in self._file_stamps.items():
            if _get_file_stamp(self._directory / name) != stamp:
                raise KoEduError(f"{self._directory / name} was modified.")
        self._parts = [_IndexedPart(**part) for part in state["parts"]]
        self._buckets, self._id_keys = (
            KeyIndex(self._directory / name, [SortedRun(**run) for run in state[name]])
            for name in ("buckets", "id_keys")
        )

    def _commit_state(self) -> None:
        """Sync the new files, replace the state atomically, and only then delete the files that it no longer lists."""
        decision_paths = [self._decision_directory / part.file_name for part in self._parts]
        file_stamps = {}
        for path in [*decision_paths, *self._buckets.list_files(), *self._id_keys.list_files()]:
            name = f"{path.parent.name}/{path.name}"
            if name not in self._file_stamps:
                fsync_path(path)
            file_stamps[name] = self._file_stamps.get(name) or _get_file_stamp(path)
        state = {
            "parts": list(map(asdict, self._parts)),
            "buckets": list(map(asdict, self._buckets.runs)),
            "id_keys": list(map(asdict, self._id_keys.runs)),
            "files": file_stamps,
        }
        write_record(self._state_path, state)
        self._file_stamps = file_stamps
        self._buckets.delete_unused_files()
        self._id_keys.delete_unused_files()
        for path in set(self._decision_directory.iterdir()).difference(decision_paths):
            path.unlink()


def _get_file_stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
