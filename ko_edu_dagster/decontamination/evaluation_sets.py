"""Read evaluation sets into one table of items."""

import os
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ko_edu_dagster.decontamination.definitions import EvaluationSet
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.reading import read_source
from ko_edu_dagster.sources.rejection_summary import RejectionSummary

_COLUMN_HINT = "Name the columns of an item with --against-text, or with `text` under [[evaluation_set]]."


def read_evaluation_items(evaluation_sets: Sequence[EvaluationSet]) -> pl.DataFrame:
    """Return one row per item: `evaluation_set`, `item` (its id, else `file:row`) and `text` (a line per field).

    Raises:
        KoEduError: A set has no items, or none of the sets has one of the columns that they name.
    """
    frames = []
    found_columns: set[str] = set()
    for evaluation_set in evaluation_sets:
        set_frames = []
        for batch in _read_batches(evaluation_set):
            columns = _select_columns(evaluation_set, batch)
            found_columns.update(columns)
            set_frames.append(_make_items(batch, columns))
        if not any(map(len, set_frames)):
            raise KoEduError(f"Evaluation set {evaluation_set.name!r} has no items in {evaluation_set.source.path}.")
        items = pl.concat(set_frames)
        common_directory = os.path.commonprefix(items["file"].unique().to_list()).rpartition("/")[0]  # noqa: RUF071
        location = pl.format("{}:{}", pl.col("file").str.strip_prefix(f"{common_directory}/"), "row")
        # The files of one set often number their rows alike.
        item = pl.when(pl.col("id").is_not_null() & pl.col("id").is_unique()).then("id").otherwise(location)
        frames.append(items.select(evaluation_set=pl.lit(evaluation_set.name), item=item, text="text"))
    for evaluation_set in evaluation_sets:
        if missing := [name for name in evaluation_set.source.text if name not in found_columns]:
            raise KoEduError(f"{evaluation_set.source.path} has no column {missing[0]!r}. {_COLUMN_HINT}")
    return pl.concat(frames).rechunk()


def _read_batches(evaluation_set: EvaluationSet) -> list[Batch]:
    source, layouts = evaluation_set.source, evaluation_set.get_layouts()
    columns = source.text or tuple(dict.fromkeys(name for layout in layouts for name in layout))
    text = source.text or tuple(dict.fromkeys(layout[0] for layout in layouts))
    try:
        batches = list(read_source(replace(source, text=text), keep=columns, keep_blank=True))
    except KoEduError as error:
        message = str(error).replace("--text", "--against-text")
        raise KoEduError(f"Cannot read evaluation set {evaluation_set.name!r}: {message}") from None
    rejections = RejectionSummary()
    for batch in batches:
        rejections.add(batch)
    rejections.report_totals()
    return [batch for batch in batches if len(batch.documents)]


def _select_columns(evaluation_set: EvaluationSet, batch: Batch) -> Sequence[str]:
    present = [] if batch.columns is None else batch.columns.column_names
    if columns := [name for name in evaluation_set.source.text if name in present]:
        return columns
    for layout in () if evaluation_set.source.text else evaluation_set.get_layouts():
        if set(layout) <= set(present):
            return layout
    raise KoEduError(f"{batch.documents['file'][0]} is in no known layout of an evaluation set. {_COLUMN_HINT}")


def _make_items(batch: Batch, columns: Sequence[str]) -> pl.DataFrame:
    """Return `id`, `file`, `row` and `text`. If every column is a path through lists, each leaf is an item."""
    assert batch.columns is not None
    fields = pl.DataFrame(batch.columns.select(list(columns)))
    names = pl.DataFrame(batch.documents.select(["id", "file", "row"]))
    names = names.with_columns(pl.col("row").cast(pl.String))
    if all("." in field.name and field.dtype == pl.List for field in fields):
        leaves = pl.concat(
            names.with_columns(text=field.cast(pl.List(pl.String))).explode("text").with_columns(id=None)
            for field in fields
        )
        number = pl.int_range(1, pl.len() + 1).over("file", "row")
        items = leaves.with_columns(pl.col("id").cast(pl.String), row=pl.format("{}:{}", "row", number))
    else:
        lines = (
            field.cast(pl.List(pl.String)).list.join("\n") if field.dtype == pl.List else field.cast(pl.String)
            for field in fields
        )
        items = names.with_columns(text=pl.concat_str(lines, separator="\n", ignore_nulls=True))
    return items.with_columns(pl.col("text").str.strip_chars()).filter(pl.col("text") != "")
