"""Count a document's tokens, and truncate it to the judge's `document_tokens`."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.judge.tokenizer import JudgeTokenizer, load_tokenizer
from ko_edu_dagster.tokenization.accelerated import TokenIds
from ko_edu_dagster.tokenization.plain import BATCH_CHARS, split_into_batches

TRUNCATION_SCHEMA = pa.schema([("token_count", pa.int32()), ("judged_chars", pa.int32())])
BUILTIN_WINDOW_CHARS = 1200

_CHUNK_CHARS = 1 << 17
_CONTEXT_CHARS = 1 << 9


def _count_remaining_tokens(text: str, offset: int, count_tokens: Callable[[list[str]], list[int]]) -> int:
    """Return the number of tokens that `text[offset:]` adds to those of `text[:offset]`, one chunk at a time.

    A chunk is counted together with the context before it, and the context's own count is subtracted. That cancels
    the effect of the boundary, unless one token's extent depends on over `_CONTEXT_CHARS` preceding characters.
    """
    token_count, starts, chunks_per_batch = 0, range(offset, len(text), _CHUNK_CHARS), BATCH_CHARS // _CHUNK_CHARS
    for index in range(0, len(starts), chunks_per_batch):
        spans = [(max(0, start - _CONTEXT_CHARS), start) for start in starts[index : index + chunks_per_batch]]
        token_count += sum(count_tokens([text[context_start : start + _CHUNK_CHARS] for context_start, start in spans]))
        token_count -= sum(count_tokens([text[context_start:start] for context_start, start in spans]))
    return token_count


def _find_end_by_offsets(tokenizer: JudgeTokenizer, text: str, leading_ids: list[int], token_count: int) -> int:
    """Return the offset of the last of `leading_ids`. Offsets are slow to compute, so only a prefix is encoded."""
    length = int(1.15 * len(text) * len(leading_ids) / token_count) + 32
    while True:
        encoding = tokenizer.plain.encode(text[:length], add_special_tokens=False)
        if encoding.ids[: len(leading_ids)] == leading_ids:
            # All tokens of a character share its offset, so a partly covered character is excluded.
            return int(encoding.token_to_chars(len(leading_ids) - 1)[0])
        length *= 2


def _find_window_ends(
    tokenizer: JudgeTokenizer, texts: list[str], encodings: list[TokenIds], max_tokens: int
) -> list[int]:
    ends = list(map(len, texts))
    leading_ids = {index: it[: max_tokens + 1].tolist() for index, it in enumerate(encodings) if len(it) > max_tokens}
    prefixes = tokenizer.full.decode_batch(
        [ids[:max_tokens] for ids in leading_ids.values()], skip_special_tokens=False
    )
    for (index, token_ids), prefix in zip(leading_ids.items(), prefixes, strict=True):
        # Decoding is faster, and exact unless the tokenizer normalizes the text or the window splits a character.
        if texts[index].startswith(prefix) and not prefix.endswith("\ufffd"):
            ends[index] = max(1, len(prefix))
        else:
            ends[index] = max(1, _find_end_by_offsets(tokenizer, texts[index], token_ids, len(encodings[index])))
    return ends


def _truncate_long_text(tokenizer: JudgeTokenizer, text: str, max_tokens: int) -> tuple[int, int]:
    """Return `(token_count, judged_chars)` without encoding all of `text` at once."""
    prefix_length = _CHUNK_CHARS
    # The last tokens of a prefix can differ from the whole text's, so they must lie beyond the window.
    while len(encoding := tokenizer.encode_documents([text[:prefix_length]])[0]) <= max_tokens + _CONTEXT_CHARS:
        if prefix_length >= len(text):
            break
        prefix_length *= 2
    remaining_count = _count_remaining_tokens(
        text, prefix_length, lambda it: list(map(len, tokenizer.encode_documents(it)))
    )
    (end,) = _find_window_ends(tokenizer, [text[:prefix_length]], [encoding], max_tokens)
    return len(encoding) + remaining_count, end


def _count_words(text: str) -> int:
    if len(text) <= _CHUNK_CHARS:
        return len(text.split())
    return _count_remaining_tokens(text, 0, lambda chunks: [len(chunk.split()) for chunk in chunks])


def truncate_texts(settings: JudgeSettings, texts: Sequence[str]) -> pa.Table:
    """Return each whole text's `token_count`, and `judged_chars`: the judge receives `text[:judged_chars]`.

    Args:
        settings: Provides the tokenizer and `document_tokens`. The builtin judge counts whitespace-separated words.
        texts: Of any length; the tokenizer's memory does not grow with it.
    """
    token_counts: list[int] = []
    ends: list[int] = []
    if settings.kind == "builtin":
        token_counts, ends = list(map(_count_words, texts)), [min(len(text), BUILTIN_WINDOW_CHARS) for text in texts]
    else:
        for batch in split_into_batches([text if len(text) <= _CHUNK_CHARS else "" for text in texts]):
            tokenizer = load_tokenizer(settings)
            encodings = tokenizer.encode_documents(batch)
            token_counts += map(len, encodings)
            ends += _find_window_ends(tokenizer, batch, encodings, settings.document_tokens)
        for index, text in enumerate(texts):
            if len(text) > _CHUNK_CHARS:
                token_counts[index], ends[index] = _truncate_long_text(tokenizer, text, settings.document_tokens)
    return pa.table([token_counts, ends], schema=TRUNCATION_SCHEMA)


def get_judged_texts(texts: Sequence[str], truncations: pa.Table) -> list[str]:
    """Return the prefix of each of `texts` that the judge receives, given the result of `truncate_texts`."""
    return [text[:end] for text, end in zip(texts, truncations["judged_chars"].to_pylist(), strict=True)]
