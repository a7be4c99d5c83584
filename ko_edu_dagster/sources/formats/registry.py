"""The input formats, by name and by file extension. A format's module is imported when a file is first read."""

import re
from dataclasses import dataclass

from ko_edu_dagster.errors import KoEduError


@dataclass(frozen=True)
class InputFormat:
    """An input format.

    Attributes:
        name: The value of `--format` and of a source's `format`.
        extensions: The lower-case file extensions, with the dot, that select the format.
        module: The import path of a module that defines one of:
            `read_rows(file, columns)`, which yields `Record`s or `RowBlock`s;
            `list_spans(file, columns)` and `read_spans(file, spans, columns)`, for a splittable format;
            `iterate_members(file)`, for an archive.
        is_binary: The format has its own compression, and `--format` does not override its extension.
        needs_seek: The reader needs random access to the file.
        column_hint: Appended to the error for a missing text column.
    """

    name: str
    extensions: tuple[str, ...]
    module: str
    is_binary: bool = False
    needs_seek: bool = False
    column_hint: str = ""


INPUT_FORMATS: dict[str, InputFormat] = {}
ARCHIVE_FORMATS = ("zip", "tar")
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".xz": "xz", ".bz2": "bz2"}
COMPRESSIONS |= {".tgz": "gzip", ".txz": "xz", ".tbz2": "bz2"}

_FORMATS_BY_EXTENSION: dict[str, InputFormat] = {}
_WIKIEXTRACTOR_NAME = re.compile(r"(.*/)?wiki_\d{2,}")
_ARCHIVE_PART_NAME = re.compile(r"\.(zip|tar|gz)\.(part)?\d+$", re.IGNORECASE)
_EXTRACT_TEXT = "Extract the text first, for example with trafilatura, and save it as JSON Lines."
_UNSUPPORTED_EXTENSIONS = {
    ".xls": "is in Excel's old format. Save it as .xlsx or CSV.",
    **dict.fromkeys([".html", ".htm", ".xhtml", ".mhtml"], f"is a web page. {_EXTRACT_TEXT}"),
    ".warc": f"holds HTTP responses. {_EXTRACT_TEXT}",
    **dict.fromkeys([".pdf", ".hwp", ".hwpx", ".doc", ".docx"], "is a formatted document. Extract the text first."),
    **dict.fromkeys([".7z", ".rar", ".egg", ".alz"], "is an archive that is not zip or tar. Unpack it first."),
}


def register_input_format(input_format: InputFormat) -> None:
    """Make `input_format` selectable by its name and by each of its extensions."""
    INPUT_FORMATS[input_format.name] = input_format
    _FORMATS_BY_EXTENSION.update(dict.fromkeys(input_format.extensions, input_format))


def get_input_format(name: str) -> InputFormat:
    """Return the format registered as `name`, or raise a `KoEduError` that lists the registered names."""
    if name not in INPUT_FORMATS:
        raise KoEduError(f"Unknown format {name!r}. The formats are: {', '.join(INPUT_FORMATS)}.")
    return INPUT_FORMATS[name]


def get_compression(file_name: str) -> str | None:
    """Return the codec that the last extension of `file_name` names."""
    return COMPRESSIONS.get(file_name[file_name.rfind(".") :].lower())


def get_extension(file_name: str) -> str:
    """Return the lower-case extension of `file_name` before any compression extension; "" if it has none."""
    stem, dot, extension = _strip_compression(file_name).rpartition("/")[2].rpartition(".")
    return f".{extension}" if dot and stem else ""


def _strip_compression(file_name: str) -> str:
    stem, dot, extension = (file_name := file_name.lower()).rpartition(".")
    if dot + extension not in COMPRESSIONS:
        return file_name
    return f"{stem}.tar" if extension in ("tgz", "txz", "tbz2") else stem


