"""Incremental JSON input: the standard library's decoder, applied to one value at a time.

ijson stops at the NaN that Python writes, at a raw control character, at a trailing comma and at one invalid byte, and
replaces a lone surrogate with "?". An adapter that rewrites those must scan every string, which is slower than this
whole reader. Here such a value is read, or only its row is rejected. `benchmarks.reading_libraries` shows both.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.types import MAX_DOCUMENT_BYTES, TOO_LARGE

DECODER = json.JSONDecoder(strict=False)

_CHUNK_CHARACTERS = 1 << 20
_MAX_DECODED_CHARACTERS = 2 << 20
_SEPARATORS = re.compile(r"[\s,\ufeff\x1a]*")


class LazyObject(NamedTuple):
    """A large object. Its members must be consumed in order, before the stream is read further."""

    members: Iterator[tuple[str, Any]]


class LazyArray(NamedTuple):
    """A large array. Its elements must be consumed in order, before the stream is read further."""

    elements: Iterator[Any]


class JsonStream:
    """A cursor over JSON text."""

    def __init__(self, file_name: str, stream: IO[str]) -> None:
        self._file_name, self._stream = file_name, stream
        self._buffer, self._index, self._buffer_offset, self._line_number = "", 0, 0, 1

    @property
    def offset(self) -> int:
        """The number of characters consumed."""
        return self._buffer_offset + self._index

    def peek_character(self) -> str:
        """Skip whitespace and commas, and return the next character; "" at the end."""
        while True:
            self._index = _SEPARATORS.match(self._buffer, self._index).end()  # type: ignore[union-attr]
            if self._index < len(self._buffer) or not self._fill_buffer():
                return self._buffer[self._index : self._index + 1]

    def read_value(self, lazy_openers: str = "") -> Any:
        """Decode the value at the cursor. A large one whose first character is in `lazy_openers` is lazy."""
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._index)
                # A number near the end of the buffer may continue after it.
                if end < len(self._buffer) - 2 or not isinstance(value, int | float) or not self._fill_buffer():
                    self._index = end
                    return value
            except json.JSONDecodeError as error:
                is_incomplete = error.pos >= len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                length = len(self._buffer) - self._index
                if (
                    is_incomplete
                    and length > _MAX_DECODED_CHARACTERS
                    and (opener := self.peek_character()) in lazy_openers
                ):
                    return LazyObject(self._read_members()) if opener == "{" else LazyArray(self.read_elements())
                if is_incomplete and length > MAX_DOCUMENT_BYTES:
                    raise self._make_error(f"The value is {TOO_LARGE}", self._index) from None
                if not is_incomplete or not self._fill_buffer():
                    raise self._make_error(error.msg.removesuffix(" at"), error.pos) from None
            except ValueError:
                raise self._make_error("An integer has too many digits", self._index) from None

    def read_elements(self, lazy_openers: str = "") -> Iterator[Any]:
        """Yield the elements of the array at the cursor, each from `read_value(lazy_openers)`."""
        self._index += 1
        while self.peek_character() != "]":
            yield self.read_value(lazy_openers)
        self._index += 1

    def _read_members(self) -> Iterator[tuple[str, Any]]:
        self._index += 1
        while self.peek_character() != "}":
            if not isinstance(key := self.read_value(), str) or self.peek_character() != ":":
                raise self._make_error("Expecting a key and a colon", self._index)
            self._index += 1
            self.peek_character()
            yield key, self.read_value("{[")
        self._index += 1

    def _fill_buffer(self) -> bool:
        if chunk := self._stream.read(max(_CHUNK_CHARACTERS, min(len(self._buffer) - self._index, 8 << 20))):
            self._line_number += self._buffer.count("\n", 0, self._index)
            self._buffer, self._buffer_offset, self._index = self._buffer[self._index :] + chunk, self.offset, 0
        return bool(chunk)

    def _make_error(self, cause: str, index: int) -> KoEduError:
        line_number = self._line_number + self._buffer.count("\n", 0, index)
        return KoEduError(
            f"{self._file_name} is not valid JSON, or is cut off, at line {line_number:,}: {cause}. "
            "Correct it, or download it again."
        )
