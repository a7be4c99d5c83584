"""Estimate how many documents the judge still has to score, and how long that takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot, find_changed_keys
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import Sampling, get_edge_case_path, get_judge_fingerprint
from ko_edu_dagster.judge.settings import AGREEMENT_REPEAT_COUNT, JudgeSettings
from ko_edu_dagster.project.config import SourceConfig
from ko_edu_dagster.project.partitions import AGREEMENT, AUDIT, get_shard_path, get_source_partitions
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.utils.progress import format_duration, format_truncated_list

_ASSUMED_DOCUMENTS_PER_SECOND = 14.0
"""The goal of 504,096 documents in ten hours on an RTX 5090. Used until a shard has been timed."""
_BUILTIN_DOCUMENTS_PER_SECOND = 10_000.0
_QUOTA_KEYS = {"annotate", "quota_scale"}


@dataclass(frozen=True)
class Workload:
    document_count: int
    """An upper bound unless `is_exact`."""
    is_exact: bool
    expects_cache_misses: bool
    """False if the documents that are still to be sampled have probably been judged before."""
    uncounted_sources: list[str]
    """Large sources with no quota that have not been read yet."""
    calibration_request_count: int
    """The maximum number of judgements that the audit and the agreement sample add."""
    documents_per_second: float
    is_rate_measured: bool

    @property
    def hours(self) -> float:
        return self.document_count / self.documents_per_second / 3600

    def __str__(self) -> str:
        rate, seconds = self.documents_per_second, self.hours * 3600
        basis = "the measured" if self.is_rate_measured else "an assumed"
        rate_text = f"{basis} {rate:,.{0 if rate >= 100 else 1}f} a second"
        duration = f" ({format_duration(seconds)} at {rate_text})" if seconds >= 1 else ""
        uncounted = format_truncated_list(self.uncounted_sources)
        amounts = {
            f"{'' if self.is_exact else 'up to '}{self.document_count:,} documents{duration}": self.document_count,
            f"every document of {uncounted} (counted once read)": self.uncounted_sources,
            f"up to {self.calibration_request_count:,} for the audit and agreement": self.calibration_request_count,
        }
        summary = "; ".join(text for text, amount in amounts.items() if amount)
        if not summary:
            return "Nothing is left to judge."
        is_cached = (self.document_count or self.uncounted_sources) and not self.expects_cache_misses
        return f"To judge: {summary}." + (" Probably the documents are all judged already." if is_cached else "")


def has_judgements(project: Project, judge: JudgeSettings, sampling: Sampling | None = None) -> bool:
    """Return whether the project stores a judgement or passed audit of `judge`, under `sampling` if that is given."""
    directory = project.judgements / get_judge_fingerprint(judge, sampling)
    return any(directory.glob("*.log")) or any(directory.glob("audit-*.json"))


def _read_text_hashes(paths: Iterable[Path]) -> list[str]:
    import polars as pl

    return [value for path in paths for value in pl.read_parquet(path, columns=["text_hash"], glob=False).to_series()]


def read_manifest_text_hashes(snapshot: Snapshot, manifest: Manifest) -> list[str]:
    """Return the `text_hash` column of every file of `manifest`, which is of `truncated` or `annotations`."""
    return _read_text_hashes(snapshot.store.root / name for name in manifest.files)


def _count_cache_misses(snapshot: Snapshot, text_hashes: list[str]) -> int:
    from ko_edu_dagster.judge.judgement_cache import MAX_ATTEMPTS, look_up_judgements

    project, distinct_hashes = snapshot.project, set(text_hashes)
    fingerprint = get_judge_fingerprint(project.get_judge_settings())
    cached = look_up_judgements(project.judgements, fingerprint, list(distinct_hashes))
    exhausted = (text_hash for text_hash, reasons in cached.failures.items() if len(reasons) >= MAX_ATTEMPTS)
    return len(distinct_hashes.difference(cached.judgements, exhausted))


def _get_max_document_count(snapshot: Snapshot, source: SourceConfig) -> int | None:
    """Return a bound on the documents that `source` sends to the judge, or None if counting would be slow."""
    config = snapshot.project.config
    for asset, key in (("deduplicated", "kept"), ("documents", "documents")):
        if snapshot.are_fresh(partitions := get_source_partitions(source, asset)):
            return config.count_sample(source, sum(snapshot.get_metadata(partition)[key] for partition in partitions))
    if (quota := config.get_quota(source)) is not None:
        return quota

    from ko_edu_dagster.sources.row_count import estimate_max_document_count

    document_count = estimate_max_document_count(replace(snapshot.project.get_source(source), parts=1))
    return None if document_count is None else config.count_sample(source, document_count)


def _has_unchanged_texts(snapshot: Snapshot, source: SourceConfig, truncated: Manifest) -> bool:
    """Return whether `source` still yields the texts that the manifest `truncated` sampled from."""
    ignored_keys = ("parts", *(() if source.is_remote else ("path",)))
    for partition in get_source_partitions(source, "documents"):
        if manifest := snapshot.get_manifest(partition):
            try:
                changed_keys = set(find_changed_keys(manifest.settings, snapshot.get_settings(partition)))
            except KoEduError:
                return False
            if changed_keys.difference(ignored_keys) or truncated.inputs.get(str(partition)) != manifest.content:
                return False
    return True


def _estimate_source_workload(snapshot: Snapshot, source: SourceConfig) -> tuple[int | None, bool]:
    """Return `(max_document_count, expects_cache_misses)` for a `source` whose `truncated` partition is not fresh."""
    project, partition = snapshot.project, AssetPartition("truncated", source.name)
    max_count, manifest = _get_max_document_count(snapshot, source), snapshot.get_manifest(partition)
    if not manifest or snapshot.store.find_corrupt_file(manifest):
        return max_count, not (
            has_judgements(project, project.get_judge_settings())
            and project.pins.has_sample(source, project.config.get_quota(source))
        )
    changed_keys = set(find_changed_keys(manifest.settings, snapshot.get_settings(partition))) - {"shard_size"}
    if (
        max_count is not None
        and changed_keys
        <= _QUOTA_KEYS
        | ({"select"} if (manifest.settings["select"], source.select) == ("random", "uncertain") else set())
        and not snapshot.get_blockers(partition)
        and manifest.inputs == snapshot.get_inputs(partition)
    ):
        # From the same documents, the previous sample is a prefix of the new one.
        resampled = read_manifest_text_hashes(snapshot, manifest)[:max_count]
        return max_count - len(resampled) + _count_cache_misses(snapshot, resampled), True
    return max_count, bool(
        changed_keys
        or not _has_unchanged_texts(snapshot, source, manifest)
        or _count_cache_misses(snapshot, read_manifest_text_hashes(snapshot, manifest))
    )


def _measure_rate(snapshot: Snapshot, judge_fingerprint: str) -> float | None:
    """Return the documents per second over the shards that this judge has scored, or None if there are none."""
    timed_shards = [
        manifest.metadata
        for manifest in filter(None, map(snapshot.get_manifest, snapshot.graph.partitions["annotations"]))
        if manifest.settings["judge"] == judge_fingerprint and manifest.metadata["documents_per_second"]
    ]
    seconds = sum(metadata["seconds"] for metadata in timed_shards)
    return (
        sum(metadata["documents"] - metadata["cache_hits"] for metadata in timed_shards) / seconds if seconds else None
    )


def estimate_judge_rate(snapshot: Snapshot) -> tuple[float, bool]:
    """Return the judge's documents per second, and whether that is measured rather than assumed."""
    judge = snapshot.project.get_judge_settings()
    if measured_rate := _measure_rate(snapshot, get_judge_fingerprint(judge)):
        return measured_rate, True
    return _BUILTIN_DOCUMENTS_PER_SECOND if judge.kind == "builtin" else _ASSUMED_DOCUMENTS_PER_SECOND, False