def find_format(file_name: str, requested_format: str | None = None, *, is_named: bool = False) -> InputFormat | None:
    """Return the format of a file, or None if neither its name nor `requested_format` determines one.

    Args:
        file_name: The file's name or path.
        requested_format: The value of `--format`.
        is_named: The user named this file. In a directory, glob or archive, `requested_format` overrides only an
            unknown extension, `.txt`, `.md` and the extensions of the same reader, such as `.csv` for `tsv`.
    """
    detected = _FORMATS_BY_EXTENSION.get(get_extension(file_name))
    if detected and detected.is_binary:
        return None if detected.needs_seek and get_compression(file_name) else detected
    if not detected and _WIKIEXTRACTOR_NAME.fullmatch(_strip_compression(file_name)):
        detected = INPUT_FORMATS["wikiextractor"]
    if requested_format is None:
        return detected
    requested = get_input_format(requested_format)
    if is_named or not detected or detected.module == requested.module:
        return requested
    return requested if detected.name in ("txt", "md") and not requested.is_binary else detected


def require_format(file_name: str, requested_format: str | None = None) -> InputFormat:
    """Return the format of a file that the user named, or raise a `KoEduError` with the remedy."""
    if input_format := find_format(file_name, requested_format, is_named=True):
        return input_format
    raise KoEduError(explain_unknown_format(file_name))


def explain_unknown_format(file_name: str) -> str:
    """Return the reason why `file_name` has no format, and the remedy."""
    extension = get_extension(file_name)
    if problem := _UNSUPPORTED_EXTENSIONS.get(extension):
        return f"{file_name} {problem}"
    if _ARCHIVE_PART_NAME.search(file_name):
        return f"{file_name} is a part of a split archive. Concatenate the parts in numeric order into one file first."
    if extension in _FORMATS_BY_EXTENSION:
        return f"{file_name} is a compressed {extension} file, which needs random access. Unpack it first."
    return (
        f"The file extension of {file_name} does not determine its format. "
        f"Set --format, or `format` in ko-edu.toml, to one of: {', '.join(INPUT_FORMATS)}."
    )


_MODULES = "ko_edu_dagster.sources.formats"
_INDEX_HINT = "If the file has no header row, name the column by its index: --text column_1."
_TEXT_HINT = f"{_INDEX_HINT} If it is not a table, set --format to text (one document) or lines (one per line)."
for _input_format in (
    InputFormat("parquet", (".parquet", ".pq"), f"{_MODULES}.parquet", is_binary=True, needs_seek=True),
    InputFormat("arrow", (".arrow", ".feather"), f"{_MODULES}.arrow", is_binary=True, needs_seek=True),
    InputFormat("jsonl", (".jsonl", ".ndjson"), f"{_MODULES}.json_lines"),
    InputFormat("json", (".json",), f"{_MODULES}.json_lines"),
    InputFormat("csv", (".csv",), f"{_MODULES}.csv", column_hint=_INDEX_HINT),
    InputFormat("tsv", (".tsv",), f"{_MODULES}.csv", column_hint=_INDEX_HINT),
    InputFormat("xlsx", (".xlsx",), f"{_MODULES}.xlsx", is_binary=True, needs_seek=True, column_hint=_INDEX_HINT),
    InputFormat("wet", (".wet",), f"{_MODULES}.wet"),
    InputFormat("txt", (".txt",), f"{_MODULES}.text", column_hint=_TEXT_HINT),
    InputFormat("md", (".md",), f"{_MODULES}.text", column_hint=_TEXT_HINT),
    InputFormat("text", (), f"{_MODULES}.text"),
    InputFormat("lines", (), f"{_MODULES}.lines"),
    InputFormat("wikiextractor", (), f"{_MODULES}.wikiextractor"),
    InputFormat("zip", (".zip",), f"{_MODULES}.archive", is_binary=True, needs_seek=True),
    InputFormat("tar", (".tar",), f"{_MODULES}.archive", is_binary=True),
):
    register_input_format(_input_format)

TABLE_FORMAT = InputFormat("table", (), f"{_MODULES}.table")
"""The format of an in-memory table. It is not registered, because no file has it."""
