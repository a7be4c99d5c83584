"""Materialize one partition: skip it if it is fresh, refuse if an input is not, and write its manifest last."""

from __future__ import annotations

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ko_edu_dagster.build.asset import Asset, BuildContext, BuildOptions, CheckResult, MaterializeResult
from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.progress import log

if TYPE_CHECKING:
    from ko_edu_dagster.project.project import Project


class FailedCheckError(KoEduError):
    """A blocking check failed. `checks` holds every result of the materialization."""

    def __init__(self, message: str, checks: Sequence[CheckResult]) -> None:
        super().__init__(message)
        self.checks = checks


def materialize_partition(
    project: Project, partition: AssetPartition, options: BuildOptions | None = None
) -> tuple[Manifest, bool]:
    """Bring `partition` up to date under its file lock.

    Args:
        project: The project, with the config that applies.
        partition: A partition of `project.graph`.
        options: The launch options; default: none set.

    Returns:
        The partition's manifest, and whether it had to be materialized.

    Raises:
        KoEduError: An input is not fresh or changed during the build, a gate has not passed, or the asset failed.
    """
    if partition not in project.graph.edges:
        raise KoEduError(f"The config no longer defines {partition}.")
    asset = project.graph.assets[partition.asset]
    hooks = asset.hooks
    lock_name = asset.name if hooks.shares_lock else str(partition)
    with project.store.lock(lock_name, f"{lock_name} is being built by another process; waiting for it."):
        if hooks.pin:
            hooks.pin(project, partition)
        if project.upstream_cache and Snapshot(project).find_modified_input(partition):
            project.upstream_cache = None
        snapshot = Snapshot(project)
        if not snapshot.needs_work(partition):
            return snapshot.get_fresh_manifest(partition), False
        settings, inputs = snapshot.get_settings(partition), snapshot.get_inputs(partition)
        context = BuildContext(snapshot, partition, options or BuildOptions())
        if hooks.check_gates:
            hooks.check_gates(context)
        if hooks.remove_obsolete:
            hooks.remove_obsolete(project)
        with _record_failure(snapshot, partition):
            result = asset.materialize(context)
            snapshot.require_unmodified_inputs(partition)
            _enforce_checks(asset, partition, result)
            manifest = project.store.commit(partition, settings, inputs, result, keep_old_files=hooks.keeps_old_files)
    for warning in manifest.warnings:
        log.warning(f"{partition}: {warning}")
    return manifest, True


def _enforce_checks(asset: Asset, partition: AssetPartition, result: MaterializeResult) -> None:
    """If a blocking check failed, delete the files, which users could otherwise read as results, and raise."""
    specs = {spec.name: spec for spec in asset.checks}
    if failures := [check.detail for check in result.checks if specs[check.name].blocking and not check.passed]:
        for path in result.files:
            path.unlink(missing_ok=True)
        raise FailedCheckError(f"{partition} failed its checks: {'; '.join(failures)}", result.checks)


@contextmanager
def _record_failure(snapshot: Snapshot, partition: AssetPartition) -> Iterator[None]:
    fingerprint = snapshot.get_fingerprint(partition)
    try:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise KoEduError(
                f"Not enough disk space to write {partition} ({error.strerror}). Free some disk space and run again; "
                "finished partitions and stored judgements are kept."
            ) from error
    except Exception as error:
        snapshot.store.record_failure(partition, fingerprint, str(error) or type(error).__name__)
        raise
