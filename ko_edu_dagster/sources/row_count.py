"""An upper bound on the document count of a local source, where that is cheap to compute."""

from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.file_discovery import list_local_files
from ko_edu_dagster.sources.formats.registry import require_format
from ko_edu_dagster.sources.reading import read_source
from ko_edu_dagster.sources.source import Source

_QUICK_BYTES = 32 << 20
_QUICK_FILE_COUNT = 2000


def estimate_max_document_count(source: Source) -> int | None:
    """Return the most documents that `source` can hold; None if it is too large to count quickly, or unreadable."""
    try:
        files = list_local_files(source.path, source.format)
        if len(files) > _QUICK_FILE_COUNT:
            return None
        return _count_documents(source, tuple((file, file.stat().st_size, file.stat().st_mtime_ns) for file in files))
    except (KoEduError, OSError, pa.ArrowException):
        return None


@lru_cache(maxsize=256)
def _count_documents(source: Source, files: tuple[tuple[Path, int, int], ...]) -> int | None:
    if all(require_format(path.name, source.format).name == "parquet" for path, _, _ in files):
        return sum(pq.read_metadata(path).num_rows for path, _, _ in files)
    if sum(size for _, size, _ in files) <= _QUICK_BYTES:
        return sum(len(batch.documents) for batch in read_source(source))
    return None
