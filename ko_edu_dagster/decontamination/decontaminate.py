"""Decontaminate files, with no project."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from ko_edu_dagster.decontamination.definitions import DEFINITIONS, EvaluationSet
from ko_edu_dagster.decontamination.evaluation_sets import read_evaluation_items
from ko_edu_dagster.decontamination.index import ItemIndex
from ko_edu_dagster.decontamination.summary import ContaminationCounter, EvaluationSetSummary
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, Batch
from ko_edu_dagster.sources.input_names import get_input_names
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.sources.source import Input, Inputs, Source, to_string_list
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, from_numpy
from ko_edu_dagster.utils.parallel import map_ordered
from ko_edu_dagster.utils.progress import Progress
from ko_edu_dagster.writers.tables import open_table_writer

DROPPED_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("evaluation_set", pa.string()),
        ("item", pa.string()),
        ("overlap", pa.float64()),
        ("excerpt", pa.string()),
        ("file", pa.string()),
        ("row", pa.int64()),
    ]
)
_NAMED_PATH = re.compile(r"([\w-]+)=(.+)")


@dataclass
class DecontaminationSummary:
    evaluation_sets: list[EvaluationSetSummary]
    read: int = 0
    rejected: int = 0
    dropped: int = 0

    @property
    def kept(self) -> int:
        return self.read - self.rejected - self.dropped


def decontaminate(
    inputs: Inputs,
    output: Input,
    *,
    against: Inputs | Mapping[str, Input],
    against_text: str | Sequence[str] = (),
    against_format: str | None = None,
    text: str | Sequence[str] = (),
    format: str | None = None,
) -> DecontaminationSummary:
    """Drop the documents that contain an item of an evaluation set.

    Args:
        inputs: The corpus: paths, addresses or in-memory tables.
        output: The directory for `kept.parquet` and `dropped.parquet`.
        against: The evaluation sets. Each is an input, the name of a ready definition, or `NAME=INPUT`; a mapping
            from names to inputs also works.
        against_text: The columns of an item. Default: a known layout, else `text`.
        against_format: The format of `against`, where their file extension does not settle it.
        text: The columns that hold a document's text.
        format: The format of `inputs`, where their file extension does not settle it.

    Raises:
        KoEduError: An input cannot be read, an evaluation set has no items, or `output` overlaps an input.
    """
    paths, output_directory = to_string_list(inputs), Path(output).expanduser()
    if output_directory.exists() and not output_directory.is_dir():
        raise KoEduError(f"{output_directory} is a file. Name a directory for kept.parquet and dropped.parquet.")
    evaluation_sets = _parse_evaluation_sets(against, tuple(to_string_list(against_text)), against_format)
    for file_name in ("kept.parquet", "dropped.parquet"):
        refuse_overwrite(
            [*paths, *(each.source.path for each in evaluation_sets)], output_directory / file_name, format
        )
    batches = read_inputs(paths, text=to_string_list(text), keep="all", format=format)
    index = ItemIndex(read_evaluation_items(evaluation_sets))
    counter, summary = ContaminationCounter(index.count_items().iter_rows()), DecontaminationSummary([])

    def find_drops(batch: Batch) -> tuple[Batch, pl.DataFrame]:
        return batch, index.find_contaminated(combine_chunks(batch.documents["text"]))

    progress = Progress("Decontaminating")
    empty_schema = pa.schema(map(DOCUMENTS_SCHEMA.field, ("id", "text")))
    with (
        open_table_writer(output_directory / "dropped.parquet", DROPPED_SCHEMA) as write_dropped,
        open_table_writer(output_directory / "kept.parquet", empty_schema) as write_kept,
    ):
        for batch, drops in map_ordered(find_drops, batches):
            summary.read += len(batch.documents) + len(batch.rejected)
            summary.rejected += len(batch.rejected)
            summary.dropped += len(drops)
            kept = batch.columns
            if kept is not None and len(drops):
                counter.add_drops(drops)
                names = pl.DataFrame(batch.documents.select(["id", "file", "row"]))[drops["document"]]
                write_dropped(drops.hstack(names).select(DROPPED_SCHEMA.names).to_arrow().cast(DROPPED_SCHEMA))
                kept = kept.filter(from_numpy(~np.isin(np.arange(len(kept)), drops["document"].to_numpy())))
            if len(batch.documents):
                write_kept(kept)
            progress.advance(len(batch.documents))
    summary.evaluation_sets = counter.get_summaries()
    return summary


def _parse_evaluation_sets(
    against: Inputs | Mapping[str, Input], columns: tuple[str, ...], format: str | None
) -> list[EvaluationSet]:
    if isinstance(against, Mapping):
        paths = {name: to_string_list(path)[0] for name, path in against.items()}
    else:
        paths = {}
        references = to_string_list(against)
        for default_name, reference in zip(get_input_names(references), references, strict=True):
            name, path = default_name, reference
            if Source(reference).is_local and not Path(reference).exists():
                if reference in DEFINITIONS:
                    name, path = reference, DEFINITIONS[reference].path
                elif named := _NAMED_PATH.fullmatch(reference):
                    name, path = named[1], named[2]
                elif re.fullmatch(r"[\w-]+", reference):
                    raise KoEduError(f"{reference!r} is no path and no ready evaluation set: {', '.join(DEFINITIONS)}.")
            if paths.setdefault(name, path) != path:
                raise KoEduError(f"Two evaluation sets are named {name!r}. Give each a name of its own: NAME=INPUT.")
    if not paths:
        raise KoEduError("`against` is empty. Name at least one evaluation set.")
    ready_paths = {definition.path for definition in DEFINITIONS.values()}
    return [
        EvaluationSet(name, Source(path) if path in ready_paths else Source(path, columns, format=format))
        for name, path in paths.items()
    ]
