"""Print a project's partition states, document counts and results."""

from collections import Counter

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import BLOCKED_REASON_PREFIX, Snapshot
from ko_edu_dagster.cli.console import print_line, print_table
from ko_edu_dagster.project.document_counts import collect_warnings, count_documents
from ko_edu_dagster.utils.progress import format_truncated_list

_MAX_NOTES = 10
_STATUSES = ("fresh", "stale", "failed", "missing")


def print_partition_states(snapshot: Snapshot) -> None:
    states = {partition: snapshot.get_state(partition) for partition in snapshot.graph.edges}
    counts = Counter[tuple[str, str]]((partition.asset, state.status) for partition, state in states.items())
    names = [asset.name for asset in snapshot.graph.ordered_assets]
    print_table(["asset", *_STATUSES], [[name, *(counts[name, status] for status in _STATUSES)] for name in names])
    print_line()
    # Root causes come first; the partitions that are only blocked by them share one line.
    partitions_by_cause: dict[str, list[AssetPartition]] = {}
    blocked = []
    for partition, state in states.items():
        if state.reason.startswith(BLOCKED_REASON_PREFIX):
            blocked.append(partition)
        elif state.reason:
            partitions_by_cause.setdefault(str(state), []).append(partition)
    for cause, partitions in partitions_by_cause.items():
        print_line(f"{format_truncated_list(partitions)}: {cause}")
    if blocked:
        print_line(f"{format_truncated_list(blocked)}: stale until the partitions before them are built")
    if partitions_by_cause or blocked:
        print_line()


def print_document_counts(snapshot: Snapshot) -> None:
    counts = {source_counts.source: source_counts.flatten() for source_counts in count_documents(snapshot)}
    names = list(next(iter(counts.values())))
    rows = [[source, *source_counts.values()] for source, source_counts in counts.items()]
    if len(rows) > 1:
        columns = ([source_counts[name] for source_counts in counts.values()] for name in names)
        rows.append(["all", *(None if None in column else sum(filter(None, column)) for column in columns)])
    print_table(["source", *names], rows)
    warnings = collect_warnings(snapshot)
    for warning in warnings[:_MAX_NOTES]:
        print_line(f"Note: {warning}")
    if len(warnings) > _MAX_NOTES:
        print_line(f"`ko-edu status --json` has {len(warnings) - _MAX_NOTES} more notes.")


def print_results(snapshot: Snapshot) -> None:
    print_line()
    print_document_counts(snapshot)
    print_line()
    for asset in snapshot.graph.ordered_assets:
        for label, path in asset.hooks.get_results(snapshot).items() if asset.hooks.get_results else ():
            print_line(f"{label + ':':<11} {path}")
