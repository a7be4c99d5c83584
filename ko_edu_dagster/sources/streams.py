"""Opening an input file as decompressed bytes or as text."""

import bz2
import codecs
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import charset_normalizer
import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.expansion_limit import MAX_EXPANSION_RATIO, ExpansionLimit
from ko_edu_dagster.sources.formats.registry import get_compression
from ko_edu_dagster.sources.source import InputFile

HEAD_BYTES = 64 << 10
INVALID_BYTE_MARKER = "\udcff"
"""Replaces undecodable bytes. It is a lone surrogate, so validation rejects the row that holds it."""

_ENCODINGS = ["utf_8", "cp949", "utf_16"]
# An even number of bytes that ends in a space or a control code ends on a character boundary in all three.
_WHOLE_CHARACTERS = re.compile(rb"(?s)(?:..)*.[\x00-\x20]|.*")

codecs.register_error("mark_invalid", lambda error: (INVALID_BYTE_MARKER, error.end))


class Head(NamedTuple):
    """The first `HEAD_BYTES` of a file's decompressed content."""

    content: bytes
    encoding: str
    text: str

    @property
    def is_whole_file(self) -> bool:
        return len(self.content) < HEAD_BYTES


class CallbackStream(io.RawIOBase):
    """A forward-only stream over a `read(size)` function."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def detect_encoding(content: bytes) -> str:
    """Return the encoding of `content`: UTF-8, CP949, or UTF-16 with a byte-order mark; UTF-8 if it is none of them."""
    # Scoring a single character leaves the choice to whether `content` decodes, so unusual text is never ruled out.
    match = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    return match.encoding if match and match.encoding != "utf_8" else "utf_8_sig"


@contextmanager
def open_bytes(file: InputFile) -> Iterator[IO[bytes]]:
    """Open `file`, and decompress it if its extension names a codec."""
    compression = get_compression(file.name)
    with file.open() as stream:
        if compression is None:
            yield stream
            return
        with _open_decompressor(stream, compression) as decompressed:
            is_limited = file.expansion_limit or compression in ("xz", "bz2")
            yield _limit_expansion(file, decompressed) if is_limited else decompressed


def _open_decompressor(stream: IO[bytes], compression: str | None) -> Any:
    opener: Any = {"xz": lzma.open, "bz2": bz2.open}.get(compression or "")
    return opener(stream) if opener else pa.CompressedInputStream(stream, compression)


def _limit_expansion(file: InputFile, decompressed: IO[bytes]) -> IO[bytes]:
    limit = file.expansion_limit or ExpansionLimit(file.name, file.size)
    is_measured = file.expansion_limit is not None

    def read_counted(size: int) -> bytes:
        nonlocal is_measured
        limit.add_bytes(len(data := decompressed.read(size)))
        # Parsing up to the limit could take minutes, so a suspicious file is first decompressed without parsing.
        if not is_measured and limit.expanded_bytes > max(HEAD_BYTES, MAX_EXPANSION_RATIO * file.size // 8):
            is_measured = True
            _check_expanded_size(file)
        return data

    return io.BufferedReader(CallbackStream(read_counted))


def _check_expanded_size(file: InputFile) -> None:
    limit = ExpansionLimit(file.name, file.size)
    with file.open() as stream, _open_decompressor(stream, get_compression(file.name)) as decompressed:
        while chunk := decompressed.read(1 << 20):
            limit.add_bytes(len(chunk))


def read_head(file: InputFile, *, allow_markup: bool = False) -> Head:
    """Read and decode the start of `file`. `allow_markup` is passed to `check_not_placeholder`.

    The encoding is detected on whole characters, because charset-normalizer rules out CP949 when the last one is
    truncated. chardet accepts that, but takes three times as long as reading a small file does.
    """
    with open_bytes(file) as stream:
        content = stream.read(HEAD_BYTES)
    check_not_placeholder(file.name, content, allow_markup=allow_markup)
    encoding = detect_encoding(content if len(content) < HEAD_BYTES else _WHOLE_CHARACTERS.match(content)[0])  # type: ignore[index]
    return Head(content, encoding, content.decode(encoding, "mark_invalid"))


@contextmanager
def open_text(file: InputFile, head: Head) -> Iterator[IO[str]]:
    """Open `file` in the encoding of its `head`, with universal newlines."""
    with io.BytesIO(head.content) if head.is_whole_file else open_bytes(file) as stream:
        yield io.TextIOWrapper(stream, head.encoding, errors="mark_invalid")


def check_not_placeholder(file_name: str, content: bytes, *, allow_markup: bool = False) -> None:
    """Raise `KoEduError` if `content` starts like a Git LFS pointer or, unless `allow_markup`, like a web page."""
    if content.startswith(b"version https://git-lfs"):
        raise KoEduError(f"{file_name} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    start = content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if not allow_markup and start.startswith((b"<!doctype html", b"<html", b"<?xml")):
        raise KoEduError(f"{file_name} is a web page, probably an error or a login page, not data. Download it again.")
