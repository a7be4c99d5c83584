"""Resolving a local path to its data files. Nothing here reads data."""

import glob
import json
import mimetypes
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.columns import normalize_column_name
from ko_edu_dagster.sources.formats.registry import (
    ARCHIVE_FORMATS,
    explain_unknown_format,
    find_format,
    get_extension,
    require_format,
)
from ko_edu_dagster.utils.progress import log

_METADATA_FILE = re.compile(
    r"(readme([._-]\w+)?|licen[cs]e)(\.md|\.txt)?|(state|dataset_infos?|dataset_dict|_?metadata|manifest)\.json"
    r"|cache-[0-9a-f]{16}\w*\.arrow|_success|_(common_)?metadata|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX", "_temporary", "_delta_log")
_SAVED_SHARD = re.compile(r"data-\d+-of-\d+\.arrow")


def is_ignored(relative_path: str) -> bool:
    """Return whether `relative_path`, in a directory or an archive, is hidden or is a data set's metadata."""
    parts = relative_path.split("/")
    return any(part.startswith(_HIDDEN_PREFIXES) for part in parts) or bool(_METADATA_FILE.fullmatch(parts[-1]))


def is_data_file(name: str, format: str | None = None) -> bool:
    """Return whether a directory's file called `name` is read, given the `--format` value `format`."""
    if is_ignored(name):
        return False
    if (detected := find_format(name)) or format is None:
        return detected is not None
    is_media = (mimetypes.guess_type(name)[0] or "").startswith(("image", "audio", "video", "application/pdf"))
    return not is_media and find_format(name, format) is not None


def list_local_files(path: str, format: str | None = None, *, warn: bool = False) -> list[Path]:
    """List the data files of a file, directory or glob, in natural order.

    Args:
        path: The path or pattern.
        format: The value of `--format`.
        warn: Log the files that are skipped.

    Raises:
        KoEduError: `path` does not exist or has no data files.
    """
    if "://" in path and not Path(path).exists():
        raise KoEduError(f"Cannot read {path}. Download it, or write it as hf://datasets/OWNER/NAME or cc://DUMP.")
    expanded_path = Path(path).expanduser()
    is_pattern = not expanded_path.exists() and any(character in path for character in "*?[")
    matches = [expanded_path] if expanded_path.exists() else list(_match_segments(Path(), expanded_path.parts))
    if not path or not (matches or is_pattern):
        raise KoEduError(f"{path or 'An empty path'} does not exist. Name a file, a directory or a glob.")
    if not is_pattern and not matches[0].is_dir():
        if not matches[0].is_file():
            raise KoEduError(f"{path} is a pipe or a device. Save it to a file first.")
        require_format(str(matches[0]), format)
        return matches[:1]
    found = {file for match in matches for file in (_walk_directory(match) if match.is_dir() else [match])}
    candidates = sorted((file for file in found if not _METADATA_FILE.fullmatch(file.name)), key=_get_sort_key)
    files: list[Path] = []
    unknown_files: list[Path] = []
    for file in candidates:
        (files if is_data_file(file.name.lstrip("."), format) else unknown_files).append(file)
    if not files:
        reason = f" {explain_unknown_format(str(unknown_files[0]))}" if unknown_files else ""
        raise KoEduError(f"{path} has no data files.{reason}")
    if warn and unknown_files:
        log.warning(f"{path}: left out {len(unknown_files):,} of unknown format, such as {unknown_files[0]}.")
    return _drop_unpacked_archives(files, warn)


def _drop_unpacked_archives(files: list[Path], warn: bool) -> list[Path]:
    """Drop `x.zip` when the directory `x` or a file `x.jsonl` is in `files` too, which would double its documents."""
    archives = {file for file in files if get_extension(file.name)[1:] in ARCHIVE_FORMATS}
    if not archives:
        return files
    others = [file for file in files if file not in archives]
    stems = {stem for file in others for stem in (file, file.with_suffix(""), *file.parents)}
    unpacked = {file for file in archives if file.parent / re.sub(r"(?i)(\.tar)?\.\w+$", "", file.name) in stems}
    if warn and unpacked:
        log.warning(
            f"Left out {len(unpacked):,} archives that are unpacked beside themselves, such as {min(unpacked)}."
        )
    return [file for file in files if file not in unpacked]


