"""Small JSON files that carry a format version."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.utils.atomic_write import write_json

Record = dict[str, Any]


class CorruptRecordError(KoEduError):
    """The file is not a JSON object with an integer `format`."""


def write_record(path: Path, record: Record, *, format_version: int = 1) -> None:
    """Write `record` to `path` atomically, with `format_version` under the key `format`."""
    write_json(path, {"format": format_version, **record})


def read_record(path: Path, *, migrations: Sequence[Callable[[Record], Record]] = ()) -> Record | None:
    """Return the record at `path` in the current format, or None if the file does not exist.

    Args:
        path: A file written by `write_record`.
        migrations: `migrations[i]` converts format `i + 1` to format `i + 2`.

    Raises:
        CorruptRecordError: The file cannot be parsed.
        KoEduError: Its format is newer than `len(migrations) + 1`.
    """
    try:
        record: Record = json.loads(path.read_bytes())
        format_version = record.pop("format")
        for migrate in migrations[format_version - 1 :]:
            record = migrate(record)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise CorruptRecordError(f"{path} is corrupt. Restore it from a backup, or delete it to recreate it.") from None
    if format_version > len(migrations) + 1:
        raise KoEduError(f"{path} has format {format_version}, written by a newer ko-edu. Upgrade to open it.")
    return record
