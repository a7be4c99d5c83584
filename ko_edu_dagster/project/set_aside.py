"""Withdraw the judgements of named shards, and detect the partitions that used withdrawn judgements."""

from collections.abc import Sequence

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import GREEDY, Sampling, get_judge_fingerprint, list_tombstone_files
from ko_edu_dagster.judge.settings import AGREEMENT_REPEAT_COUNT
from ko_edu_dagster.project.partitions import AUDIT, get_shard_path
from ko_edu_dagster.project.project import Project, ProjectPath
from ko_edu_dagster.utils.hashing import hash_json
from ko_edu_dagster.utils.progress import format_truncated_list


def _read_text_hashes(project: Project, shard: AssetPartition) -> list[str] | None:
    """Return the hashes of the texts in `shard`, or None if `truncated` has not written its file."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(get_shard_path(project, shard)) as file:
            return list(file.read(["text_hash"]).column(0).to_pylist())
    except (OSError, pa.ArrowException):
        return None


def hash_shard_tombstones(project: Project, fingerprint: str, shard: AssetPartition) -> str | None:
    """Return a hash of the set-aside records of the texts in `shard` under `fingerprint`, or None if there are none."""
    if not list_tombstone_files(project.judgements, fingerprint):
        return None
    from ko_edu_dagster.judge.judgement_cache import read_tombstones

    tombstones = read_tombstones(project.judgements, fingerprint, _read_text_hashes(project, shard) or [])
    return hash_json(sorted(tombstones)) if tombstones else None


def _resolve_shards(project: Project, name: str) -> list[AssetPartition]:
    all_shards = project.graph.partitions.get("annotations", [])
    shards = [shard for shard in all_shards if name in (shard.key, shard.source, str(shard))]
    if not shards:
        choices = format_truncated_list([shard.key for shard in all_shards]) or "none"
        raise KoEduError(f"{name!r} is not a shard, a judged source or {AUDIT}. The shards are: {choices}.")
    return shards


def set_aside_shards(shards: str | Sequence[str], *, project: ProjectPath = None) -> int:
    """Stop using the current judge's judgements of `shards`. They stay on disk, and the next run judges them again.

    Args:
        shards: Shard keys such as `web/0003`; source names, for all of their shards; or `judge_audit`.
        project: The project directory; default: the current project.

    Returns:
        The number of documents whose judgement was set aside.

    Raises:
        KoEduError: A name is unknown, or its shard has no documents yet. Nothing is set aside.
    """
    from ko_edu_dagster.judge.audit_store import AuditStore
    from ko_edu_dagster.judge.judgement_cache import set_aside_judgements

    opened, names = Project(project), [shards] if isinstance(shards, str) else list(shards)
    judge, hashes_by_shard = opened.get_judge_settings(), {}
    for shard in (shard for name in names if name != str(AUDIT) for shard in _resolve_shards(opened, name)):
        if (text_hashes := _read_text_hashes(opened, shard)) is None:
            raise KoEduError(f"The documents of {shard.key} are not sampled yet. Use `ko-edu run --until truncated`.")
        hashes_by_shard[shard] = text_hashes

    if str(AUDIT) in names:
        AuditStore(judge, opened.judgements).set_aside()
    fingerprint = get_judge_fingerprint(judge)
    # Readout's fallback and `judge_agreement` cache the same server's answers for these texts under other keys.
    repeats = (Sampling(judge.agreement_temperature, seed) for seed in range(1, AGREEMENT_REPEAT_COUNT + 1))
    other_fingerprints = {get_judge_fingerprint(judge, sampling) for sampling in (GREEDY, *repeats)} - {fingerprint}
    judgement_count = 0
    for text_hashes in hashes_by_shard.values():
        for other_fingerprint in other_fingerprints:
            set_aside_judgements(opened.judgements, other_fingerprint, text_hashes)
        judgement_count += set_aside_judgements(opened.judgements, fingerprint, text_hashes)
    return judgement_count
