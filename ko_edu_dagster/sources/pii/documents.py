"""Mask a batch of documents: their texts, URLs and keys."""

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ko_edu_dagster.sources.pii.columns import mask_personal_data


def _replace_with_text_hashes(keys: pa.Array, is_replaced: pa.Array, texts: pa.Array) -> pa.Array:
    selected_texts = texts.filter(is_replaced).cast(pa.large_binary()).to_pylist()
    hashes = pa.array([xxhash.xxh3_64_hexdigest(text) for text in selected_texts], keys.type)
    return pc.replace_with_mask(keys, is_replaced, hashes)


def mask_documents(documents: pa.Table, *, enabled: bool, id_label: str = "") -> tuple[dict[str, pa.Array], int]:
    """Give each document its key, and mask it.

    A key is the input's id, else a hash of the text. If that id or text holds personal data, the key is a hash of the
    masked text instead, because any hash that covers a phone number can be reversed by enumeration.

    Args:
        documents: Has `id`, which may be null, `text` and `url`.
        enabled: False only computes the keys.
        id_label: The name of the input's id column.

    Returns:
        The columns `key`, `text`, `url` and `input_key` (the key that was replaced, else null), and the number of
        documents in which anything was masked.
    """
    ids, texts, urls = (documents[name].combine_chunks() for name in ("id", "text", "url"))
    keys = _replace_with_text_hashes(ids, ids.is_null(), texts)
    no_keys = pa.nulls(len(keys), keys.type)
    if not enabled:
        return {"key": keys, "text": texts, "url": urls, "input_key": no_keys}, 0
    masked_texts, masked_urls = mask_personal_data(texts), mask_personal_data(urls).cast(urls.type)
    text_changed = pc.not_equal(masked_texts, texts)
    key_changed = pc.coalesce(pc.not_equal(mask_personal_data(ids, id_label), ids), text_changed)
    columns = {
        "key": _replace_with_text_hashes(keys, key_changed, masked_texts),
        "text": masked_texts,
        "url": masked_urls,
        "input_key": pc.if_else(key_changed, keys, no_keys),
    }
    changed = pc.or_kleene(pc.or_(text_changed, key_changed), pc.not_equal(masked_urls, urls))
    return columns, changed.true_count
