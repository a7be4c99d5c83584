"""Export files, with no project."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pydantic import ValidationError

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.pipeline import export_tables
from ko_edu_dagster.export.settings import ExportSettings, check_weights
from ko_edu_dagster.export.shards import check_output_directory
from ko_edu_dagster.export.staging import append_carried_columns
from ko_edu_dagster.export.tokenizer import load_export_tokenizer
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.input_names import get_input_names
from ko_edu_dagster.sources.reading import read_inputs, refuse_overwrite
from ko_edu_dagster.sources.source import Input, Inputs, to_string_list
from ko_edu_dagster.utils.locks import hold_lock
from ko_edu_dagster.utils.progress import log

MAX_SOURCE_COUNT = 1000
"""Further values of a `source` column count under the name of their input."""


def export_corpus(
    inputs: Inputs,
    output: Input,
    *,
    tokenizer: Input,
    output_format: str = "megatron",
    tokens: int | None = None,
    weights: Mapping[str, float] | None = None,
    min_score: float | Mapping[str, float] | None = None,
    max_epochs: int = 1,
    seed: int = 0,
    shard_tokens: int = ExportSettings.model_fields["shard_tokens"].default,
    eos_token: str | None = None,
    text: str | Sequence[str] = (),
    format: str | None = None,
) -> dict[str, Any]:
    """Mix, shuffle and tokenize documents into shards.

    A document's source is its `source` column, else the name of its input. Its score is its `score` column.

    Args:
        inputs: Paths, addresses or in-memory tables.
        output: The directory for the shards and `manifest.json`. An export in it is resumed or replaced.
        tokenizer: A Hub model (`NAME` or `NAME@REVISION`), a directory, a `tokenizer.json`, or `"bytes"`.
        output_format: `megatron`, `nanotron`, `parquet` or `jsonl`.
        tokens: The budget, which takes each source's best documents first. Default: every document once.
        weights: The share of the tokens by source. Sources without one divide the remainder by their size.
        min_score: The lowest score to export, for all sources or by source; the key `"*"` is for all others.
        max_epochs: How often a document may appear, to fill its source's share.
        seed: The seed of the shuffle, and of the choice among equal scores.
        shard_tokens: The tokens after which a shard ends.
        eos_token: The end-of-text token. Default: the tokenizer's own.
        text: The columns that hold a document's text.
        format: The format of `inputs`, where their file extension does not settle it.

    Returns:
        The manifest, with `documents`, `tokens`, `shortfall`, `sources` and `shards`.

    Raises:
        KoEduError: An argument is invalid, an input or the tokenizer cannot be read, or no document is selected.
    """
    try:
        settings = ExportSettings(
            tokenizer=os.fspath(tokenizer),
            format=output_format,
            tokens=tokens,
            max_epochs=max_epochs,
            seed=seed,
            shard_tokens=shard_tokens,
            eos_token=eos_token,
        )
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0]).replace("format", "output_format")
        raise KoEduError(f"Invalid {name}: {problem['msg'].removeprefix('Value error, ')}.") from None
    weights = dict(weights or {})
    min_scores = dict(min_score) if isinstance(min_score, Mapping) else {} if min_score is None else {"*": min_score}
    if not all(map(math.isfinite, min_scores.values())):
        raise KoEduError(f"min_score must be a finite number, not {min_score}.")
    if any(weights.values()):
        check_weights(weights)
    paths, directory = to_string_list(inputs), Path(output).expanduser()
    if not paths:
        raise KoEduError("There is nothing to export. Name at least one input.")
    check_output_directory(directory)
    refuse_overwrite(paths, directory / "shard-00000.parquet", format)
    keep: Any = "all" if EXPORT_FORMATS[settings.format].stores_text else ("source", "score")
    text = to_string_list(text)
    readers = [read_inputs([path], text=text, keep=keep, format=format) for path in paths]
    loaded_tokenizer = load_export_tokenizer(settings.tokenizer, eos_token)
    tables = _read_documents(dict(zip(get_input_names(paths), readers, strict=True)), weights, min_scores)
    with hold_lock(directory / ".lock", f"Waiting for another export to {directory}"):
        manifest = export_tables(tables, directory, settings, loaded_tokenizer, weights)
    for warning in manifest["warnings"]:
        log.warning(warning)
    return manifest


def _read_documents(
    readers: Mapping[str, Iterator[Batch]], weights: Mapping[str, float], min_scores: Mapping[str, float]
) -> Iterator[pa.Table]:
    """Yield the documents that reach their minimum score, in the columns that `export_tables` takes."""
    named_sources = {*weights, *min_scores} - {"*"}
    source_names: dict[str, None] = {}
    for input_name, batches in readers.items():
        for batch in batches:
            if not len(batch.documents):
                continue
            sources = _get_column(batch, "source", pl.String).fill_null(input_name)
            for name in sources.unique(maintain_order=True):
                if input_name not in named_sources and (len(source_names) < MAX_SOURCE_COUNT or name in named_sources):
                    source_names[name] = None
            is_known = pl.col("source").is_in([] if input_name in named_sources else list(source_names))
            frame = pl.DataFrame({"source": sources, "score": _get_column(batch, "score", pl.Float64).fill_nan(None)})
            frame = frame.with_columns(source=pl.when(is_known).then("source").otherwise(pl.lit(input_name)))
            source_names |= dict.fromkeys(frame["source"].unique(maintain_order=True))

            minimum = frame["source"].replace_strict(min_scores, default=min_scores.get("*"), return_dtype=pl.Float32)
            if (is_unscored := minimum.is_not_null() & frame["score"].is_null()).any():
                document_id = batch.documents["id"][is_unscored.arg_true()[0]]
                raise KoEduError(f"min_score is set, but document {document_id} has no numeric `score` column.")
            table = frame.to_arrow().add_column(0, "id", batch.documents["id"])
            table = append_carried_columns(table.append_column("text", batch.documents["text"]), batch.columns)
            # In float32, since a stored float32 of 2.3 is below the float64 2.3.
            is_included = (frame["score"].cast(pl.Float32) >= minimum).fill_null(True) & ~frame["source"].is_in(
                [name for name, weight in weights.items() if not weight]
            )
            yield table if is_included.all() else table.filter(is_included.to_arrow())
    if unknown := sorted(named_sources - source_names.keys()):
        raise KoEduError(f"There is no source {unknown[0]!r}. The sources are: {', '.join(list(source_names)[:40])}.")


def _get_column(batch: Batch, name: str, dtype: type[pl.DataType]) -> pl.Series:
    """Return the input's column `name` as `dtype`, with null where it is absent or not convertible."""
    if batch.columns is not None and name in batch.columns.column_names:
        values = pl.Series(batch.columns[name])
        if not values.dtype.is_nested():
            return values.cast(dtype, strict=False)
    return pl.Series(name, dtype=dtype).extend_constant(None, len(batch.documents))
