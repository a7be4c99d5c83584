"""A text file is one document, unless its content shows that it is a corpus."""

import io
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.formats import csv, json_lines, wikiextractor
from ko_edu_dagster.sources.formats.header_detection import count_filled_cells, find_header_index, selects_by_index
from ko_edu_dagster.sources.formats.registry import get_input_format
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import open_text, read_head
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE, WHOLE_FILE, Record, Rows
from ko_edu_dagster.utils.progress import log

_CORPUS_LINE_COUNT = 100
_LONG_DOCUMENT_LINE_COUNT = 1000
_FIRST_LINE = re.compile(r"\s*[^\r\n]*")
_JSON_START = re.compile(r'\s*(?:(?P<array>\[)\s*)?\{\s*"[^"\n]*"\s*:')
_JSON_LINES = re.compile(r'\s*\{".*\}[ \t]*[\r\n]\s*\{"')
_COLUMN_NAME = re.compile(r'"?[^\W\d][\w .-]{0,29}"?')
_REMEDY = "Set --format, or `format` in ko-edu.toml: `lines` for a document per line, or `text` for one per file."


def read_rows(file: InputFile, columns: Columns) -> Rows:
    head = read_head(file, allow_markup=True)
    if format_name := _detect_corpus_format(file, head.text, not head.is_whole_file, columns):
        yield from _read_corpus(replace(file, format=replace(file.format, name=format_name)), columns)
        return
    text = ""
    if head.is_whole_file and "\r" not in head.text:
        text = head.text
    elif file.size <= MAX_DOCUMENT_BYTES:
        with open_text(file, head) as stream:
            text = stream.read() if head.is_whole_file else stream.read(MAX_DOCUMENT_BYTES + 1)
    is_too_large = max(file.size, len(text)) > MAX_DOCUMENT_BYTES
    if file.format.name == "txt":
        _check_is_one_document(file, text, is_too_large)
    yield Record(file.name, 1, {columns.plain_text_name: text.rstrip()}, error=TOO_LARGE if is_too_large else None)


def _read_corpus(file: InputFile, columns: Columns) -> Rows:
    if file.format.name in ("csv", "tsv"):
        return csv.read_rows(file, columns)
    file = replace(file, format=get_input_format(file.format.name))
    if file.format.name == "wikiextractor":
        return wikiextractor.read_rows(file, columns)
    return (rows for _, rows in json_lines.read_spans(file, [WHOLE_FILE], columns))


def _detect_corpus_format(file: InputFile, head: str, is_truncated: bool, columns: Columns) -> str | None:
    """Return the name of the format that the start of `file` shows; None for a plain document."""
    if file.format.name == "text":
        return None
    first_line = _FIRST_LINE.search(head)[0].lstrip("\r\n")  # type: ignore[index]
    delimiters = [x for x in ("\t,;|" if file.format.name == "txt" else "\t") if x in first_line]
    # Prose has commas too, so only tabs may separate anything but column names.
    delimiters = [x for x in delimiters if x == "\t" or all(map(_is_column_name, first_line.split(x)))]
    lines = [x.rstrip("\n") for x in io.StringIO(head, newline=None) if not x.isspace()] if delimiters else []
    lines = lines[:-1] if is_truncated and len(lines) > 1 else lines
    for delimiter in delimiters:
        names = [name.strip('"') for name in first_line.split(delimiter)]
        has_rows = delimiter == "\t" or len(lines) > 1
        if has_rows and count_filled_cells(names) > 1 and find_header_index([(1, names)], columns) == 0:
            return "tsv" if delimiter == "\t" else "csv"
    if file.format.name != "txt":
        return None
    if wikiextractor.DOCUMENT_START.match(first_line):
        return "wikiextractor"
    if match := _JSON_START.match(head):
        return "jsonl" if _JSON_LINES.match(head) else "json" if match["array"] or file.is_only_file else None
    if selects_by_index(columns):
        return "tsv"
    delimiter = next((x for x in delimiters if _is_table(lines, x, file.is_only_file)), "")
    return None if not delimiter else "tsv" if delimiter == "\t" else "csv"


def _is_column_name(cell: str) -> bool:
    return not cell or bool(_COLUMN_NAME.fullmatch(cell.strip()))


def _is_table(lines: list[str], delimiter: str, is_only_file: bool) -> bool:
    """Return whether nearly all `lines` have cells, under a header or, with tabs, in enough equally long rows."""
    if len(lines) < 3 or count_filled_cells(names := lines[0].split(delimiter)) < 2:
        return False
    lengths = [line.strip(" ").lstrip("\t").count(delimiter) + 1 for line in lines]
    has_header = all(_is_column_name(name) and (" " not in name or delimiter == "\t") for name in names)
    if has_header and (is_only_file or lines[0].isascii()):
        return sum(length >= len(names) for length in lengths) >= 0.9 * len(lines)
    has_enough_rows = is_only_file or len(lines) >= _CORPUS_LINE_COUNT
    return delimiter == "\t" and has_enough_rows and lengths.count(len(names)) >= 0.9 * len(lines)


def _check_is_one_document(file: InputFile, text: str, is_too_large: bool) -> None:
    """Lines of one document cannot be told from a document per line, so ask for `--format` where that matters."""
    if not file.is_only_file and not file.is_only_txt_file:
        if text.count("\n") >= _LONG_DOCUMENT_LINE_COUNT:
            _warn_of_long_documents(str(PurePath(file.name).parent))
        return
    is_filled = [bool(line.strip()) for line in text.strip().split("\n")]
    line_count = sum(is_filled)
    # Blank lines separate the paragraphs of a short document.
    is_list_of_lines = file.is_only_file and line_count > 1 and all(is_filled)
    if is_too_large or line_count >= _CORPUS_LINE_COUNT or is_list_of_lines:
        size = f"is {TOO_LARGE}" if is_too_large else f"has {line_count:,} lines"
        raise KoEduError(f"{file.name} {size}, so it may be a corpus rather than one document. {_REMEDY}")
    if file.is_only_file and line_count > 1:
        log.warning(f"{file.name} is read as one document of {line_count} lines. {_REMEDY}")


@lru_cache(maxsize=256)
def _warn_of_long_documents(directory: str) -> None:
    log.warning(
        f"{directory}: .txt files of over {_LONG_DOCUMENT_LINE_COUNT:,} lines are read as one document each. {_REMEDY}"
    )
