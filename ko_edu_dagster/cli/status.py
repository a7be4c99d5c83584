"""`ko-edu status`: what is fresh, why the rest is not, and what a run would cost."""

import json

import typer

from ko_edu_dagster.cli.console import print_line
from ko_edu_dagster.cli.options import AsJson, load_project

app = typer.Typer()


@app.command("status")
def print_status(context: typer.Context, as_json: AsJson = False) -> None:
    """Show which partitions are fresh, stale, failed or missing, why, and the judging that is left."""
    from ko_edu_dagster.build.snapshot import Snapshot
    from ko_edu_dagster.cli.summary import print_document_counts, print_partition_states
    from ko_edu_dagster.project.cost_estimate import estimate_workload
    from ko_edu_dagster.project.label_forecast import forecast_labels
    from ko_edu_dagster.project.status import get_status

    if as_json:
        print_line(json.dumps(get_status(context.obj), indent=1))
        return
    snapshot = Snapshot(load_project(context))
    print_partition_states(snapshot)
    print_document_counts(snapshot)
    print_line(f"\n{estimate_workload(snapshot)}")
    if forecast := forecast_labels(snapshot):
        print_line(str(forecast))
