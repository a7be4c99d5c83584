"""Reading files into batches: dispatch to the format's module, and validation of each file as a whole."""

import errno
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import islice, repeat
from typing import Any, cast

import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.batch import Batch
from ko_edu_dagster.sources.column_errors import describe_missing_columns, suggest_text_paths
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.records import ParsedRecord, collect_fields, parse_record
from ko_edu_dagster.sources.row_validation import NotTextError, build_batch, extract_fields
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import check_not_placeholder
from ko_edu_dagster.sources.types import (
    BATCH_BYTES,
    BATCH_ROWS,
    EMPTY_TEXT,
    TOO_DEEP,
    WHOLE_FILE,
    Record,
    RowBlock,
    Span,
    SpanRows,
)

# A file is validated after this many rows, without reading it to the end.
_VALIDATION_ROW_COUNT = 20_000
_INSPECTED_BATCH_COUNT = 8
_SAMPLE_ROW_COUNT = 20
_MAX_COLUMN_NAMES = 1000
_CORRUPTION_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)

_load_module = cache(import_module)
_Items = Iterator[tuple[int, Batch | ParsedRecord]]


class FileValidator:
    """Converts the rows of one file, and raises `KoEduError` if it is mostly unreadable or has no text column.

    Attributes:
        column_names: The input's top-level columns seen so far.
        found_paths: The requested column paths seen so far.
    """

    def __init__(self, file: InputFile, first_span: Span, columns: Columns) -> None:
        self._file, self._first_span, self._columns = file, first_span, columns
        self.column_names: dict[str, Any] = {}
        self.found_paths: set[str] = set()
        self._has_text = False
        self._row_count = self._unreadable_count = 0
        self._first_error = ""
        self._sample_rows: list[Any] = []

    def convert_record(self, record: Record) -> ParsedRecord:
        parsed = parse_record(record, self._columns)
        self._row_count += 1
        self.found_paths.update(parsed.fields)
        if self._has_text and not parsed.error and self.column_names.keys() >= record.value.keys():
            return parsed
        self._has_text = self._has_text or bool(parsed.texts)
        if isinstance(record.value, dict) and len(self.column_names) < _MAX_COLUMN_NAMES and not record.error:
            self.column_names.update(dict.fromkeys(record.value))
            if not self._has_text and len(self._sample_rows) < _SAMPLE_ROW_COUNT and parsed.error != TOO_DEEP:
                self._sample_rows.append(record.value)
        if parsed.error:
            self._count_rejection(record.file_name, record.row_number, parsed.error)
        if self._row_count >= _VALIDATION_ROW_COUNT:
            self.validate()
        return parsed

    def convert_block(self, block: RowBlock) -> Batch:
        try:
            fields, found_paths = extract_fields(block, self._columns)
        except NotTextError as error:
            raise KoEduError(f"{error} {self._suggest_remedy()}") from None
        batch = build_batch(fields, self._columns)
        self._row_count += len(block.row_numbers)
        self._has_text = self._has_text or bool(fields.texts)
        self.found_paths |= found_paths
        self.column_names.update(dict.fromkeys(block.column_names))
        for row in batch.rejected.to_pylist():
            self._count_rejection(row["file"], row["row"], row["reason"])
        # Parquet and Arrow declare their columns in an empty block, before any row.
        if self._row_count >= _VALIDATION_ROW_COUNT or (self.column_names and not self._row_count):
            self.validate()
        return batch

    def validate(self) -> None:
        name, text_paths = self._file.name, self._columns.text
        if not self._has_text and (mistyped_paths := [path for path in text_paths if path in self.found_paths]):
            raise KoEduError(f"Column {mistyped_paths[0]!r} of {name} does not hold text. {self._suggest_remedy()}")
        # A file that is one document is rejected like any other row of its directory.
        is_one_document = self._row_count == 1 and (self._has_text or self._file.format.name in ("txt", "md", "text"))
        if 2 * self._unreadable_count > self._row_count and not is_one_document:
            raise KoEduError(
                f"{name} is mostly unreadable ({self._unreadable_count:,} of {self._row_count:,} rows), such as "
                f"{self._first_error}. Check its file extension or --format, and that it is UTF-8, CP949 or UTF-16."
            )
        if self.column_names and not self._has_text:
            raise KoEduError(
                f"{describe_missing_columns(name, text_paths, self.column_names)} {self._suggest_remedy()}"
            )

    def _count_rejection(self, file_name: str, row_number: int, reason: str) -> None:
        if not reason.startswith(EMPTY_TEXT):
            self._unreadable_count += 1
            self._first_error = self._first_error or f"{file_name}:{row_number}: {reason}"

    def _suggest_remedy(self) -> str:
        if not self._sample_rows:
            # A block holds only the requested columns, so read the first rows again with all of them.
            with suppress(KoEduError, pa.ArrowException, *_CORRUPTION_ERRORS):
                for _, rows in islice(
                    _read_rows(self._file, [self._first_span], replace(self._columns, keep="all")), 2
                ):
                    is_record = isinstance(rows, Record)
                    self._sample_rows += [rows.value] if is_record else rows.table[:_SAMPLE_ROW_COUNT].to_pylist()  # type: ignore[union-attr]
        return f"{suggest_text_paths(self._sample_rows)} {self._file.format.column_hint}".strip()


