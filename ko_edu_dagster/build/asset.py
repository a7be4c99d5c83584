"""The `@asset` decorator, and the types that an asset's declaration and materialize function use."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ko_edu_dagster.build.gpu_session import GpuSession
from ko_edu_dagster.build.partition import AssetPartition

if TYPE_CHECKING:
    from ko_edu_dagster.build.manifest_store import ManifestStore
    from ko_edu_dagster.build.snapshot import Snapshot
    from ko_edu_dagster.build.trace_spec import TraceSpec
    from ko_edu_dagster.project.project import Project

Columns = Mapping[str, tuple[str, str]]
"""The type and the Markdown description of each column."""
Metadata = dict[str, Any]
"""JSON-serializable values."""


@dataclass(frozen=True)
class Dependencies:
    """The upstream partitions of one partition. Lineage shows all of them."""

    parents: list[AssetPartition] = field(default_factory=list)
    """Direct inputs. The partition is stale while one of them is."""
    reads: list[AssetPartition] = field(default_factory=list)
    """Ancestors of `parents` whose files are also read."""
    gates: list[AssetPartition] = field(default_factory=list)
    """Materialized first, without determining the partition's content."""
    previous: AssetPartition | None = None
    """An earlier partition of the same asset, whose settings and inputs, and its own `previous`, this one also uses.

    It need not be materialized. One such edge stands for the inputs of all earlier partitions.
    """

    @property
    def inputs(self) -> list[AssetPartition]:
        return self.parents + self.reads


@dataclass(frozen=True)
class CheckSpec:
    """Declares a check. A failed `blocking` check fails the partition; any other failed check is a warning."""

    name: str
    description: str
    blocking: bool

    def make_result(self, passed: bool, detail: str) -> CheckResult:
        return CheckResult(self.name, passed, detail)


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class MaterializeResult:
    files: Sequence[Path]
    metadata: Metadata
    checks: Sequence[CheckResult] = ()
    """A declared check that does not apply to the partition has no result."""
    notes: Sequence[str] = ()
    """Warnings for the user, such as an unmet quota."""


@dataclass(frozen=True)
class BuildOptions:
    skip_audit: bool = False
    rejudge: bool = False
    gpu: GpuSession = field(default_factory=GpuSession)


@dataclass(frozen=True)
class BuildContext:
    """The argument of a materialize function. Every input of `partition` is fresh in `snapshot`."""

    snapshot: Snapshot
    partition: AssetPartition
    options: BuildOptions

    @property
    def project(self) -> Project:
        return self.snapshot.project

    @property
    def store(self) -> ManifestStore:
        return self.snapshot.store

    @property
    def gpu(self) -> GpuSession:
        return self.options.gpu


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Departures from the standard build lifecycle. Most assets pass `Hooks()`."""

    preflight: Callable[[Snapshot, list[AssetPartition]], None] | None = None
    """Raises before a run starts if the given pending partitions cannot be materialized."""
    pin: Callable[[Project, AssetPartition], None] | None = None
    """Persists one-time decisions that are among the settings. Runs before staleness is evaluated."""
    check_gates: Callable[[BuildContext], None] | None = None
    """Raises if the partition may not start. The error is not recorded as a failure of the partition."""
    remove_obsolete: Callable[[Project], None] | None = None
    """Deletes outputs that the config no longer defines. Also runs when a run has nothing to build."""
    hash_inputs: Callable[[Snapshot, AssetPartition], dict[str, str]] | None = None
    """Replaces the default, which is the content hash of every input."""
    is_incomplete: Callable[[Metadata], bool] | None = None
    """Whether a fresh partition with this metadata is materialized again by the next run."""
    summarize: Callable[[Metadata], Metadata] | None = None
    """Converts the manifest's metadata into what the UI shows."""
    get_results: Callable[[Snapshot], Mapping[str, Path]] | None = None
    """The fresh outputs that `ko-edu run` prints, by label."""
    uses_judge: bool = False
    """The asset takes the launch options `skip_audit` and `rejudge`."""
    is_retryable: bool = False
    """Failures may be transient, so the daemon retries them."""
    max_attempts: int = 1
    """How often `ko-edu run` attempts a partition."""
    shares_lock: bool = False
    """Its partitions write to the same directory, so only one is materialized at a time."""
    keeps_old_files: bool = False
    """The files of earlier materializations are not deleted."""


@dataclass(frozen=True, kw_only=True)
class Partitioning:
    get_keys: Callable[[Project], Sequence[str | None]]
    """`[None]` for an unpartitioned asset. With no keys, the asset is not in the graph."""
    by_source: bool
    """Whether each key starts with a source's name."""


@dataclass(frozen=True, kw_only=True)
class Asset:
    """An asset's declaration. `asset` documents the fields."""

    name: str
    group: str
    kinds: set[str]
    description: str
    columns: Columns | Callable[[Project], Columns]
    row_count_key: str | None
    checks: Sequence[CheckSpec]
    code_version: int
    pool: str | Callable[[Project, AssetPartition], str]
    partitions: Partitioning
    dependencies: Callable[[Project, AssetPartition], Dependencies]
    settings: Callable[[Snapshot, AssetPartition], Metadata]
    trace: TraceSpec | None
    hooks: Hooks
    materialize: Callable[[BuildContext], MaterializeResult]

    def get_columns(self, project: Project) -> Columns:
        return self.columns(project) if callable(self.columns) else self.columns

    def get_pool(self, project: Project, partition: AssetPartition) -> str:
        return self.pool(project, partition) if callable(self.pool) else self.pool


def asset(
    *,
    name: str,
    group: str,
    kinds: set[str],
    description: str,
    columns: Columns | Callable[[Project], Columns],
    row_count_key: str | None,
    checks: Sequence[CheckSpec],
    code_version: int,
    pool: str | Callable[[Project, AssetPartition], str],
    partitions: Partitioning,
    dependencies: Callable[[Project, AssetPartition], Dependencies],
    settings: Callable[[Snapshot, AssetPartition], Metadata],
    trace: TraceSpec | None,
    hooks: Hooks,
) -> Callable[[Callable[[BuildContext], MaterializeResult]], Asset]:
    """Declare an asset; the decorated function materializes one partition. Every argument is required.

    `ko-edu status` imports every declaration, so an asset's module imports Polars, Arrow and numba inside functions.

    Args:
        name: The asset key, and its directory under `build/`.
        group: Its group in the UI's lineage view.
        kinds: The technologies that the UI shows as tags.
        description: Its grain, in Markdown: what one row is.
        columns: The schema of its main table, or a function of the project that returns it.
        row_count_key: The metadata key that holds a partition's row count, or None.
        checks: The checks that the function may return a result for.
        code_version: Raise it when the same settings and inputs give different content.
        pool: `"cpu"` or `"gpu"`, or a function of the project and the partition that returns one.
        partitions: Its partition keys.
        dependencies: Returns the upstream partitions of a partition. Assets may not depend on themselves.
        settings: Returns the values that make a partition stale when they change.
        trace: How the asset appears in a document's trace, or None if it does not.
        hooks: Departures from the standard lifecycle.
    """
    fields = dict(locals())
    return lambda materialize: Asset(materialize=materialize, **fields)
