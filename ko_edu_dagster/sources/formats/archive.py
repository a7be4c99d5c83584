"""Zip and tar archives. Members are read in stored order, as the files of a directory are, without unpacking."""

import io
import shutil
import tarfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.expansion_limit import ExpansionLimit
from ko_edu_dagster.sources.file_discovery import is_data_file, is_ignored
from ko_edu_dagster.sources.formats.registry import ARCHIVE_FORMATS, explain_unknown_format, find_format, require_format
from ko_edu_dagster.sources.source import InputFile
from ko_edu_dagster.sources.streams import CallbackStream, detect_encoding, open_bytes
from ko_edu_dagster.utils.progress import log

MAX_ARCHIVE_DEPTH = 3

_BUFFERED_BYTES = 8 << 20
_BUFFERED_SEEKABLE_BYTES = 128 << 20
_HEADER_BYTES = 512
_ZIP_ENCRYPTED_FLAG, _ZIP_UTF8_FLAG = 0x1, 0x800


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]]


def iterate_members(file: InputFile) -> Iterator[InputFile]:
    """Yield the data files of the archive `file`. Each can be opened only until the next is requested."""
    if file.archive_depth >= MAX_ARCHIVE_DEPTH:
        raise KoEduError(f"{file.name} is over the limit of {MAX_ARCHIVE_DEPTH} nested archives. Unpack it first.")
    limit = file.expansion_limit or ExpansionLimit(file.name, file.size)
    requested_format = None if file.requested_format in ARCHIVE_FORMATS else file.requested_format
    member_count, unknown_count, unknown_name = 0, 0, ""
    for member in _list_members(file, limit):
        name = f"{file.name}/{member.name}"
        if not is_data_file(member.name, requested_format):
            unknown_count, unknown_name = unknown_count + 1, unknown_name or name
            continue
        member_count += 1
        input_format = find_format(member.name, requested_format) or require_format(member.name)
        # Only a text file is read differently when it is alone, and finding out reads the archive's start again.
        may_be_only_file = file.is_only_file and member_count == 1 and input_format.name in ("txt", *ARCHIVE_FORMATS)
        with _make_reopenable(member, input_format.needs_seek) as open_member:
            yield replace(
                file,
                name=name,
                size=member.size,
                open=open_member,
                format=input_format,
                requested_format=requested_format,
                is_only_file=may_be_only_file and _has_one_data_file(file, requested_format),
                expansion_limit=limit,
                archive_depth=file.archive_depth + 1,
            )
    if file.is_only_file and not member_count:
        raise KoEduError(
            f"{file.name} has no data files. {unknown_name and explain_unknown_format(unknown_name)}".strip()
        )
    if unknown_count:
        log.warning(f"{file.name}: left out {unknown_count:,} of unknown format, such as {unknown_name}.")


def _list_members(file: InputFile, limit: ExpansionLimit) -> Iterator[_Member]:
    return _list_zip_members(file, limit) if file.format.name == "zip" else _list_tar_members(file, limit)


def _has_one_data_file(file: InputFile, requested_format: str | None) -> bool:
    if file.archive_depth and not file.format.needs_seek and file.size > _BUFFERED_BYTES:
        return False  # Such a member cannot be read twice.
    limit = ExpansionLimit(file.name, file.size)
    members = _list_members(replace(file, expansion_limit=None), limit)
    return len(list(islice((x for x in members if is_data_file(x.name, requested_format)), 2))) == 1


def _normalize_member_name(name: str) -> str:
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _list_zip_members(file: InputFile, limit: ExpansionLimit) -> Iterator[_Member]:
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            limit.add_bytes(sum(entry.file_size + _HEADER_BYTES for entry in entries))
            # Without the UTF-8 flag, a name is in the encoding of the writer's locale.
            raw_names = {x: x.orig_filename.encode("cp437") for x in entries if not x.flag_bits & _ZIP_UTF8_FLAG}
            encoding = detect_encoding(b"\n".join(name for name in raw_names.values() if not name.isascii()))
            names = {x: raw_names[x].decode(encoding, "replace") if x in raw_names else x.filename for x in entries}
            names = {x: name for x in entries if not is_ignored(name := _normalize_member_name(names[x]))}
            for entry, name in names.items():
                if entry.flag_bits & _ZIP_ENCRYPTED_FLAG:
                    raise KoEduError(f"{file.name} has a password. Unpack it first.")
                yield _Member(name, entry.file_size, partial(_open_zip_member, archive, entry))
    except NotImplementedError as error:
        raise zipfile.BadZipFile(error) from error


def _open_zip_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(entry)
    except (NotImplementedError, ValueError) as error:
        raise KoEduError(
            f"Cannot read a member of the zip archive, {entry.filename}: {error}. Unpack it first."
        ) from None


def _list_tar_members(file: InputFile, limit: ExpansionLimit) -> Iterator[_Member]:
    with (
        open_bytes(file) as stream,
        tarfile.open(fileobj=stream, mode="r|", encoding="utf-8", bufsize=1 << 16) as archive,
    ):
        while entry := archive.next():
            # `tarfile` keeps every header, though a stream cannot return to one.
            archive.members.clear()  # type: ignore[attr-defined]
            limit.add_bytes(entry.size + _HEADER_BYTES)
            raw_name = entry.name.encode(errors="surrogateescape")
            name = _normalize_member_name(raw_name.decode(detect_encoding(raw_name), "replace"))
            if entry.isfile() and not is_ignored(name):
                yield _Member(name, entry.size, partial(archive.extractfile, entry))  # type: ignore[arg-type]
        # `tarfile` takes a truncated or corrupt header for the end, which is two blocks of zeros.
        if archive.fileobj.read(_HEADER_BYTES) != bytes(_HEADER_BYTES):
            raise EOFError("the end-of-archive marker is missing")
        # The checksum of a compressed archive is verified at its end.
        while stream.read(1 << 20):
            pass


@contextmanager
def _make_reopenable(member: _Member, needs_seek: bool) -> Iterator[Callable[[], IO[bytes]]]:
    """Yield an `InputFile.open` for a member that can be read only once, and only forwards."""
    with member.open() as stream:
        if member.size <= (_BUFFERED_SEEKABLE_BYTES if needs_seek else _BUFFERED_BYTES):
            yield partial(io.BytesIO, stream.read())
        elif needs_seek:
            with NamedTemporaryFile(prefix="ko-edu-") as copy:
                shutil.copyfileobj(stream, copy)
                copy.flush()
                yield lambda: io.BufferedReader(io.FileIO(copy.name))
        else:
            # Readers reopen a file only to inspect its start, which the prefix covers.
            prefix = stream.read(_BUFFERED_BYTES)

            def open_member() -> IO[bytes]:
                prefix_stream = io.BytesIO(prefix)
                return io.BufferedReader(CallbackStream(lambda size: prefix_stream.read(size) or stream.read(size)))

            yield open_member
