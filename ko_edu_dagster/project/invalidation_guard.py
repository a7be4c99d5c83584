"""Refuse a config change that would have many documents judged again, unless the user passes `--rejudge`."""

from ko_edu_dagster.build.manifest_store import Manifest
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.fingerprints import get_judge_fingerprint
from ko_edu_dagster.project.cost_estimate import estimate_workload, read_manifest_text_hashes

MAX_INVALIDATED_JUDGEMENTS = 10_000


def _has_outdated_documents(snapshot: Snapshot, shard: AssetPartition, manifest: Manifest) -> bool:
    """Return whether the stored `shard` is known to hold other documents than the config now assigns to it."""
    truncated_partitions = snapshot.graph.partitions["truncated"]
    if (truncated := AssetPartition("truncated", shard.source)) not in snapshot.graph.edges:
        # Its source was removed or renamed, which is known once every current source has been sampled.
        return all(map(snapshot.get_manifest, truncated_partitions))
    if not snapshot.get_state(truncated).fresh:
        return False
    return shard not in snapshot.graph.edges or manifest.inputs != snapshot.get_inputs(shard)


def _count_invalidated_judgements(snapshot: Snapshot, judge_fingerprint: str) -> dict[str, int]:
    """Return, by each stored shard's content hash, how many of its judgements the current config does not use."""
    counts: dict[str, int] = {}
    outdated: list[Manifest] = []
    for shard in snapshot.store.list_stored_partitions("annotations"):
        if not (manifest := snapshot.get_manifest(shard)):
            continue
        if manifest.settings["judge"] != judge_fingerprint:
            counts[manifest.content] = manifest.metadata["judged"]
        elif _has_outdated_documents(snapshot, shard, manifest) and not snapshot.store.find_corrupt_file(manifest):
            outdated.append(manifest)
    upper_bound = sum(counts.values()) + sum(manifest.metadata["judged"] for manifest in outdated)
    if outdated and upper_bound > MAX_INVALIDATED_JUDGEMENTS:
        used_hashes = {
            text_hash
            for sample in filter(None, map(snapshot.get_manifest, snapshot.graph.partitions["truncated"]))
            if not snapshot.store.find_corrupt_file(sample)
            for text_hash in read_manifest_text_hashes(snapshot, sample)
        }
        for manifest in outdated:
            text_hashes = read_manifest_text_hashes(snapshot, manifest)
            counts[manifest.content] = sum(text_hash not in used_hashes for text_hash in text_hashes)
    return counts


def guard_judgements(snapshot: Snapshot, *, rejudge: bool) -> None:
    """Raise KoEduError if the config invalidates over `MAX_INVALIDATED_JUDGEMENTS` that the judge would replace.

    Args:
        snapshot: The project.
        rejudge: Approve the change instead. The approval is stored, so it is needed once per change.
    """
    project = snapshot.project
    if (judge := project.get_judge_settings()).kind == "builtin":
        # It takes no GPU time, and an upgrade replaces its model.
        return
    judge_fingerprint = get_judge_fingerprint(judge)
    approved = project.pins.get_rejudge_approvals(judge_fingerprint)
    counts = _count_invalidated_judgements(snapshot, judge_fingerprint)
    counts = {content_hash: count for content_hash, count in counts.items() if content_hash not in approved}
    if (total := sum(counts.values())) <= MAX_INVALIDATED_JUDGEMENTS:
        return
    if rejudge:
        project.pins.approve_rejudge(judge_fingerprint, counts)
    elif (workload := estimate_workload(snapshot)).expects_cache_misses:
        raise KoEduError(
            f"The config change invalidates {total:,} cached judgements (limit {MAX_INVALIDATED_JUDGEMENTS:,}): "
            f"judge.model, the rubric or the input texts changed. {workload} To continue, use `ko-edu run --rejudge` "
            "(`rejudge` in the UI's launch options). The old judgements are kept, so undoing the change costs nothing."
        )
