"""wikiextractor's output: `<doc id url title>` blocks, or JSON Lines with its `--json`. Row numbers count lines."""

import html
import re
from collections.abc import Iterator
from xml.sax import saxutils

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.formats import json_lines
from ko_edu_dagster.sources.formats.lines import read_bounded_lines
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import open_text, read_head
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE, Record, Rows

DOCUMENT_START = re.compile(r'\s*<doc (\w+=".*")>\s*$')
# Older versions do not escape the quotes in a title.
_ATTRIBUTE = re.compile(r'(\w+)="(.*?)"(?= \w+="|$)')


def read_rows(file: InputFile, columns: Columns) -> Rows:
    head = read_head(file)
    is_json = head.text.lstrip().startswith("{")
    with open_text(file, head) as stream:
        numbered_lines = enumerate(read_bounded_lines(stream), 1)
        for line_number, line in numbered_lines:
            if line is None:
                yield Record(file.name, line_number, None, error=TOO_LARGE)
            elif start := DOCUMENT_START.match(line):
                attributes = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(start[1])}
                yield _unescape_text(_read_document(file.name, line_number, attributes, numbered_lines))
            elif line.isspace():
                continue
            elif is_json:
                yield _unescape_text(json_lines.parse_line(file.name, line_number, line.encode(errors="surrogatepass")))
            else:
                yield Record(file.name, line_number, None, error="outside a <doc> block")


def _unescape_text(record: Record) -> Record:
    """Restore the `&`, `<` and `>` that wikiextractor escapes in both forms."""
    if isinstance(record.value, dict) and isinstance(text := record.value.get("text"), str):
        record.value["text"] = saxutils.unescape(text)
    return record


def _read_document(
    file_name: str, line_number: int, attributes: dict[str, str], numbered_lines: Iterator[tuple[int, str | None]]
) -> Record:
    lines: list[str] = []
    size = 0
    for _, line in numbered_lines:
        if line is not None and line.rstrip() == "</doc>":
            # The title is repeated as a first line, which the JSON form omits.
            has_title_line = bool(lines) and html.unescape(lines[0].strip()) == attributes.get("title")
            record = attributes | {"text": "".join(lines[has_title_line:]).strip()}
            return Record(file_name, line_number, record, error=TOO_LARGE if size > MAX_DOCUMENT_BYTES else None)
        size += MAX_DOCUMENT_BYTES + 1 if line is None else len(line)
        if line is not None and size <= MAX_DOCUMENT_BYTES:
            lines.append(line)
    raise EOFError(f"the <doc> at line {line_number:,} has no </doc>")
