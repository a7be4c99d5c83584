"""The batch type that every reader returns."""

from dataclasses import dataclass, field

import pyarrow as pa

DOCUMENTS_SCHEMA = pa.schema(
    [("id", pa.string()), ("text", pa.large_string()), ("url", pa.string()), ("file", pa.string()), ("row", pa.int64())]
)
REJECTED_SCHEMA = pa.schema([("file", pa.string()), ("row", pa.int64()), ("reason", pa.string())])


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a source.

    Attributes:
        documents: In `DOCUMENTS_SCHEMA`. `text` is valid UTF-8; `id` and `url` may be null; `row` is 1-based.
        rejected: In `REJECTED_SCHEMA`.
        columns: The input columns selected by `keep`, aligned with `documents`; None without `keep`.
    """

    documents: pa.Table
    rejected: pa.Table = field(default_factory=lambda: pa.Table.from_batches([], REJECTED_SCHEMA))
    columns: pa.Table | None = None