def find_test_files(relative_paths: Sequence[str]) -> set[str]:
    """Return those of `relative_paths` that are named as a test split, provided that others are named as train."""
    words = {path: set(re.split(r"[-_./\d]+", normalize_column_name(path))) for path in relative_paths}
    train_files = {path for path in words if words[path] & {"train", "training"}}
    test_files = {path for path in words if words[path] & {"test", "testing"}}
    # A directory such as `train_test` names both; then the file name decides.
    test_files -= {path for path in train_files if "test" not in path.rpartition("/")[2].lower()}
    return test_files if train_files - test_files else set()


def would_list(path: str, file: Path, format: str | None = None) -> bool:
    """Return whether `list_local_files(path, format)` would include `file` once it is written."""
    resolved_path = Path(path).expanduser().resolve()
    patterns = [glob.escape(part) if resolved_path.exists() else part for part in resolved_path.parts]
    return is_data_file(file.name, format) and _matches_path([*patterns, "**"], file.resolve().parts)


def _matches_path(patterns: Sequence[str], parts: Sequence[str]) -> bool:
    if not patterns or not parts:
        return not parts and set(patterns) <= {"**"}
    if patterns[0] == "**":
        is_visible = not parts[0].startswith(_HIDDEN_PREFIXES)
        return _matches_path(patterns[1:], parts) or (is_visible and _matches_path(patterns, parts[1:]))
    return bool(_match_names(parts[:1], patterns[0])) and _matches_path(patterns[1:], parts[1:])


def _match_names(names: Sequence[str], pattern: str) -> list[str]:
    """Match in NFC. Brackets are literal, as in `[원천]*`, if any name matches that way; else a character class."""
    pattern = unicodedata.normalize("NFC", pattern)
    for variant in dict.fromkeys([pattern.replace("[", "[[]"), pattern]):
        if matches := [name for name in names if fnmatchcase(unicodedata.normalize("NFC", name), variant)]:
            return matches
    return []


def _match_segments(directory: Path, patterns: Sequence[str]) -> Iterator[Path]:
    if not patterns or patterns == ("**",):
        yield directory
    elif patterns[0] == "**":
        for subdirectory in _walk_subdirectories(directory) if directory.is_dir() else ():
            yield from _match_segments(subdirectory, patterns[1:])
    elif (directory / patterns[0]).exists():
        yield from _match_segments(directory / patterns[0], patterns[1:])
    elif directory.is_dir():
        includes_hidden = patterns[0].startswith(_HIDDEN_PREFIXES)
        names = [path.name for path in directory.iterdir()]
        for name in _match_names(
            [x for x in names if includes_hidden or not x.startswith(_HIDDEN_PREFIXES)], patterns[0]
        ):
            yield from _match_segments(directory / name, patterns[1:])


def _list_visible_entries(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return [entry for entry in entries if not entry.name.startswith(_HIDDEN_PREFIXES)]


def _walk_subdirectories(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield `directory` and every directory under it. Symbolic links are followed, except those that form a cycle."""
    if (real_path := directory.resolve()) not in ancestors:
        yield directory
        for entry in _list_visible_entries(directory):
            if entry.is_dir():
                yield from _walk_subdirectories(directory / entry.name, (*ancestors, real_path))


def _walk_directory(root: Path) -> Iterator[Path]:
    for directory in _walk_subdirectories(root):
        names = [entry.name for entry in _list_visible_entries(directory) if not entry.is_dir()]
        if "state.json" in names and (shards := parse_saved_shards((directory / "state.json").read_bytes())):
            names = [*shards, *(name for name in names if not _SAVED_SHARD.fullmatch(name))]
        yield from (directory / name for name in names)


def parse_saved_shards(state: bytes) -> list[str]:
    """Return the shard names in the `state.json` of `save_to_disk`, which leaves the shards of earlier saves behind."""
    try:
        return [Path(file["filename"]).name for file in json.loads(state)["_data_files"]]
    except (ValueError, KeyError, TypeError):
        return []


def _get_sort_key(path: Path) -> str:
    """Sort `part-2` before `part-10`, and keep a directory's files together."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), "\0".join(path.parts)) + f"\0\0{path}"
