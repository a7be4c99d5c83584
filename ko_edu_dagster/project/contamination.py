"""How much of each evaluation set a project's corpus contains."""

import polars as pl

from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.decontamination.summary import ContaminationCounter, EvaluationSetSummary
from ko_edu_dagster.project.row_filters import DROPPED_TABLE


def summarize_contamination(snapshot: Snapshot) -> list[EvaluationSetSummary]:
    """Return one summary per evaluation set, over every partition of `decontaminated`, all of which must be fresh."""
    partitions = snapshot.graph.partitions
    metadata = {str(partition.key): snapshot.get_metadata(partition) for partition in partitions["evaluation_sets"]}
    counter = ContaminationCounter((name, each["items"], each["too_short"]) for name, each in metadata.items())
    for partition in partitions["decontaminated"]:
        if snapshot.get_metadata(partition)["dropped"]:
            counter.add_drops(pl.read_parquet(snapshot.store.get_table_path(partition, DROPPED_TABLE), glob=False))
    return counter.get_summaries()
