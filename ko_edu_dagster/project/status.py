"""A project's state as JSON-serializable data."""

from dataclasses import asdict
from typing import Any

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.cost_estimate import estimate_workload
from ko_edu_dagster.project.document_counts import collect_warnings, count_documents
from ko_edu_dagster.project.label_forecast import forecast_labels
from ko_edu_dagster.project.project import Project, ProjectPath


def get_status(project: ProjectPath = None) -> dict[str, Any]:
    """Return what `ko-edu status --json` prints.

    Args:
        project: The project directory; default: found as the command finds it.

    Returns:
        `partitions` (each one's status and reason), `sources` (document counts), `notes`,
        `label_forecast` (the effect of ten times the labels, or None) and `judge` (the work left).
    """
    snapshot = Snapshot(Project(project))
    workload, forecast = estimate_workload(snapshot), forecast_labels(snapshot)
    return {
        "format": 1,
        "partitions": [
            {"asset": partition.asset, "partition": partition.key, **asdict(snapshot.get_state(partition))}
            for partition in snapshot.graph.edges
        ],
        "sources": [asdict(counts) for counts in count_documents(snapshot)],
        "notes": collect_warnings(snapshot),
        "label_forecast": forecast and {**forecast.curve["forecast"], "hours": forecast.hours},
        "judge": {
            "documents": workload.document_count,
            "exact": workload.is_exact,
            "likely": workload.expects_cache_misses,
            "unknown_sources": workload.uncounted_sources,
            "trials": workload.calibration_request_count,
            "rate": workload.documents_per_second,
            "rate_measured": workload.is_rate_measured,
            "hours": workload.hours,
        },
    }
