"""The one reader for every input."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.column_errors import describe_missing_columns, suggest_text_paths
from ko_edu_dagster.sources.columns import DEFAULT_URL_PATHS, Columns, ColumnSelector
from ko_edu_dagster.sources.file_discovery import find_test_files, list_local_files, would_list
from ko_edu_dagster.sources.file_reader import inspect_file_head, read_whole_files
from ko_edu_dagster.sources.formats.registry import find_format, get_extension, get_input_format, require_format
from ko_edu_dagster.sources.partitioning import select_part_of_files, select_part_of_sample
from ko_edu_dagster.sources.rejection_summary import RejectionSummary
from ko_edu_dagster.sources.sampling import compute_spread_order, sample_spans
from ko_edu_dagster.sources.source import (
    COMMON_CRAWL_PREFIX,
    HUB_PREFIX,
    InputFile,
    Inputs,
    Source,
    TableInput,
    to_string_list,
)
from ko_edu_dagster.sources.span_selection import read_selections
from ko_edu_dagster.sources.types import BATCH_BYTES, BATCH_ROWS
from ko_edu_dagster.utils.arrow_buffers import make_string_scalar
from ko_edu_dagster.utils.progress import log


def read_source(
    source: Source,
    *,
    keep: ColumnSelector = (),
    keep_blank: bool = False,
    checkpoint: Path | None = None,
    counts: Path | None = None,
) -> Iterator[Batch]:
    """Read a source's documents in order, in batches of a few MB.

    Args:
        source: What to read.
        keep: The input columns to return in `Batch.columns`.
        keep_blank: Return a row without text as the document "" instead of rejecting it.
        checkpoint: A directory for downloaded data, so that a repeated read fetches only what is missing.
        counts: A directory in which the parts of a source with `take` share their document counts. It is valid while
            the source's files do not change. Without it, each part counts the whole sample.
    """
    if source.path.startswith(COMMON_CRAWL_PREFIX):
        from ko_edu_dagster.sources.commoncrawl.dumps import read_dump

        return (_attach_page_columns(batch, keep) for batch in read_dump(source, checkpoint, counts))
    files = list_source_files(source, warn=not source.part)
    return _merge_small_batches(_read_part(files, source, make_columns(source, keep, keep_blank), checkpoint, counts))


def _read_part(
    files: Sequence[InputFile], source: Source, columns: Columns, checkpoint: Path | None, counts: Path | None
) -> Iterator[Batch]:
    interval = Fraction(source.part, source.parts), Fraction(source.part + 1, source.parts)
    with ExitStack() as cleanup:
        # A sample is read twice: once to count its documents, and once to return them.
        if source.is_remote and (checkpoint or source.take):
            from ko_edu_dagster.sources.range_cache import cache_ranges_on_disk

            directory = checkpoint or Path(cleanup.enter_context(TemporaryDirectory(prefix="ko-edu-")))
            files = [cache_ranges_on_disk(file, directory, source.revision) for file in files]
        if source.take is None:
            yield from read_selections(select_part_of_files(files, columns, interval), columns)
        elif source.take and files:
            sample = sample_spans(files, columns, source, counts)
            yield from read_selections(select_part_of_sample(sample, interval), columns)


def read_inputs(
    inputs: Inputs,
    *,
    text: Sequence[str] = (),
    keep: ColumnSelector = (),
    keep_blank: bool = False,
    format: str | None = None,
    exclude_test_split: bool = False,
) -> Iterator[Batch]:
    """Read a command's inputs. Every document gets an id, and rejected and blank rows are logged.

    Args:
        inputs: Paths or in-memory tables.
        text: The column paths that are joined into the text; default: `text`.
        keep: The input columns to return in `Batch.columns`.
        keep_blank: Return a row without text as the document "" instead of rejecting it.
        format: The input format, where the file extension does not determine it.
        exclude_test_split: In a directory that has both train and test files, skip the test files.
    """
    sources = [replace(source, exclude_test_split=exclude_test_split) for source in make_sources(inputs, text, format)]
    streams = [read_source(source, keep=keep, keep_blank=keep_blank) for source in sources]
    return _log_rejections(batch for stream in streams for batch in stream)


def read_files(files: Iterable[InputFile], columns: Columns) -> Iterator[Batch]:
    """Read `columns` from some of the `files` that `list_source_files` returned."""
    return _merge_small_batches(read_whole_files(files, columns))


def make_sources(inputs: Inputs, text: Sequence[str], format: str | None = None) -> list[Source]:
    """Return a `Source` for each of a command's `inputs`. The arguments are those of `read_inputs`."""
    if not (paths := to_string_list(inputs)):
        raise KoEduError("Name at least one input.")
    text_paths, extension_counts = tuple(to_string_list(text)), Counter(map(get_extension, paths))
    sources = [
        Source(path, text_paths, format=format, has_siblings=extension_counts[get_extension(path)] > 1)
        for path in paths
    ]
    # With one of several text columns misspelt, reading would succeed.
    if len(text_paths) > 1:
        for source in sources:
            check_source_readable(source)
    return sources


