"""Find documents by id, URL, FILE:ROW or text snippet."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.document_ids import compute_document_ids
from ko_edu_dagster.project.partitions import get_sibling_partitions
from ko_edu_dagster.project.stored_outputs import ROW_INDEX, get_readable_manifest, scan_tables
from ko_edu_dagster.utils.parallel import map_ordered

_REPEAT = re.compile(r"~[0-9]+\Z")
_FILE_ROW = re.compile(r"(.+):([0-9]{1,18})", re.DOTALL)
_PREFILTER_CHARS = 60
"""Only the texts that match this prefix of a snippet are normalised and compared with all of it."""
_COMPATIBILITY_HANJA = "\uf900-\ufaff"


@dataclass(frozen=True)
class DocumentLocation:
    partition: AssetPartition
    """A partition of `documents`."""
    row: int
    is_rejected: bool = False
    """Whether `row` indexes the rejected rows."""


def get_searchable_partitions(snapshot: Snapshot) -> list[AssetPartition]:
    """Return the partitions of `documents` that are built and intact, fresh or not."""
    return [
        partition for partition in snapshot.graph.partitions["documents"] if get_readable_manifest(snapshot, partition)
    ]


def get_document_ids(snapshot: Snapshot, partition: AssetPartition, rows: pl.Series) -> pl.Series:
    """Return the ids of the ascending `rows`: read from `deduplicated`, or else computed from the source's keys."""
    if get_readable_manifest(snapshot, deduplicated := partition.with_asset("deduplicated")):
        tables = (
            scan_tables(snapshot.store.get_table_path(deduplicated, name)).select("id", "row")
            for name in (None, "dropped")
        )
        return pl.concat(tables).filter(pl.col("row").is_in(rows.cast(pl.Int64).implode())).sort("row").collect()["id"]
    siblings = get_sibling_partitions(snapshot.project, partition, "documents")[: partition.index + 1]
    return compute_document_ids(
        partition.source,
        [snapshot.store.get_table_path(sibling) for sibling in siblings if get_readable_manifest(snapshot, sibling)],
        rows,
    )


def read_stored_row(snapshot: Snapshot, location: DocumentLocation) -> dict[str, Any]:
    """Return the row at `location`. A slice decompresses only the Parquet pages that contain it."""
    path = snapshot.store.get_table_path(location.partition, "rejected" if location.is_rejected else None)
    return scan_tables(path).drop(ROW_INDEX).slice(location.row, 1).collect().row(0, named=True)


def find_by_id(snapshot: Snapshot, document_id: str) -> DocumentLocation | None:
    """Return the document whose id is `document_id` in any Unicode form, or None."""
    source, _, key = document_id.partition(":")
    for partition in snapshot.graph.partitions["documents"]:
        if partition.source == source and get_readable_manifest(snapshot, partition):
            for row in _find_rows_with_id(snapshot, partition, key):
                return DocumentLocation(partition, row)
    return None


def find_by_name(snapshot: Snapshot, query: str) -> Iterator[DocumentLocation]:
    """Yield the document whose id is `query`; else those whose input id, URL or FILE:ROW is `query`."""
    if location := find_by_id(snapshot, query):
        yield location
        return
    file_row_predicate = _match_file_row(snapshot.project.root, query)
    urls = [
        url for form in (query, *(_get_masked_forms(query) if "/" in query else ())) for url in _get_url_variants(form)
    ]
    # `input_key` holds an input id that masking replaced. Documents stored by earlier versions lack the column.
    has_key = pl.any_horizontal(pl.col("^(input_)?key$").is_in(_get_unicode_forms(query)))
    predicate = has_key | pl.col("url").is_in(urls) | file_row_predicate
    for partition in get_searchable_partitions(snapshot):
        repeats = _find_rows_with_id(snapshot, partition, query) if _REPEAT.search(query) else []
        for row in sorted({*_find_rows(snapshot.store.get_table_path(partition), predicate), *repeats}):
            yield DocumentLocation(partition, row)
        rejected_path = snapshot.store.get_table_path(partition, "rejected")
        for row in _find_rows(rejected_path, file_row_predicate, rename={"row": "file_row"}):
            yield DocumentLocation(partition, row, is_rejected=True)


def _find_rows(path: Path, predicate: pl.Expr, rename: dict[str, str] | None = None) -> pl.Series:
    return scan_tables(path).rename(rename or {}).filter(predicate).select(ROW_INDEX).collect().to_series()


def _find_rows_with_id(snapshot: Snapshot, partition: AssetPartition, key: str) -> list[int]:
    rows = _find_rows(
        snapshot.store.get_table_path(partition), pl.col("key").is_in(_get_unicode_forms(_REPEAT.sub("", key)))
    )
    if rows.is_empty():
        return []
    return rows.filter(
        get_document_ids(snapshot, partition, rows).is_in(_get_unicode_forms(f"{partition.source}:{key}"))
    ).to_list()


