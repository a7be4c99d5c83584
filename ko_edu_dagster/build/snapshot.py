"""Staleness: which partitions are fresh, and why the others are not. Every interface reads it from here."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from ko_edu_dagster.build.asset import Metadata
from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import format_truncated_list

if TYPE_CHECKING:
    from ko_edu_dagster.project.project import Project

T = TypeVar("T")

BLOCKED_REASON_PREFIX = "waits for"
_PREVIOUS_INPUT = "earlier_partitions"


@dataclass(frozen=True)
class PartitionState:
    status: Literal["fresh", "stale", "missing", "failed"]
    reason: str = ""

    @property
    def fresh(self) -> bool:
        return self.status == "fresh"

    def __str__(self) -> str:
        return f"{self.status} ({self.reason})" if self.reason else self.status


def find_changed_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return the keys whose values differ. A missing key equals None, so a new setting can default to None."""
    return [key for key in {**new, **old} if old.get(key) != new.get(key)]


@dataclass(frozen=True)
class UpstreamCache:
    """Later snapshots trust `snapshot` for the fresh partitions of `asset_names`, which are not being materialized."""

    snapshot: Snapshot
    asset_names: frozenset[str]

    def is_fresh(self, partition: AssetPartition) -> bool:
        return partition.asset in self.asset_names and self.snapshot.get_state(partition).fresh


