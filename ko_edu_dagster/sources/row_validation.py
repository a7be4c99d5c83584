"""Converting rows to documents: joining the text columns, and rejecting invalid rows individually."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.arrow_fields import (
    convert_to_labels,
    convert_to_text,
    find_field,
    find_invalid_utf8,
    replace_invalid_utf8,
    replace_view_types,
)
from ko_edu_dagster.sources.batch import DOCUMENTS_SCHEMA, REJECTED_SCHEMA, Batch
from ko_edu_dagster.sources.columns import Columns
from ko_edu_dagster.sources.types import EMPTY_TEXT, INVALID_ENCODING, MAX_DOCUMENT_BYTES, TOO_LARGE, RowBlock
from ko_edu_dagster.utils.arrow_buffers import (
    combine_chunks,
    from_numpy,
    make_string_array,
    make_string_scalar,
    to_numpy,
)

_NULL = make_string_scalar(None)


class NotTextError(KoEduError):
    """A text column has a type that is not text."""


@dataclass(frozen=True)
class DocumentFields:
    """Aligned arrays for some rows. `texts`, `ids` and `urls` hold a large-string array for each column path."""

    file_names: pa.Array
    row_numbers: NDArray[np.int64]
    texts: Sequence[pa.Array]
    ids: Sequence[pa.Array]
    urls: Sequence[pa.Array]
    kept_columns: Mapping[str, pa.Array]
    errors: Mapping[int, str]
    """Rejection reasons by row index."""


def encode_file_names(names: Sequence[str]) -> pa.Array:
    """Return `names` as an Arrow array, with escapes for the bytes of a file name that are not UTF-8."""
    return make_string_array([name.encode(errors="backslashreplace").decode() for name in names]).cast(pa.string())


def extract_fields(block: RowBlock, columns: Columns) -> tuple[DocumentFields, set[str]]:
    """Resolve the paths of `columns` in `block`.

    Returns:
        The fields, and the paths that exist.

    Raises:
        NotTextError: A text path leads to another type.
    """
    table = pa.Table.from_arrays(list(map(combine_chunks, block.table.columns)), block.table.column_names)
    if "_view" in str(table.schema.types):
        table = table.cast(pa.schema(map(replace_view_types, table.schema)))
    found = {path: values for path in columns.paths if (values := find_field(table, path)) is not None}
    texts = {path: convert_to_text(found[path]) for path in columns.text if path in found}
    for path, text in texts.items():
        if text is None:
            raise NotTextError(f"Column {path!r} of {block.file_name} holds {str(found[path].type)[:200]}, not text.")
    if columns.keeps_all:
        kept_columns = dict(zip(table.column_names, map(combine_chunks, table.columns), strict=True))
    else:
        kept_columns = {path: found[path] for path in columns.keep if path in found}
    ids, urls = ([convert_to_labels(found[x]) for x in paths if x in found] for paths in (columns.id, columns.url))
    file_names = pa.repeat(encode_file_names([block.file_name])[0], len(block.row_numbers))
    fields = DocumentFields(file_names, block.row_numbers, list(texts.values()), ids, urls, kept_columns, block.errors)
    return fields, set(found)


def build_batch(fields: DocumentFields, columns: Columns) -> Batch:
    """Join `fields` into documents, and reject the rows that are blank, too large or not UTF-8."""
    row_count = len(fields.row_numbers)
    is_invalid = np.zeros(row_count, bool)
    for values in (*fields.texts, *fields.ids, *fields.urls):
        is_invalid |= find_invalid_utf8(values)
    texts, ids, urls = (
        [_replace_blank_with_null(values, bool(is_invalid.any())) for values in group]
        for group in (fields.texts, fields.ids, fields.urls)
    )
    text = _join_values(texts, "\n\n", row_count)
    text = pc.coalesce(text, make_string_scalar("")) if text.null_count else text
    sizes = to_numpy(pc.binary_length(text))
    errors: dict[int, str] = {}
    for mask, reason in (
        ((sizes == 0) & (not columns.keep_blank), EMPTY_TEXT),
        (sizes > MAX_DOCUMENT_BYTES, TOO_LARGE),
        (is_invalid, INVALID_ENCODING),
    ):
        errors |= dict.fromkeys(np.flatnonzero(mask).tolist(), reason)
    errors |= fields.errors

    url = pc.coalesce(*urls) if urls else pa.nulls(row_count, pa.string())
    arrays = [_join_values(ids, ":", row_count), text, url, fields.file_names, from_numpy(fields.row_numbers)]
    documents = pa.Table.from_arrays(arrays, schema=DOCUMENTS_SCHEMA)
    # An invalid byte outside the text does not reject the row, and must not reach an output file either.
    kept = [x if name in columns.text else replace_invalid_utf8(x) for name, x in fields.kept_columns.items()]
    kept_table = pa.Table.from_arrays(kept, list(fields.kept_columns)) if columns.keep else None
    if not errors:
        return Batch(documents, columns=kept_table)
    is_valid = np.ones(row_count, bool)
    is_valid[list(errors)] = False
    positions = documents.select(["file", "row"]).filter(from_numpy(~is_valid))
    reasons = make_string_array([errors[index] for index in sorted(errors)])
    rejected = pa.Table.from_arrays([*positions.columns, reasons], schema=REJECTED_SCHEMA)
    return Batch(_filter_rows(documents, is_valid), rejected, _filter_rows(kept_table, is_valid))


def filter_batch(batch: Batch, document_mask: NDArray[np.bool_], rejected_mask: NDArray[np.bool_]) -> Batch:
    """Return the documents and the rejected rows of `batch` whose mask is true."""
    documents, kept_table = (_filter_rows(table, document_mask) for table in (batch.documents, batch.columns))
    return Batch(documents, _filter_rows(batch.rejected, rejected_mask), kept_table)


def _filter_rows(table: pa.Table | None, mask: NDArray[np.bool_]) -> pa.Table | None:
    return table.filter(from_numpy(mask)) if table is not None and table.num_columns else table


def _replace_blank_with_null(values: pa.Array, has_invalid_utf8: bool) -> pa.Array:
    if has_invalid_utf8:
        values = replace_invalid_utf8(values)
    is_blank = pc.or_(pc.utf8_is_space(values), pc.invert(pc.binary_length(values).cast(pa.bool_())))
    return pc.if_else(is_blank, _NULL, values) if is_blank.true_count else values


def _join_values(arrays: Sequence[pa.Array], separator: str, row_count: int) -> pa.Array:
    """Join the non-null values of each row with `separator`; the result is null where all are."""
    result = arrays[0] if arrays else pa.nulls(row_count, pa.large_string())
    for values in arrays[1:]:
        result = pc.coalesce(pc.binary_join_element_wise(result, values, make_string_scalar(separator)), result, values)
    return result
