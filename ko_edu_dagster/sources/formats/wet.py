"""A local WET file: its Korean pages, without boilerplate, as for a `cc://` source."""

from collections.abc import Iterator

from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.commoncrawl.wet import read_pages
from ko_edu_dagster.sources.formats.registry import get_compression
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import open_bytes, read_head
from ko_edu_dagster.sources.types import EMPTY_TEXT, Record


def read_rows(file: InputFile, columns: Columns) -> Iterator[Record]:
    read_head(file)
    # fastwarc decompresses gzip itself, and faster.
    is_gzip = get_compression(file.name) == "gzip" and not file.expansion_limit
    with file.open() if is_gzip else open_bytes(file) as stream:
        for page in read_pages(stream, file.name):
            error = page.rejection_reason and f"{EMPTY_TEXT}: {page.rejection_reason}"
            yield Record(file.name, page.row, {"id": page.id, "url": page.url, "text": page.text}, error=error)
