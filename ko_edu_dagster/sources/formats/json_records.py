"""Finding the records of a JSON file: the elements of an array, a sequence of objects, or a list inside a wrapper."""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.columns import Columns, find_column_index, normalize_column_name
from ko_edu_dagster.sources.formats.json_stream import JsonStream, LazyArray, LazyObject
from ko_edu_dagster.sources.record_paths import MISSING, get_field, get_fields, join_lines
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import Head, open_text
from ko_edu_dagster.sources.types import EMPTY_TEXT, MAX_DOCUMENT_BYTES, TOO_LARGE, Record

# A list with one of these names holds the parts of one document.
_PART_LIST_NAME = re.compile(
    r"(paragraph|sentence|utterance|message|conversation|dialog|dialogue|turn|line|section|comment|answer)s?"
    r"|replies|문단|문장|발화|댓글",
    re.IGNORECASE,
)
# An empty list with one of these names is a wrapper's list of records.
_RECORD_LIST_NAME = re.compile(r"data|data_info|(document|record|item|row)s?", re.IGNORECASE)
_Found = tuple[Any, str, str | None]
"""A record's value, its `Record.path_prefix` and its `Record.error`."""


def read_json_records(file: InputFile, head: Head, columns: Columns) -> Iterator[Record]:
    """Yield the records of `file`, numbered from 1. Memory does not grow with the length of a list of records."""
    with open_text(file, head) as text:
        stream = JsonStream(file.name, text)
        previous_offset = 0
        for row_number, (value, prefix, error) in enumerate(_find_all_records(file, stream, columns.text), 1):
            size = stream.offset - previous_offset
            previous_offset += size
            yield Record(file.name, row_number, value, size, error, prefix)


def _find_all_records(file: InputFile, stream: JsonStream, text_paths: tuple[str, ...]) -> Iterator[_Found]:
    is_first = True
    while opener := stream.peek_character():
        for value in stream.read_elements("{") if opener == "[" else [stream.read_value("{")]:
            if opener == "[" and type(value) is dict and type(value.get(text_paths[0])) is str:
                yield value, "", None
                continue
            is_lazy = isinstance(value, LazyObject)
            is_root = is_first and opener == "{" and (is_lazy or not stream.peek_character())
            may_be_wrapper = is_root and file.requested_format != "jsonl"
            if is_lazy or (isinstance(value, dict) and (may_be_wrapper or not _has_text(value, text_paths))):
                yield from _WrapperSearch(file.name, stream, text_paths, may_be_wrapper, stream.offset).find_records(
                    value
                )
            else:
                yield value, "", None
        is_first = False


def _has_text(value: Any, text_paths: Iterable[str]) -> bool:
    return any(join_lines(get_field(value, path)) is not None for path in text_paths)


def _measure_text(value: Any, text_paths: Iterable[str]) -> int:
    return sum(len(join_lines(get_field(value, path)) or "") for path in text_paths)


