"""The `build/` directory: each partition's files, and the manifest that records how they were made."""

from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from glob import escape
from pathlib import Path
from typing import Any

from ko_edu_dagster.build.asset import MaterializeResult, Metadata
from ko_edu_dagster.build.manifest_migration import MANIFEST_FORMAT, MANIFEST_MIGRATIONS
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.utils.hashing import hash_file, hash_json
from ko_edu_dagster.utils.locks import hold_lock
from ko_edu_dagster.utils.versioned_json import CorruptRecordError, read_record, write_record

RUN_LOCK = "run"
"""Held by `ko-edu run` from start to end."""

_MANIFEST_NAME = "manifest.json"
_FAILURE_NAME = "failure.json"


@dataclass(frozen=True)
class Manifest:
    settings: Metadata
    inputs: dict[str, str]
    """The hash of each input, by partition name."""
    files: dict[str, str]
    """The hash of each output file, by its path relative to the project."""
    metadata: Metadata
    checks: list[dict[str, Any]]
    notes: list[str]
    built_at: str

    @property
    def content(self) -> str:
        """The content hash of all output files."""
        return hash_json(self.files)

    @property
    def warnings(self) -> list[str]:
        return self.notes + [check["detail"] for check in self.checks if not check["passed"]]


class ManifestStore:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.cache = root / ".cache"
        self._file_hashes: dict[Path, tuple[list[int], str]] = {}

    def get_directory(self, partition: AssetPartition) -> Path:
        return self.root / "build" / partition.asset / (partition.key or "").replace("/", ".")

    def get_table_path(self, partition: AssetPartition, name: str | None = None) -> Path:
        """Return the path of the partition's Parquet table `name`, which defaults to the asset's name."""
        return self.get_directory(partition) / f"{name or partition.asset}.parquet"

    def get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def get_lock_path(self, name: str) -> Path:
        return self.root / ".locks" / f"{name.replace('/', '.')}.lock"

    def lock(self, name: str, waiting_message: str | None = None) -> AbstractContextManager[None]:
        """Hold the project's file lock `name`; `waiting_message` is logged if another process holds it."""
        return hold_lock(self.get_lock_path(name), waiting_message)

    def read_manifest(self, partition: AssetPartition) -> Manifest | None:
        """Return the partition's last manifest, or None if it is missing or corrupt."""
        with suppress(CorruptRecordError, TypeError):
            if record := read_record(self.get_directory(partition) / _MANIFEST_NAME, migrations=MANIFEST_MIGRATIONS):
                return Manifest(**record)
        return None

    def list_stored_partitions(self, asset: str) -> list[AssetPartition]:
        """Return the partitions of `asset` that have a manifest, whether or not the config still defines them."""
        paths = sorted((self.root / "build" / asset).glob(f"*/{_MANIFEST_NAME}"))
        return [AssetPartition(asset, path.parent.name.replace(".", "/")) for path in paths]

    def commit(
        self,
        partition: AssetPartition,
        settings: Metadata,
        inputs: dict[str, str],
        result: MaterializeResult,
        *,
        keep_old_files: bool,
    ) -> Manifest:
        """Write the manifest of `result`. Unless `keep_old_files`, delete the files that only the old one lists."""
        files = {self.get_relative_name(path): self.get_file_hash(path) for path in result.files}
        checks = [asdict(check) for check in result.checks]
        built_at = datetime.now(UTC).isoformat(timespec="seconds")
        manifest = Manifest(settings, inputs, files, result.metadata, checks, list(result.notes), built_at)
        if not keep_old_files:
            self._delete_files(partition, keep=files)
        directory = self.get_directory(partition)
        write_record(directory / _MANIFEST_NAME, asdict(manifest), format_version=MANIFEST_FORMAT)
        (directory / _FAILURE_NAME).unlink(missing_ok=True)
        for path in result.files:
            # A killed writer leaves its temporary file, and a temporary segment of that file.
            for pattern in (f".*.{escape(path.name)}.*.tmp", f".{escape(path.name)}.*.tmp"):
                for temporary_path in path.parent.glob(pattern):
                    temporary_path.unlink()
        return manifest

    def delete_partition(self, partition: AssetPartition) -> None:
        """Delete the partition's files and its manifest."""
        self._delete_files(partition)
        (self.get_directory(partition) / _MANIFEST_NAME).unlink(missing_ok=True)

    def _delete_files(self, partition: AssetPartition, keep: Collection[str] = ()) -> None:
        if manifest := self.read_manifest(partition):
            for name in manifest.files.keys() - keep:
                (self.root / name).unlink(missing_ok=True)

    def record_failure(self, partition: AssetPartition, fingerprint: str, message: str) -> None:
        # On a full disk, this write must not mask the original error.
        with suppress(OSError):
            record = {"fingerprint": fingerprint, "message": message}
            write_record(self.get_directory(partition) / _FAILURE_NAME, record)

    def read_failure(self, partition: AssetPartition) -> dict[str, str] | None:
        with suppress(CorruptRecordError):
            return read_record(self.get_directory(partition) / _FAILURE_NAME)
        return None

    def get_file_hash(self, path: Path) -> str:
        """Return the content hash of `path`, cached until its size, mtime or ctime changes."""
        stat = path.stat()
        stat_key = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        if not (entry := self._file_hashes.get(path)) or entry[0] != stat_key:
            entry = self._file_hashes[path] = stat_key, self._load_file_hash(path, stat_key)
        return entry[1]

    def _load_file_hash(self, path: Path, stat_key: list[int]) -> str:
        name = self.get_relative_name(path) if path.is_relative_to(self.root) else str(path)
        cache_path = self.cache / "digests" / hash_json(name)
        with suppress(CorruptRecordError):
            if (record := read_record(cache_path)) and record.get("seen") == stat_key:
                return str(record["digest"])
        file_hash = hash_file(path)
        with suppress(OSError):
            write_record(cache_path, {"seen": stat_key, "digest": file_hash})
        return file_hash

    def find_corrupt_file(self, manifest: Manifest) -> str | None:
        """Return a description of the first file of `manifest` that is missing or modified, or None."""
        for name, expected_hash in manifest.files.items():
            if not (path := self.root / name).is_file():
                return f"{name} is missing"
            if self.get_file_hash(path) != expected_hash:
                return f"{name} was modified or is corrupt"
        return None
