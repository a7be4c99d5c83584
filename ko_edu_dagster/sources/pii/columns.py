"""Mask strings and Arrow columns."""

import json

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from ko_edu_dagster.sources.pii.contact_numbers import find_contact_numbers
from ko_edu_dagster.sources.pii.context import is_inside_identifier
from ko_edu_dagster.sources.pii.email_addresses import find_email_addresses
from ko_edu_dagster.sources.pii.identity_numbers import find_identity_numbers
from ko_edu_dagster.sources.pii.normalization import NormalizedText
from ko_edu_dagster.sources.pii.prefilter import find_candidate_rows

_SENTENCE_END = "다."
"""No rule looks across it."""


def mask_string(text: str, label: str = "") -> str:
    """Return `text` with personal data replaced by placeholders.

    Args:
        text: A short string, such as a name. `mask_personal_data` is faster for documents.
        label: Context that precedes `text`, such as the name of its column.
    """
    prefix = f"{label}: " if label else ""
    normalized = NormalizedText(original := prefix + text)
    plain = normalized.text
    numbers = (*find_contact_numbers(plain), *find_identity_numbers(plain))
    spans = [*find_email_addresses(plain), *(span for span in numbers if not is_inside_identifier(plain, *span[:2]))]
    pieces, position = [], len(prefix)
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        start, end = map(normalized.get_original_offset, span[:2])
        if start >= position:
            pieces += [original[position:start], span.placeholder]
        position = max(position, end)
    return "".join([*pieces, original[position:]])


def mask_personal_data(texts: pa.Array | pa.ChunkedArray, label: str = "") -> pa.Array:
    """Return `texts` as a large_string array, with personal data replaced by placeholders.

    Args:
        texts: Strings, which may be null.
        label: As for `mask_string`.
    """
    column = pl.Series(texts.cast(pa.large_string()))
    nested = column.str.split(_SENTENCE_END).rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    sentences = pl.Series(nested.values)
    if len(rows := find_candidate_rows(sentences, label)):
        sentences.scatter(rows, [mask_string(sentence, label) for sentence in sentences.gather(rows)])
        values = sentences.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
        masked = pa.LargeListArray.from_arrays(nested.offsets, values, mask=nested.is_null())
        column = pl.Series(masked).list.join(_SENTENCE_END)
    return column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def mask_column(column: pa.Array | pa.ChunkedArray, name: str = "") -> pa.Array | pa.ChunkedArray:
    """Mask every value in a column of any type, at any depth, and preserve the type.

    A number cannot hold a placeholder, so one that is personal data becomes null. Binary values are not masked.

    Args:
        column: The column to mask.
        name: Its name, which acts as a label: `account` identifies a bare account number. So do field names.
    """
    data_type = column.type
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([mask_column(chunk, name) for chunk in column.chunks], data_type)
    if isinstance(data_type, pa.BaseExtensionType):
        is_json = data_type.extension_name == "arrow.json"
        storage = _mask_json_column(column.storage, name) if is_json else mask_column(column.storage, name)
        return pa.ExtensionArray.from_storage(data_type, storage)
    if pa.types.is_string(data_type) or pa.types.is_large_string(data_type) or pa.types.is_string_view(data_type):
        return mask_personal_data(column, name).cast(data_type)
    if pa.types.is_dictionary(data_type):
        return mask_column(column.dictionary_decode(), name).dictionary_encode().cast(data_type)
    if pa.types.is_integer(data_type) or pa.types.is_float64(data_type) or pa.types.is_decimal(data_type):
        return _mask_number_column(column, name)
    if pa.types.is_struct(data_type) and data_type.num_fields:
        children = [mask_column(column.field(index), field.name) for index, field in enumerate(data_type)]
        return pa.StructArray.from_arrays(children, fields=list(data_type), mask=column.is_null())
    if pa.types.is_map(data_type):
        entries = pa.list_(pa.struct([data_type.key_field, data_type.item_field]))
        masked = mask_column(column.view(entries), name)
        return masked.view(data_type)
    if pa.types.is_nested(data_type) and hasattr(data_type, "value_type"):
        # Concatenation drops the values that lie outside a slice.
        lists = pa.concat_arrays([column])
        buffers = lists.buffers()[: data_type.num_buffers]
        return pa.Array.from_buffers(data_type, len(lists), buffers, children=[mask_column(lists.values, name)])
    return column


def _mask_number_column(column: pa.Array, name: str) -> pa.Array:
    numbers = pl.Series(column)
    integers = numbers.cast(pl.Int64, strict=False)
    digits = pl.select(pl.when(integers.cast(numbers.dtype) == numbers).then(integers.cast(pl.String))).to_series()
    is_personal = (pl.Series(mask_personal_data(digits.to_arrow(), name)) != digits).fill_null(False)
    return pc.if_else(is_personal.to_arrow(), pa.nulls(len(column), column.type), column)


def _mask_json_column(column: pa.Array, name: str) -> pa.Array:
    """Rewrite only the values that hold personal data, so that the others keep their spelling."""
    values = pl.Series(column.cast(pa.large_string()))
    rows = pl.concat([find_candidate_rows(values, name), values.str.contains(r"\\u").arg_true()]).unique()
    if len(rows):
        values.scatter(rows, [_mask_json_text(text, name) for text in values.gather(rows)])
    return values.to_arrow().cast(column.type)


def _mask_json_text(text: str, name: str) -> str:
    masked = _mask_json_value(value := json.loads(text), name)
    return text if masked == value else json.dumps(masked, ensure_ascii=False)


def _mask_json_value(value: object, name: str) -> object:
    if isinstance(value, dict):
        return {mask_string(key): _mask_json_value(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_mask_json_value(item, name) for item in value]
    if isinstance(value, str | int) and (masked := mask_string(str(value), name)) != str(value):
        return masked
    return value