def make_columns(source: Source, keep: ColumnSelector = (), keep_blank: bool = False) -> Columns:
    """Return the columns of `source` with their defaults. `keep` and `keep_blank` are those of `read_source`."""
    url_paths = (source.url,) if source.url else DEFAULT_URL_PATHS
    return Columns(tuple(source.text) or ("text",), tuple(source.id) or ("id",), keep, keep_blank, url_paths)


def refuse_overwrite(inputs: Inputs, output: Path, format: str | None = None) -> None:
    """Raise `KoEduError` if `output`, a file or directory, is one of `inputs`, contains one, or would become one."""
    written_file = output if output.suffix and not output.is_dir() else output / "part.parquet"
    output_exists, resolved_output = output.exists(), output.resolve()
    for path in to_string_list(inputs):
        if not Source(path).is_local:
            continue
        # Any format lists the files of unknown extension, which the caller's `--format` may select.
        for file in list_local_files(path, format or "text") if output_exists else ():
            if file.samefile(output) or (output.is_dir() and file.resolve().is_relative_to(resolved_output)):
                relation = "holds" if output.is_dir() else "is"
                raise KoEduError(f"The output {output} {relation} the input {file}. Write it somewhere else.")
        if would_list(path, written_file, format):
            raise KoEduError(f"The output {output} would be read as part of the input {path}. Write it somewhere else.")


def check_source_readable(source: Source, carried_columns: Sequence[str] = ()) -> None:
    """Read the start of a few files of `source`.

    Raises:
        KoEduError: The source does not open, or lacks its text, id or URL columns or one of `carried_columns`.
    """
    if source.path.startswith(COMMON_CRAWL_PREFIX):
        from ko_edu_dagster.sources.commoncrawl.dumps import check_dump

        check_dump(source)
        return
    files, columns = list_source_files(source), make_columns(source, carried_columns)
    paths_by_key = {"text": columns.text, "id": source.id, "url": [source.url] if source.url else []}
    paths_by_key["columns"] = carried_columns
    missing_paths = {path for paths in paths_by_key.values() for path in paths}
    column_names: dict[str, object] = {}
    sampled_indices = compute_spread_order(len(files), 1 if source.is_remote else 14, 0).tolist()
    for index in sorted({0, len(files) - 1, *sampled_indices}):
        for validator in inspect_file_head(files[index], columns, missing_paths):
            missing_paths -= validator.found_paths
            column_names |= validator.column_names
    for key, paths in paths_by_key.items():
        if column_names and (missing := [path for path in paths if path in missing_paths]):
            remedy = suggest_text_paths([]) if key == "text" else f"Correct `{key}` in ko-edu.toml."
            raise KoEduError(f"{describe_missing_columns(source.path, missing, column_names)} {remedy}")