def _count_calibration_requests(judge: JudgeSettings, pending: list[AssetPartition]) -> int:
    mode_count = 0 if judge.kind == "builtin" else 2 if judge.mode == "readout" else 1
    case_count = len(get_edge_case_path(judge).read_bytes().splitlines()) if judge.audit and AUDIT in pending else 0
    sample_size = judge.agreement_sample if AGREEMENT in pending else 0
    run_count = (mode_count and mode_count + AGREEMENT_REPEAT_COUNT) + len(judge.compare)
    return case_count * mode_count * (len(judge.urls) or 1) + sample_size * run_count


def estimate_workload(snapshot: Snapshot, partitions: list[AssetPartition] | None = None) -> Workload:
    """Return the judging that materializing `partitions` (default: all) takes, net of cached judgements."""
    project, pending = snapshot.project, snapshot.get_pending(partitions)
    shards_by_source: dict[str, list[AssetPartition]] = {}
    for partition in pending:
        if partition.asset == "annotations":
            shards_by_source.setdefault(partition.source, []).append(partition)
    exact_count, bounded_count, expects_cache_misses = 0, 0, False
    uncounted_sources, text_hashes = [], []
    for name, shards in shards_by_source.items():
        source = project.sources[name]
        if snapshot.get_state(AssetPartition("truncated", name)).fresh:
            for shard in shards:
                if snapshot.get_state(shard).fresh:
                    exact_count += snapshot.get_metadata(shard)["retryable_count"]
                else:
                    text_hashes += _read_text_hashes([get_shard_path(project, shard)])
            continue
        max_count, source_has_misses = _estimate_source_workload(snapshot, source)
        expects_cache_misses |= source_has_misses and max_count != 0
        if max_count is None:
            uncounted_sources.append(name)
        else:
            capacity = (
                max_count if project.config.get_quota(source) is None else len(shards) * project.config.judge.shard_size
            )
            bounded_count += min(max_count, capacity)
    exact_count += _count_cache_misses(snapshot, text_hashes) if text_hashes else 0
    judge = project.get_judge_settings()
    documents_per_second, is_rate_measured = estimate_judge_rate(snapshot)
    return Workload(
        document_count=exact_count + bounded_count,
        is_exact=not bounded_count,
        expects_cache_misses=expects_cache_misses or exact_count > 0,
        uncounted_sources=uncounted_sources,
        calibration_request_count=_count_calibration_requests(judge, pending),
        documents_per_second=documents_per_second,
        is_rate_measured=is_rate_measured,
    )
