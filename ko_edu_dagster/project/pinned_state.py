"""Persist state across rebuilds: resolved Hub revisions, test split ids, sampled ids and `--rejudge` approvals."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ko_edu_dagster.build.manifest_store import ManifestStore
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.utils.versioned_json import read_record, write_record


class PinnedState:
    def __init__(self, store: ManifestStore) -> None:
        self._store = store
        self._revisions_path = store.root / "ko-edu.lock"
        self._directory = store.root / "pins"
        self._test_path = self._directory / "test.json"
        self._rejudge_path = self._directory / "rejudge.json"

    def get_revision(
        self, repository: str, requested: str | None, resolve: Callable[[], str | None] | None
    ) -> str | None:
        """Return the pinned commit of `repository` at `requested`, or `requested` itself if none is pinned.

        Args:
            repository: A Hub repository.
            requested: A branch, tag or commit; None is `main`.
            resolve: If given and no commit is pinned, its result is pinned first.
        """
        name = f"{repository}@{requested or 'main'}"
        if resolve and name not in self._read_revisions():
            with self._store.lock("revisions"):
                if name not in (revisions := self._read_revisions()):
                    write_record(self._revisions_path, {"revisions": {**revisions, name: resolve()}})
        return self._read_revisions().get(name) or requested

    def _read_revisions(self) -> dict[str, str | None]:
        return dict((read_record(self._revisions_path) or {}).get("revisions", {}))

    def get_test_split(self, sample: Callable[[int], dict[str, Any]] | None = None) -> dict[str, Any]:
        """Return the pinned test split: its `seed`, its `ids`, and the other values that identify those documents.

        Args:
            sample: If given and no ids are pinned, it is called with the seed and its result is pinned first.
        """
        pinned = read_record(self._test_path) or {"seed": 0, "ids": []}
        if sample and not pinned["ids"]:
            with self._store.lock("test"):
                if not (pinned := self.get_test_split())["ids"]:
                    pinned |= sample(pinned["seed"])
                    write_record(self._test_path, pinned)
        return pinned

    def reset_test_split(self) -> None:
        """Make the next build sample test ids with the next seed. The old ids are kept as `test.SEED.json`."""
        with self._store.lock("test"):
            if (pinned := self.get_test_split())["ids"]:
                write_record(self._directory / f"test.{pinned['seed']}.json", pinned)
                write_record(self._test_path, {"seed": pinned["seed"] + 1, "ids": []})

    def get_sample(self, source: SourceConfig, source_names: Collection[str]) -> tuple[list[str], list[str]]:
        """Return the ids of `source` sampled for the judge so far, in shard order, and those sampled as uncertain.

        The ids have no source prefix. A renamed source takes over the sample stored under its old name, which is not
        among `source_names`. An `uncertain` sample starts from the `random` one.
        """
        for select in (source.select, "random") if source.select == "uncertain" else (source.select,):
            path = self._get_sample_path(source, select)
            if not path.exists():
                self._adopt_orphaned_sample(source, select, source_names)
            if record := read_record(path):
                return record["ids"], record.get("uncertain_ids", [])
        return [], []

    def _adopt_orphaned_sample(self, source: SourceConfig, select: str, source_names: Collection[str]) -> None:
        path = self._get_sample_path(source, select)
        with self._store.lock("chosen"):
            for other_path in sorted(path.parent.glob(f"*.{select}.json")):
                is_orphaned = other_path.name.partition(".")[0] not in source_names
                if is_orphaned and (read_record(other_path) or {}).get("origin") == source.origin:
                    other_path.rename(path)
                    return

    def has_sample(self, source: SourceConfig, quota: int | None) -> bool:
        """Return whether a sample is pinned, under any source name, for the same input and `quota`."""
        records = filter(None, map(read_record, (self._directory / "chosen").glob(f"*.{source.select}.json")))
        return any((record["origin"], record["quota"]) == (source.origin, quota) for record in records)

    def pin_sample(self, source: SourceConfig, quota: int | None, ids: list[str], uncertain_ids: list[str]) -> None:
        record = {"origin": source.origin, "quota": quota, "ids": ids, "uncertain_ids": uncertain_ids}
        write_record(self._get_sample_path(source, source.select), record)

    def _get_sample_path(self, source: SourceConfig, select: str) -> Path:
        return self._directory / "chosen" / f"{source.name}.{select}.json"

    def get_rejudge_approvals(self, judge_fingerprint: str) -> set[str]:
        """Return the content hashes of the shards that the user has agreed to replace with this judge's."""
        record = read_record(self._rejudge_path) or {}
        return set(record["outputs"]) if record.get("judge") == judge_fingerprint else set()

    def approve_rejudge(self, judge_fingerprint: str, content_hashes: Collection[str]) -> None:
        outputs = sorted({*content_hashes, *self.get_rejudge_approvals(judge_fingerprint)})
        write_record(self._rejudge_path, {"judge": judge_fingerprint, "outputs": outputs})