def list_spans(file: InputFile, columns: Columns) -> list[Span]:
    """Return the spans of `file` in order; a single span if it can only be read from start to end."""
    split_file = getattr(_load_module(file.format.module), "list_spans", None)
    with translate_read_errors(file):
        return (split_file and split_file(file, columns)) or [replace(WHOLE_FILE, size=file.size)]


def read_file_spans(file: InputFile, spans: Sequence[Span], columns: Columns) -> Iterator[tuple[int, Batch]]:
    """Yield the batches of `spans`, which are in file order, each with the index of its span."""
    return _batch_records(_convert_file(file, spans, columns), columns)


def read_whole_files(files: Iterable[InputFile], columns: Columns) -> Iterator[Batch]:
    """Yield the batches of `files`. Records of consecutive small files share a batch."""
    items = (item for file in files for item in _convert_file(file, [WHOLE_FILE], columns))
    return (batch for _, batch in _batch_records(items, columns))


def inspect_file_head(file: InputFile, columns: Columns, required_paths: set[str]) -> list[FileValidator]:
    """Validate the start of `file`, reading on for a few batches until `required_paths` have appeared.

    Returns:
        The validator of the file, or of each archive member that was read.
    """
    validators: list[FileValidator] = []
    for _ in islice(
        _batch_records(_convert_file(file, [WHOLE_FILE], columns, validators), columns), _INSPECTED_BATCH_COUNT
    ):
        found_paths = {path for validator in validators for path in validator.found_paths}
        if required_paths <= found_paths and not validators[-1].found_paths.isdisjoint(columns.text):
            break
    for validator in validators[-1:]:
        validator.validate()
    return validators


def _read_rows(file: InputFile, spans: Sequence[Span], columns: Columns) -> SpanRows:
    module = _load_module(file.format.module)
    if hasattr(module, "read_spans"):
        return cast(SpanRows, module.read_spans(file, spans, columns))
    return zip(repeat(0), module.read_rows(file, columns))


def _convert_file(
    file: InputFile, spans: Sequence[Span], columns: Columns, validators: list[FileValidator] | None = None
) -> _Items:
    with translate_read_errors(file):
        if iterate_members := getattr(_load_module(file.format.module), "iterate_members", None):
            for member in iterate_members(file):
                yield from _convert_file(member, [WHOLE_FILE], columns, validators)
            return
        validator = FileValidator(file, spans[0], columns)
        if validators is not None:
            validators.append(validator)
        for span_index, rows in _read_rows(file, spans, columns):
            yield (
                span_index,
                validator.convert_record(rows) if isinstance(rows, Record) else validator.convert_block(rows),
            )
    # A small fraction of a file is not enough to validate it.
    if spans[0].stop == WHOLE_FILE.stop or sum(span.size for span in spans) > file.size // 2:
        validator.validate()


def _batch_records(items: _Items, columns: Columns) -> Iterator[tuple[int, Batch]]:
    records: list[ParsedRecord] = []
    current_span_index = size = 0
    for span_index, item in items:
        if records and (
            isinstance(item, Batch)
            or span_index != current_span_index
            or size >= BATCH_BYTES // 2
            or len(records) >= BATCH_ROWS
            # Callers tell from a batch's columns which of the named ones its files have.
            or (
                item.file_name != records[-1].file_name
                and not columns.keeps_all
                and item.kept_columns.keys() != records[-1].kept_columns.keys()
            )
        ):
            yield current_span_index, build_batch(collect_fields(records, columns), columns)
            records, size = [], 0
        if isinstance(item, Batch):
            yield span_index, item
        else:
            records.append(item)
            current_span_index = span_index
            size += item.size or sum(map(len, item.texts.values()))
    if records:
        yield current_span_index, build_batch(collect_fields(records, columns), columns)


@contextmanager
def translate_read_errors(file: InputFile) -> Iterator[None]:
    """Convert the exceptions that libraries raise for an unreadable or corrupt `file` to `KoEduError`."""
    try:
        yield
    except RecursionError:
        raise KoEduError(f"{file.name} holds a value that is {TOO_DEEP}.") from None
    except (pa.ArrowException, *_CORRUPTION_ERRORS) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
            raise KoEduError(f"Cannot read {file.name}: {error}") from error
        with file.open() as stream:
            check_not_placeholder(file.name, stream.read(256))
        cause = str(error).partition("\n")[0] if file.size else "it is empty"
        raise KoEduError(
            f"{file.name} is corrupt, cut off, or not in {file.format.name} format ({cause}). Download it again."
        ) from error
