"""A resumable output directory of filtered parts, with the inputs and settings that produced it."""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.atomic_write import write_json

FORMAT = 1
FIRST_PART_BYTES = 16 << 20

_STATE_DIRECTORY = ".ko-edu-filter"
_PART_NAME = re.compile(r"part-\d{5,}\.parquet")


@dataclass(frozen=True)
class Checkpoint:
    """The input offset at which the next part starts. The field names are the stored keys of format 1."""

    part: int = 0
    section: int = 0
    """The index of the input group."""
    row: int = 0
    """The number of that group's documents that earlier parts cover."""
    read: int = 0
    kept: int = 0
    threshold: float = 0.0
    finished: bool = False
    tally: dict[str, Any] = field(default_factory=dict)
    """The rejection counts of the groups before `section`."""


def get_part_bytes(part: int) -> int:
    """Return the input text size of part number `part`: 16 MB at first, so that short runs resume, and up to 1 GB."""
    return FIRST_PART_BYTES << min(part // 4, 6)


class CheckpointedOutput:
    """The parts of an output directory, and the checkpoint after each. Open it with `open_output_directory`."""

    def __init__(self, directory: Path, settings: Mapping[str, Any], overwrite: bool) -> None:
        self.directory, self.work_directory = directory, directory / _STATE_DIRECTORY / "work"
        self._state_path = directory / _STATE_DIRECTORY / "state.json"
        self._settings = json.loads(json.dumps(settings))
        self._committed_parts: list[tuple[dict[str, Any], int]] = []
        if not overwrite:
            self._load_state()
        if overwrite or not self._state_path.exists():
            shutil.rmtree(self.work_directory, ignore_errors=True)
        self._save_state()
        # A killed run leaves uncommitted parts and temporary files.
        committed = {self.get_part_path(part).name for part, (_, size) in enumerate(self._committed_parts) if size}
        for path in [*self._list_parts(), *directory.glob(".*part-*.tmp"), *self.work_directory.glob(".*.tmp")]:
            if path.name not in committed:
                path.unlink()

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(**self._committed_parts[-1][0]) if self._committed_parts else Checkpoint()

    def get_part_path(self, part: int) -> Path:
        """Return the output file of part number `part`."""
        return self.directory / f"part-{part:05d}.parquet"

    def get_candidates_path(self, part: int) -> Path:
        """Return the file that holds the review candidates of part number `part`."""
        return self.work_directory / f"nearest-{part:05d}.parquet"

    def commit_part(self, end: Checkpoint) -> None:
        """Record the part that ends at `end`. An empty part is deleted, unless it is the only output."""
        path = self.get_part_path(self.checkpoint.part)
        if end.kept == self.checkpoint.kept and (end.kept or not end.finished):
            path.unlink()
        self._committed_parts.append((asdict(end), path.stat().st_size if path.exists() else 0))
        self._save_state()

    def _list_parts(self) -> list[Path]:
        return [path for path in self.directory.iterdir() if _PART_NAME.fullmatch(path.name)]

    def _save_state(self) -> None:
        write_json(self._state_path, {"format": FORMAT, "settings": self._settings, "parts": self._committed_parts})

    def _load_state(self) -> None:
        hint = "Choose another output directory, or pass --overwrite to restart this one."
        if not self._state_path.exists():
            if self._list_parts():
                raise KoEduError(f"{self.directory} contains parts that `ko-edu filter` has no record of. {hint}")
            return
        try:
            state = json.loads(self._state_path.read_bytes())
            if state["format"] > FORMAT:
                raise KoEduError(f"{self.directory} was written by a newer ko-edu. Upgrade ko-edu. {hint}")
            changed_names = [name for name, value in self._settings.items() if state["settings"].get(name) != value]
            stored_parts = state["parts"]
        except (ValueError, KeyError, TypeError) as error:
            raise KoEduError(f"{self._state_path} is corrupt. {hint}") from error
        if changed_names and stored_parts:
            raise KoEduError(
                f"{self.directory} contains the output of a run with different {' and '.join(changed_names)}. {hint}"
            )
        if changed_names:
            self._state_path.unlink()
        for part, (end, size) in enumerate(stored_parts):
            path = self.get_part_path(part)
            if size and not (path.exists() and path.stat().st_size == size):
                break
            self._committed_parts.append((end, size))


@contextmanager
def open_output_directory(
    directory: Path, settings: Mapping[str, Any], overwrite: bool = False
) -> Iterator[CheckpointedOutput]:
    """Lock `directory` and resume the run that it contains.

    Args:
        directory: The output directory. It is created if necessary.
        settings: JSON values that identify the run, by the name that an error message shows.
        overwrite: Discard the earlier run instead of resuming it.

    Raises:
        KoEduError: If another process holds the lock, or the earlier run had different `settings`.
    """
    if directory.is_file():
        raise KoEduError(f"{directory} is a file. Name a directory, or a file with the extension .parquet or .jsonl.")
    (directory / _STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _STATE_DIRECTORY / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise KoEduError(f"Another `ko-edu filter` is writing to {directory}. Wait until it exits.") from None
    try:
        yield CheckpointedOutput(directory, settings, overwrite)
    finally:
        lock.release()