class Snapshot:
    """A cached view of the project at one moment. Create a new one after anything is materialized."""

    def __init__(self, project: Project) -> None:
        self.project, self.graph, self.store = project, project.graph, project.store
        self._upstream = project.upstream_cache
        self._manifests: dict[AssetPartition, Manifest | None] = {}
        self._content_hashes: dict[AssetPartition, str] = {}
        self._states: dict[AssetPartition, PartitionState] = {}
        self._fingerprints: dict[AssetPartition, str] = {}
        self._blockers: dict[AssetPartition, list[AssetPartition]] = {}
        self._memoized: dict[Hashable, Any] = {}

    def memoize(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, evaluated once per `key` and snapshot: for a setting that many partitions share."""
        if key not in self._memoized:
            self._memoized[key] = compute()
        return cast(T, self._memoized[key])

    def get_manifest(self, partition: AssetPartition) -> Manifest | None:
        """Return the partition's last manifest, fresh or not."""
        if self._upstream and self._upstream.is_fresh(partition):
            return self._upstream.snapshot.get_manifest(partition)
        if partition not in self._manifests:
            self._manifests[partition] = self.store.read_manifest(partition)
        return self._manifests[partition]

    def get_fresh_manifest(self, partition: AssetPartition) -> Manifest:
        """Return the partition's manifest, or raise KoEduError if the partition is not fresh."""
        manifest, state = self.get_manifest(partition), self.get_state(partition)
        if not (manifest and state.fresh):
            raise KoEduError(f"{partition} is {state}. Materialise it first; `ko-edu run` builds everything in order.")
        return manifest

    def get_metadata(self, partition: AssetPartition) -> Metadata:
        """Return the metadata of a fresh partition."""
        return self.get_fresh_manifest(partition).metadata

    def get_files(self, partition: AssetPartition) -> list[Path]:
        """Return the output files of a fresh partition."""
        return [self.store.root / name for name in self.get_fresh_manifest(partition).files]

    def get_content_hash(self, partition: AssetPartition) -> str:
        """Return the content hash of a fresh partition."""
        if self._upstream and self._upstream.is_fresh(partition):
            return self._upstream.snapshot.get_content_hash(partition)
        if partition not in self._content_hashes:
            self._content_hashes[partition] = self.get_fresh_manifest(partition).content
        return self._content_hashes[partition]

    def get_settings(self, partition: AssetPartition) -> Metadata:
        """Return the current values of everything but its inputs that makes the partition stale."""
        asset = self.graph.assets[partition.asset]
        return {"code_version": asset.code_version, **asset.settings(self, partition)}

    def get_inputs(self, partition: AssetPartition) -> dict[str, str]:
        """Return the hash of each input. Raises KoEduError unless all are fresh, so stale outputs never mix in."""
        if hash_inputs := self.graph.assets[partition.asset].hooks.hash_inputs:
            return hash_inputs(self, partition)
        dependencies = self.graph.edges[partition]
        inputs = {_PREVIOUS_INPUT: self.get_fingerprint(dependencies.previous)} if dependencies.previous else {}
        return inputs | {str(other): self.get_content_hash(other) for other in dependencies.inputs}

    def get_fingerprint(self, partition: AssetPartition) -> str:
        """Return one hash of the partition's settings and inputs."""
        for uncached in self._list_uncached_chain(partition, self._fingerprints):
            self._fingerprints[uncached] = hash_json([self.get_settings(uncached), self.get_inputs(uncached)])
        return self._fingerprints[partition]

    def get_blockers(self, partition: AssetPartition) -> list[AssetPartition]:
        """Return the parents that are not fresh, after the first such parent of the `previous` partitions."""
        for uncached in self._list_uncached_chain(partition, self._blockers):
            dependencies = self.graph.edges[uncached]
            inherited = self._blockers[dependencies.previous][:1] if dependencies.previous else []
            own = [parent for parent in dependencies.parents if not self.get_state(parent).fresh]
            self._blockers[uncached] = inherited + own
        return self._blockers[partition]

    def find_modified_input(self, partition: AssetPartition) -> str | None:
        """Return a description of the first file that `partition` reads and that no longer matches this snapshot."""
        edges = (self.graph.edges[reader] for reader in self._list_uncached_chain(partition, ()))
        manifests = (self.get_manifest(other) for edge in edges for other in edge.inputs)
        return next(filter(None, map(self.store.find_corrupt_file, filter(None, manifests))), None)

    def require_unmodified_inputs(self, partition: AssetPartition) -> None:
        """Raise KoEduError if an input file changed, so that no output is stored under the hash of other content."""
        if reason := self.find_modified_input(partition):
            raise KoEduError(f"An input changed while {partition} was being built: {reason}. Run again.")

    def _list_uncached_chain(self, last: AssetPartition, cache: Container[AssetPartition]) -> list[AssetPartition]:
        """Return `last` and its `previous` partitions that `cache` lacks, earliest first. Recursion would overflow."""
        chain: list[AssetPartition] = []
        partition: AssetPartition | None = last
        while partition and partition not in cache:
            chain.append(partition)
            partition = self.graph.edges[partition].previous
        return chain[::-1]

    def get_state(self, partition: AssetPartition) -> PartitionState:
        if partition not in self._states:
            self._states[partition] = self._compute_state(partition)
        return self._states[partition]

    def are_fresh(self, partitions: Iterable[AssetPartition]) -> bool:
        return all(self.get_state(partition).fresh for partition in partitions)

    def _compute_state(self, partition: AssetPartition) -> PartitionState:
        if partition not in self.graph.edges:
            return PartitionState("missing", "not configured")
        if self._upstream and self._upstream.is_fresh(partition):
            return PartitionState("fresh")
        manifest = self.get_manifest(partition)
        try:
            reason = self._find_stale_reason(partition, manifest) if manifest else ""
            if manifest and not reason:
                return PartitionState("fresh")
            failure = self.store.read_failure(partition)
            if (
                failure
                and not self.get_blockers(partition)
                and failure["fingerprint"] == self.get_fingerprint(partition)
            ):
                return PartitionState("failed", failure["message"])
        except KoEduError as error:
            reason = str(error)
        return PartitionState("stale", reason) if manifest else PartitionState("missing")

    def _find_stale_reason(self, partition: AssetPartition, manifest: Manifest) -> str:
        if changed := find_changed_keys(manifest.settings, self.get_settings(partition)):
            return f"{format_truncated_list(changed)} changed"
        if blockers := self.get_blockers(partition):
            return f"{BLOCKED_REASON_PREFIX} {format_truncated_list(blockers)}"
        if changed := find_changed_keys(manifest.inputs, self.get_inputs(partition)):
            return f"{format_truncated_list(changed)} changed"
        return self.store.find_corrupt_file(manifest) or ""

    def needs_work(self, partition: AssetPartition) -> bool:
        """Return whether the partition is not fresh, or is fresh but incomplete."""
        if not self.get_state(partition).fresh:
            return True
        is_incomplete = self.graph.assets[partition.asset].hooks.is_incomplete
        return bool(is_incomplete and is_incomplete(self.get_metadata(partition)))

    def get_pending(self, partitions: Iterable[AssetPartition] | None = None) -> list[AssetPartition]:
        """Return those of `partitions` (default: all) that a run may have to materialize, in the given order."""
        pending: dict[AssetPartition, None] = {}
        for partition in self.graph.edges if partitions is None else partitions:
            if self.needs_work(partition) or any(parent in pending for parent in self.graph.edges[partition].parents):
                pending[partition] = None
        return list(pending)
