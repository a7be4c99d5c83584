"""The Korean pages of a WET file, Common Crawl's format for extracted text."""

import gzip
import io
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fastwarc.warc import ArchiveIterator, WarcRecordType

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.commoncrawl.boilerplate import extract_prose

# Common Crawl truncates what it fetches at 5 MiB.
MAX_PAGE_BYTES = 32 << 20

_SENTINEL_RECORD = b"WARC/1.0\r\nWARC-Type: metadata\r\nContent-Length: 0\r\n\r\n\r\n\r\n"


class CorruptWetError(KoEduError):
    """The content is not a complete WET file."""


class Page(NamedTuple):
    row: int
    """Its position among all the pages of the file, in any language, from 1."""
    id: str | None
    url: str | None
    text: str
    rejection_reason: str | None = None
    """Set if `text` is empty."""


def read_pages(stream: IO[bytes], name: str = "The file") -> Iterator[Page]:
    """Yield the Korean pages of a WET stream, without boilerplate.

    Args:
        stream: Plain or gzipped content. It is read forwards only.
        name: The file's name, for errors.

    Raises:
        KoEduError: The stream is truncated or corrupt, or holds HTTP responses.
    """
    source = _SentinelStream(stream)
    pending_page, record_count, row, is_complete = None, 0, 0, False
    try:
        for record in ArchiveIterator(source, parse_http=False):
            # A page is known to be complete only once the next record has begun.
            if pending_page:
                yield pending_page
                pending_page = None
            record_count += 1
            if record.record_type == WarcRecordType.response:
                raise KoEduError(
                    f"{name} holds HTTP responses (WARC), not WET text. Extract the text first, or use the WET file."
                )
            if record.record_type != WarcRecordType.conversion:
                is_complete = record.stream_pos == source.length
                continue
            row += 1
            languages = record.headers.get("WARC-Identified-Content-Language")
            if not languages or "kor" in languages:
                pending_page = _parse_page(record, row, is_labelled_korean=(languages or "").startswith("kor"))
    except (OSError, ValueError):
        is_complete = False
    if source.failure:
        raise source.failure
    if not is_complete or record_count < 2:
        raise CorruptWetError(f"{name} is cut off, corrupt or not a WET file. Fetch it again.")


def _parse_page(record: Any, row: int, is_labelled_korean: bool) -> Page | None:
    page = Page(row, record.record_id and record.record_id.strip("<>"), record.headers.get("WARC-Target-URI"), "")
    if record.content_length > MAX_PAGE_BYTES:
        return page._replace(rejection_reason=f"larger than {MAX_PAGE_BYTES >> 20} MB")
    content = record.reader.read()
    if not is_labelled_korean and not _is_mostly_hangul(content):
        return None
    text = extract_prose(content.decode(errors="replace"))
    return page._replace(text=text, rejection_reason=None if text else "only menus and footers")


def _is_mostly_hangul(content: bytes) -> bool:
    """A Hangul syllable is three bytes of UTF-8, the first from EA to ED."""
    return 3 * sum(map(content.count, b"\xea\xeb\xec\xed")) > len(content) / 2


class _SentinelStream(io.RawIOBase):
    """Appends a sentinel record to `stream`. fastwarc stops silently on a truncated file, but then misses it."""

    def __init__(self, stream: IO[bytes]) -> None:
        head = stream.read(2)
        self.length: int | None = None
        """The length of `stream`, once its end is reached."""
        self.failure: BaseException | None = None
        self._parts = [
            io.BytesIO(head),
            stream,
            io.BytesIO(gzip.compress(_SENTINEL_RECORD) if head == b"\x1f\x8b" else _SENTINEL_RECORD),
        ]
        self._position = 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = b""
        try:
            while self._parts and len(data) < max(min(size, 8), 1):
                if chunk := self._parts[0].read(size - len(data) if size >= 0 else -1):
                    data += chunk
                else:
                    del self._parts[0]
                    if len(self._parts) == 1:
                        self.length = self._position + len(data)
        except BaseException as error:
            # fastwarc would turn it into an OSError that looks like corruption.
            self.failure, self._parts = error, []
        self._position += len(data)
        return data
