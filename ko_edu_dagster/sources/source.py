"""Descriptions of what to read. Nothing here opens a source."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Protocol, Self
from urllib.parse import unquote

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.expansion_limit import ExpansionLimit
from ko_edu_dagster.sources.formats.registry import InputFormat

HUB_PREFIX = "hf://"
COMMON_CRAWL_PREFIX = "cc://"
COMMON_CRAWL_URL = "https://data.commoncrawl.org"
COMMON_CRAWL_INDEX_URL = "https://index.commoncrawl.org/collinfo.json"
DUMP_ID_PATTERN = re.compile(r"CC-MAIN-[0-9]{4}-[0-9]{2}")
_HUB_PATH = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/(?:convert/\w+|pr/\d+)|[^/]+))?(?:/(.*))?")


class ArrowStreamExportable(Protocol):
    """A Polars, Arrow or pandas table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class HuggingFaceDataset(Protocol):
    """A `datasets.Dataset` or `datasets.IterableDataset`."""

    def with_format(self, type: str) -> Any: ...
    def iter(self, batch_size: int) -> Iterator[Any]: ...


Input = str | os.PathLike[str]
Table = ArrowStreamExportable | HuggingFaceDataset
Inputs = Input | Table | Sequence[Input | Table]


class TableInput(str):
    """An in-memory table in a list of input paths. The string is its name in ids and messages."""

    table: Any

    def __new__(cls, name: str, table: Any = None) -> Self:
        instance = super().__new__(cls, name)
        instance.table = table
        return instance


def _is_table(value: object) -> bool:
    return any(hasattr(type(value), method) for method in ("__arrow_c_stream__", "iter", "collect_batches"))


def to_string_list(inputs: Inputs) -> list[str]:
    """Normalize an argument that takes one value or several.

    Args:
        inputs: Strings, paths or in-memory tables.

    Returns:
        A string for each value. A table becomes a `TableInput` named `table`, or `table-N` at position N > 1.

    Raises:
        KoEduError: A value has another type.
    """
    if isinstance(inputs, dict):
        raise KoEduError(f"The input is a {type(inputs).__name__}. Pass a table, or one split of a DatasetDict.")
    is_single = isinstance(inputs, str | os.PathLike) or _is_table(inputs) or not isinstance(inputs, Iterable)
    values: Any = [inputs] if is_single else inputs
    strings: list[str] = []
    for number, value in enumerate(values, 1):
        if isinstance(value, str | os.PathLike):
            strings.append(os.fspath(value))
        elif _is_table(value):
            strings.append(TableInput("table" if number == 1 else f"table-{number}", value))
        else:
            raise KoEduError(
                f"Input {number} has type {type(value).__name__}. "
                "Pass a path, a Polars or Arrow table, or a datasets.Dataset."
            )
    return strings


class HubAddress(NamedTuple):
    repo: str
    revision: str | None
    path_in_repo: str | None
    """A file, directory or glob."""


def parse_hub_address(path: str) -> HubAddress:
    """Split `hf://datasets/OWNER/NAME[@REVISION][/FILES]`, or raise `KoEduError` if `path` has another form."""
    if not (match := _HUB_PATH.fullmatch(path)):
        raise KoEduError(f"{path} is not a Hub data set. Write it as hf://datasets/OWNER/NAME[@REVISION][/FILES].")
    return HubAddress(match[1], match[2] and unquote(match[2]), (match[3] or "").strip("/") or None)


def parse_dump_name(path: str) -> str:
    """Return the dump id of `cc://DUMP`, or raise `KoEduError` if `path` has another form."""
    if not DUMP_ID_PATTERN.fullmatch(dump := path.removeprefix(COMMON_CRAWL_PREFIX).rstrip("/")):
        raise KoEduError(f"{path} is not a Common Crawl dump. Write it as cc://CC-MAIN-2026-17.")
    return dump


@dataclass(frozen=True)
class Source:
    """An input and its read settings. The fields that share a name with a `[[source]]` key have its meaning."""

    path: str
    """A file, directory or glob, `hf://datasets/OWNER/NAME`, `cc://DUMP` or a `TableInput`."""
    text: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    take: int | None = None
    seed: int = 0
    part: int = 0
    parts: int = 1
    """Reading parts 0 to `parts - 1` in turn gives the rows of the whole source, in the same order."""
    config: str | None = None
    split: str | None = None
    files: str | None = None
    revision: str | None = None
    base_url: str = COMMON_CRAWL_URL
    format: str | None = None
    url: str | None = None
    exclude_test_split: bool = False
    """In a directory that has both train and test files, skip the test files."""
    has_siblings: bool = False
    """The command has other inputs with the same file extension, as after a shell glob."""

    @property
    def is_remote(self) -> bool:
        return self.path.startswith((HUB_PREFIX, COMMON_CRAWL_PREFIX))

    @property
    def is_local(self) -> bool:
        """Whether `path` is a file system path."""
        return not self.is_remote and not isinstance(self.path, TableInput)


@dataclass(frozen=True, slots=True, eq=False)
class InputFile:
    """One file of a source: local, remote, or a member of an archive."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]
    """Returns a binary stream. A remote one fetches only the ranges that are read."""
    format: InputFormat
    requested_format: str | None = None
    """The value of `--format`, which an archive applies to its members."""
    is_only_file: bool = False
    """No other file is read with this one."""
    is_only_txt_file: bool = False
    """Other files are read with this one, but no other `.txt` file."""
    get_content_key: Callable[[], str] = str
    expansion_limit: ExpansionLimit | None = None
    """Set for an archive member: the limit of the outermost archive."""
    archive_depth: int = 0
    """The number of archives that enclose the file."""

    @property
    def content_key(self) -> str:
        """A string that changes when the file's content does."""
        return self.get_content_key()
