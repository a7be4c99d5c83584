"""Write shuffled documents as shards, and record each finished shard so that an interrupted export resumes."""

import importlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.settings import ExportSettings
from ko_edu_dagster.export.shuffle import KEY_COLUMN, get_keys
from ko_edu_dagster.export.tokenizer import ExportTokenizer
from ko_edu_dagster.utils.arrow_buffers import combine_chunks, to_numpy
from ko_edu_dagster.utils.hashing import hash_file
from ko_edu_dagster.utils.versioned_json import CorruptRecordError, read_record, write_record

MANIFEST_FILE = "manifest.json"
STAGING_DIRECTORY = ".staging"
_CHECKPOINT_FILE = f"{STAGING_DIRECTORY}/checkpoint.json"
_SUFFIXES = "|".join(re.escape(suffix) for each in EXPORT_FORMATS.values() for suffix in each.suffixes)
_SHARD_FILE = re.compile(rf"shard-\d{{5,}}(?:{_SUFFIXES})")


class Shard(TypedDict):
    name: str
    documents: int
    tokens: int
    files: dict[str, str]
    """The XXH3-128 hash of each file, by its name."""
    last_key: str
    """The shuffle key of its last document, in hexadecimal."""


def _read_state(directory: Path) -> dict[str, Any]:
    """Return the checkpoint of an unfinished export in `directory`, else its manifest, else an empty dict."""
    for name in (_CHECKPOINT_FILE, MANIFEST_FILE):
        try:
            if (state := read_record(directory / name)) and {"fingerprint", "shards"} <= state.keys():
                return state
        except CorruptRecordError:
            continue
    return {}


def _list_shard_files(directory: Path) -> list[Path]:
    return [path for path in directory.glob("shard-*") if _SHARD_FILE.fullmatch(path.name)]


def check_output_directory(directory: Path) -> None:
    """Raise `KoEduError` if an export to `directory` would replace files that no export wrote."""
    if directory.exists() and not directory.is_dir():
        raise KoEduError(f"{directory} is a file. Name a directory for the export.")
    conflicts = [*_list_shard_files(directory), *directory.glob(MANIFEST_FILE)]
    if conflicts and not _read_state(directory):
        raise KoEduError(f"{conflicts[0]} is not part of an export, and would be replaced. Name another directory.")


def resume_shards(directory: Path, fingerprint: str) -> list[Shard]:
    """Return the leading shards that an export of `fingerprint` left intact, and delete every other shard file."""
    state, shards = _read_state(directory), []
    for shard in state["shards"] if state.get("fingerprint") == fingerprint else ():
        paths = {directory / name: content_hash for name, content_hash in shard["files"].items()}
        if not all(path.is_file() and hash_file(path) == content_hash for path, content_hash in paths.items()):
            break
        shards.append(shard)
    save_checkpoint(directory, fingerprint, shards)
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    intact_names = {name for shard in shards for name in shard["files"]}
    for path in [*_list_shard_files(directory), *directory.glob(".*shard-*.tmp")]:
        if path.name not in intact_names:
            path.unlink()
    return shards


def save_checkpoint(directory: Path, fingerprint: str, shards: list[Shard]) -> None:
    write_record(directory / _CHECKPOINT_FILE, {"fingerprint": fingerprint, "shards": shards})


def write_shards(
    tables: Iterable[pa.Table], directory: Path, first_index: int, settings: ExportSettings, tokenizer: ExportTokenizer
) -> Iterator[Shard]:
    """Write the non-empty, shuffled `tables` as the shards from `first_index` on, and yield each once it is on disk."""
    export_format = EXPORT_FORMATS[settings.format]
    module = importlib.import_module(f"ko_edu_dagster.export.formats.{export_format.module}")
    tables, index = iter(tables), first_index
    table = next(tables, None)
    while table is not None:
        shard = Shard(name=f"shard-{index:05d}", documents=0, tokens=0, files={}, last_key="")
        paths = [directory / f"{shard['name']}{suffix}" for suffix in export_format.suffixes]
        with module.open_shard_writer(paths, tokenizer) as write_documents:
            while table is not None and shard["tokens"] < settings.shard_tokens:
                totals = shard["tokens"] + to_numpy(combine_chunks(table["token_count"])).cumsum()
                row_count = min(int(np.searchsorted(totals, settings.shard_tokens)) + 1, len(table))
                write_documents(table.slice(0, row_count).drop_columns(KEY_COLUMN))
                shard["documents"] += row_count
                shard["tokens"] = int(totals[row_count - 1])
                shard["last_key"] = f"{get_keys(table)[row_count - 1]:016x}"
                table = table.slice(row_count) if row_count < len(table) else next(tables, None)
        shard["files"] = {path.name: hash_file(path) for path in paths}
        yield shard
        index += 1
