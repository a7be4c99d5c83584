"""The ids that documents have without masking. Pins hold these, so they survive any change in what is masked."""

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.project.document_ids import format_document_ids
from ko_edu_dagster.project.partitions import get_source_partitions


def restore_input_ids(snapshot: Snapshot, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with every `id` that masking replaced set to its unmasked value.

    Args:
        snapshot: The project, in which the `documents` of these rows are fresh.
        rows: Has `source`, `id`, `part` and `row`.
    """
    replaced = [
        _read_replaced_ids(snapshot, name)
        for name in rows["source"].unique()
        if any(snapshot.get_metadata(part)["masked"] for part in _get_parts(snapshot, name))
    ]
    if not replaced:
        return rows
    location = {name: rows.schema[name] for name in ("source", "part", "row")}
    input_ids = pl.concat(replaced).cast(pl.Schema(location))
    joined = rows.join(input_ids, on=list(location), how="left", maintain_order="left")
    return joined.with_columns(id=pl.coalesce("input_id", "id")).drop("input_id")


def _get_parts(snapshot: Snapshot, source_name: str) -> list[AssetPartition]:
    return get_source_partitions(snapshot.project.sources[source_name], "documents")


def _read_replaced_ids(snapshot: Snapshot, source_name: str) -> pl.DataFrame:
    """Return `source`, `part`, `row` and `input_id` of the source's documents whose key was replaced."""
    keys = pl.concat(
        pl.read_parquet(snapshot.get_files(part)[0], columns=["input_key"], glob=False)
        .select(key="input_key", part=pl.lit(part.index), row=pl.int_range(pl.len()))
        .drop_nulls("key")
        for part in _get_parts(snapshot, source_name)
    )
    input_ids = format_document_ids(source_name, keys.with_columns(occurrence=pl.col("key").cum_count().over("key")))
    return keys.drop("key").with_columns(source=pl.lit(source_name), input_id=input_ids)