def _get_unicode_forms(text: str) -> list[str]:
    """macOS names files in NFD, and a keyboard types NFC."""
    return list(dict.fromkeys([text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]))


def _get_url_variants(url: str) -> list[str]:
    """A browser's address bar encodes Korean, and adds or drops a trailing slash."""
    forms = (url, unquote(url), quote(url, safe="%/:=&?~#+!$,;'@()*[]"))
    return [form.rstrip("/") + end for form in forms for end in ("", "/")]


def _match_file_row(root: Path, query: str) -> pl.Expr:
    if not (match := _FILE_ROW.fullmatch(query)):
        return pl.lit(False)
    # As `documents` stores it: from the project's root when it is inside.
    path = Path(match[1]).expanduser() if match[1].startswith("~/") else Path(match[1])
    absolute_paths = (os.path.realpath(path), str(Path(os.path.realpath(path.parent), path.name)))
    names = [
        *_get_unicode_forms(match[1]),
        *(absolute_path.removeprefix(f"{root}{os.sep}") for absolute_path in absolute_paths),
    ]
    file = pl.col("file")
    same_file = pl.any_horizontal(
        file.is_in(names), *(file.str.ends_with(f"/{name}") for name in _get_unicode_forms(match[1]))
    )
    return (pl.col("file_row") == int(match[2])) & same_file


def find_by_snippet(snapshot: Snapshot, snippet: str) -> Iterator[DocumentLocation]:
    """Yield the documents that contain `snippet` in any spacing and Unicode form, or its masked form.

    Row groups are searched in parallel, and only a few are in memory at a time.
    """
    import pyarrow.parquet as pq

    variants = _get_snippet_variants(snippet)
    # One long word has a selective literal prefix, which the regex engine finds several times faster than a phrase.
    word_pattern = _build_pattern([max(variant.split(), key=len) for variant in variants], _PREFILTER_CHARS)
    prefix_pattern = _build_pattern(variants, _PREFILTER_CHARS)

    def list_row_groups() -> Iterator[tuple[AssetPartition, pq.FileMetaData, int, int]]:
        for partition in get_searchable_partitions(snapshot):
            metadata, start = pq.read_metadata(snapshot.store.get_table_path(partition)), 0
            for group in range(metadata.num_row_groups):
                yield partition, metadata, group, start
                start += metadata.row_group(group).num_rows

    def find_candidates(row_group: tuple[AssetPartition, pq.FileMetaData, int, int]) -> pl.DataFrame:
        partition, metadata, group, start = row_group
        with pq.ParquetFile(snapshot.store.get_table_path(partition), metadata=metadata) as file:
            texts = pl.DataFrame(file.read_row_group(group, ["text"], use_threads=False))
        candidates = texts.with_row_index("row", start)
        for pattern in (word_pattern, prefix_pattern):
            candidates = candidates.filter(candidates["text"].str.contains(pattern))
        return candidates.with_columns(partition=pl.lit(partition.key))

    for candidates in map_ordered(find_candidates, list_row_groups()):
        for row, text, key in candidates.iter_rows(buffer_size=16):
            normalized = _normalize_text(text)
            if any(variant in normalized for variant in variants):
                yield DocumentLocation(AssetPartition("documents", key), row)


def locate_snippet(text: str, snippet: str, max_chars: int) -> tuple[int, int] | None:
    """Return the offsets in `text` of the first `max_chars` characters of `snippet`, or None if they do not occur."""
    match = re.search(_build_pattern(_get_snippet_variants(snippet), max_chars), text)
    return match.span() if match else None


@lru_cache(maxsize=8)
def _get_snippet_variants(snippet: str) -> tuple[str, ...]:
    variants = {_normalize_text(text) for text in (snippet, *_get_masked_forms(snippet))}
    if "" in variants:
        raise KoEduError("The snippet is empty. Give a few words of the document.")
    return tuple(sorted(variants))


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _get_masked_forms(snippet: str) -> list[str]:
    """Return no form for personal data alone, whose placeholder would match every other masked value."""
    from ko_edu_dagster.sources.pii import PLACEHOLDERS, mask_string

    forms = map(mask_string, _get_unicode_forms(snippet))
    placeholders = "|".join(map(re.escape, PLACEHOLDERS))
    return [form for form in forms if re.search(r"\w", re.sub(placeholders, "", form))]


def _build_pattern(variants: Sequence[str], max_chars: int) -> str:
    """Return a regex for the first `max_chars` characters of any of `variants`, in any spacing and Unicode form."""

    def build_character_pattern(char: str) -> str:
        if char == " ":
            return r"[\s\x1c-\x1f]+"
        if unicodedata.name(char, "").startswith("CJK UNIFIED"):
            return f"[{char}{_COMPATIBILITY_HANJA}]"
        return f"(?:{'|'.join(map(pl.escape_regex, _get_unicode_forms(char)))})"

    return "|".join("".join(map(build_character_pattern, variant[:max_chars])) for variant in variants)