@dataclass
class _WrapperSearch:
    """Searches one top-level object for a list of records, through nested objects but not through another list."""

    file_name: str
    stream: JsonStream
    text_paths: tuple[str, ...]
    is_root: bool
    """The object is the whole file, so a text path may start at it and lead into the list."""
    start_offset: int
    prefixes: dict[tuple[str, ...], str] = field(default_factory=dict)
    """The `Record.path_prefix` of each list of records, by its keys."""
    record_paths: set[str] = field(default_factory=set)
    """The text paths that the first record of a list has."""
    empty_list_path: str = ""

    def find_records(self, value: dict[str, Any] | LazyObject) -> Iterator[_Found]:
        """Yield the records of the list; the object itself if it is a record."""
        records = []
        if is_lazy := isinstance(value, LazyObject):
            wrapper = yield from self._search_value(value, ())
        else:
            records, wrapper = list(self._search_value(value, ())), value
        is_record = _has_text(wrapper, self.text_paths) and not any(self.prefixes.values())
        if not self.prefixes and self.empty_list_path and not is_record:
            yield wrapper, "", f"{EMPTY_TEXT}: the list {self.empty_list_path!r} has no records"
        elif not self.prefixes:
            self._check_not_columnar(wrapper)
            yield wrapper, "", TOO_LARGE if is_record and not self._is_within_limit() else None
        elif is_record and not is_lazy and self._holds_only_parts(wrapper):
            yield wrapper, "", None
        elif (is_record and not self._has_more_text_paths(wrapper)) or len(self.prefixes) > 1:
            choices = " or ".join(f"--text {'.'.join((*keys, self.text_paths[0]))}" for keys in self.prefixes)
            alternative = ", or --format jsonl for the outer object as one document" if is_record else ""
            raise KoEduError(
                f"{self.file_name} has {self.text_paths[0]!r} at several paths. "
                f"Choose {choices} for the records of a list{alternative}."
            )
        else:
            yield from records

    def _has_more_text_paths(self, wrapper: Any) -> bool:
        """Return whether the records have every text path of `wrapper` and another, as with a title in both."""
        return {path for path in self.text_paths if _has_text(wrapper, [path])} < self.record_paths

    def _is_within_limit(self) -> bool:
        return self.stream.offset - self.start_offset <= MAX_DOCUMENT_BYTES

    def _holds_only_parts(self, wrapper: Any) -> bool:
        """Return whether the lists are parts of `wrapper`, by their names or because they hold no more text than it."""
        lists = [
            get_field(wrapper, ".".join(keys)) for keys in self.prefixes if not _PART_LIST_NAME.fullmatch(keys[-1])
        ]
        return _measure_text(lists, self.text_paths) <= _measure_text(wrapper, self.text_paths)

    def _check_not_columnar(self, wrapper: dict[str, Any]) -> None:
        """Refuse `{"id": [1, 2], "text": ["a", "b"]}`, which would otherwise be one document of two lines."""
        lengths = [len(cells) if isinstance(cells, list | dict) else 0 for cells in wrapper.values()]
        has_text_key = any(find_column_index(list(wrapper), path) is not None for path in self.text_paths)
        if self.is_root and has_text_key and len(lengths) > 1 and min(lengths) == max(lengths) > 1:
            raise KoEduError(
                f"{self.file_name} holds a table column by column. Save an object for each document, as pandas does "
                'with to_json(orient="records").'
            )

    def _search_value(self, value: Any, keys: tuple[str, ...]) -> Generator[_Found, None, Any]:
        """Yield the records under `value`, and return the rest of it, truncated at the document size limit."""
        if isinstance(value, list | LazyArray):
            return (yield from self._search_list(value if isinstance(value, list) else value.elements, keys))
        if not isinstance(value, dict | LazyObject):
            return value
        remainder: dict[str, Any] = {}
        for key, member in value.items() if isinstance(value, dict) else value.members:
            member_remainder = yield from self._search_value(member, (*keys, key))
            if self._is_within_limit() or len(remainder) < 1000:
                remainder[key] = member_remainder
        return remainder

    def _search_list(self, elements: Iterable[Any], keys: tuple[str, ...]) -> Generator[_Found, None, list[Any]]:
        candidate_prefixes = [*self._list_prefixes(keys), ""]
        prefix, skipped, skipped_count = None, list[Any](), 0
        for element in elements:
            if prefix is None:
                prefix = next((x for x in candidate_prefixes if self._is_record(element, keys, x)), None)
                if prefix is None:
                    skipped_count += 1
                    skipped += [element] if self._is_within_limit() or not skipped else []
                    continue
                self.prefixes[keys] = prefix
                self.record_paths.update(get_fields(element, self.text_paths, prefix))
                yield from ((skipped[x] if x < len(skipped) else {}, prefix, None) for x in range(skipped_count))
            yield element, prefix, None
        if self.is_root and prefix is None and not skipped and _RECORD_LIST_NAME.fullmatch(keys[-1]):
            self.empty_list_path = ".".join(keys)
        return skipped if prefix is None else []

    def _list_prefixes(self, keys: tuple[str, ...]) -> Iterator[str]:
        """Yield the beginning of each text path that names the list at `keys` by some of its last keys."""
        for path in self.text_paths if self.is_root else ():
            segments = path.split(".")
            for count in range(1, min(len(keys), len(segments) - 1) + 1):
                if list(map(normalize_column_name, segments[:count])) == list(
                    map(normalize_column_name, keys[-count:])
                ):
                    yield ".".join(segments[:count]) + "."

    def _is_record(self, element: Any, keys: tuple[str, ...], prefix: str) -> bool:
        if not isinstance(element, dict):
            return False
        fields = [get_field(element, path.removeprefix(prefix)) for path in self.text_paths if path.startswith(prefix)]
        fields = [value for value in fields if value is not MISSING]
        # `paragraph.form` joins the paragraphs of the root object, but `dialogs.turns.text` gives a record per dialog.
        if prefix and _PART_LIST_NAME.fullmatch(keys[-1]):
            return any(isinstance(value, list) for value in fields)
        return bool(fields)