def list_source_files(source: Source, warn: bool = False) -> list[InputFile]:
    """List the files of a local, Hub or in-memory `source` in reading order. With `warn`, log the skipped files."""
    if source.format is not None:
        get_input_format(source.format)
    if isinstance(source.path, TableInput):
        from ko_edu_dagster.sources.formats.table import make_table_file

        return [make_table_file(source.path)]
    if source.path.startswith(HUB_PREFIX):
        from ko_edu_dagster.sources.hub.files import list_hub_files

        files = list_hub_files(source)
    else:
        is_named = Path(source.path).expanduser().is_file()
        paths = list_local_files(source.path, source.format, warn=warn)
        files = [_make_local_file(path, source.format, is_named) for path in paths]
    if source.exclude_test_split and "*" not in source.path and len(files) > 1:
        directory = os.path.commonpath([file.name for file in files])
        relative_paths = {file: os.path.normpath(file.name).removeprefix(directory) for file in files}
        if test_files := find_test_files(list(relative_paths.values())):
            log.info(f"Leaving out the test split of {source.path}.")
            files = [file for file in files if relative_paths[file] not in test_files]
    if source.has_siblings:
        return files
    if len(files) == 1:
        return [replace(files[0], is_only_file=True)]
    if len(txt_indices := [index for index, file in enumerate(files) if file.format.name == "txt"]) == 1:
        files[txt_indices[0]] = replace(files[txt_indices[0]], is_only_txt_file=True)
    return files


def _make_local_file(path: Path, requested_format: str | None, is_named: bool) -> InputFile:
    name, status = str(path), path.stat()
    input_format = find_format(name, requested_format, is_named=is_named) or require_format(name, requested_format)
    content_key = f"{status.st_size}:{status.st_mtime_ns}"
    return InputFile(
        name,
        status.st_size,
        lambda: open(name, "rb"),  # noqa: PTH123 (a Path for each of many small files is slow)
        input_format,
        requested_format,
        get_content_key=content_key.__str__,
    )


def _attach_page_columns(batch: Batch, keep: ColumnSelector) -> Batch:
    names = [name for name in ("id", "url", "text") if isinstance(keep, str) or name in keep]
    return replace(batch, columns=batch.documents.select(names)) if keep else batch


def _merge_small_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Merge consecutive small batches that have the same columns, such as those of a sparse sample."""
    pending: list[Batch] = []
    size = 0
    for batch in batches:
        if not len(batch.documents) and not len(batch.rejected):
            continue
        if pending and batch.columns is not None and batch.columns.schema != pending[0].columns.schema:  # type: ignore[union-attr]
            yield _concatenate_batches(pending)
            pending, size = [], 0
        pending.append(batch)
        size += batch.documents.nbytes + batch.rejected.nbytes + (0 if batch.columns is None else batch.columns.nbytes)
        if size >= BATCH_BYTES // 4 or len(pending) >= BATCH_ROWS // 8:
            yield _concatenate_batches(pending)
            pending, size = [], 0
    if pending:
        yield _concatenate_batches(pending)


def _concatenate_batches(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    documents, rejected, columns = (
        None if tables[0] is None else pa.concat_tables(tables).combine_chunks()
        for tables in zip(*((batch.documents, batch.rejected, batch.columns) for batch in batches), strict=True)
    )
    return Batch(documents, rejected, columns)


def _log_rejections(batches: Iterable[Batch]) -> Iterator[Batch]:
    summary = RejectionSummary()
    for batch in batches:
        summary.add(batch)
        yield fill_missing_ids(batch)
    summary.report_totals()


def fill_missing_ids(batch: Batch) -> Batch:
    """Return `batch` with `file:row` as the id of each document that has none."""
    documents = batch.documents
    if not documents["id"].null_count:
        return batch
    colon = make_string_scalar(":").cast(pa.string())
    positions = pc.binary_join_element_wise(documents["file"], documents["row"].cast(pa.string()), colon)
    return replace(batch, documents=documents.set_column(0, "id", pc.coalesce(documents["id"], positions)))
