"""A tokenizer for documents, in which the spelling of a control token is ordinary text."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers
from tokenizers import pre_tokenizers

from ko_edu_dagster.tokenization.accelerated import AcceleratedEncoder, TokenIds

BATCH_CHARS = 1 << 20
_MARKUP = re.compile(r"<.+>|\[.+\]")
_SEVERAL_CHARACTERS_NOT_BLANK = re.compile(r"(?=.*[^\s▁]).{2,}", re.DOTALL)


class PlainTokenizer:
    """Encodes documents without control tokens.

    Args:
        full: A `tokenizers.Tokenizer`, whose truncation and padding are turned off here.
        keeps_added_words: Whether an added token that is neither special nor markup, such as a word of an extended
            vocabulary, keeps its id. Otherwise every added token but whitespace counts as a control token.
    """

    def __init__(self, full: Any, *, keeps_added_words: bool = False) -> None:
        self.full = full
        full.no_truncation()
        full.no_padding()
        added_tokens = full.get_added_tokens_decoder()
        control_pattern = _MARKUP if keeps_added_words else _SEVERAL_CHARACTERS_NOT_BLANK
        # Gemma lists runs of newlines, tabs and spaces as added tokens. Those are text.
        self.control_tokens_by_id: dict[int, str] = {
            token_id: token.content
            for token_id, token in added_tokens.items()
            if token.special or control_pattern.fullmatch(token.content)
        }
        text_tokens = {
            token_id: token
            for token_id, token in added_tokens.items()
            if token_id not in self.control_tokens_by_id
            and (keeps_added_words or full.model.token_to_id(token.content) is not None)
        }
        self.plain = self._build_plain_tokenizer(list(text_tokens.values()))
        # An added token outside the model's vocabulary gets another id in `plain`.
        plain_ids = [self.plain.token_to_id(token.content) for token in text_tokens.values()]
        self._original_ids: TokenIds | None = None
        if plain_ids != list(text_tokens):
            self._original_ids = np.arange(max(*plain_ids, full.get_vocab_size()) + 1, dtype=np.uint32)
            self._original_ids[plain_ids] = list(text_tokens)
        self.accelerated = AcceleratedEncoder(self.plain)

    def _build_plain_tokenizer(self, text_tokens: list[Any]) -> Any:
        model = self.full.model
        plain = tokenizers.Tokenizer(model)
        plain.normalizer = self.full.normalizer
        plain.pre_tokenizer = self.full.pre_tokenizer
        plain.add_tokens(text_tokens)
        # Some models reach a control token by their own merges. A split after its first character prevents that.
        reachable = [
            text
            for token_id, text in self.control_tokens_by_id.items()
            if model.token_to_id(text) is not None and [token.id for token in model.tokenize(text)] == [token_id]
        ]
        if reachable:
            pattern = tokenizers.Regex(f"(?={'|'.join(map(re.escape, reachable))}).")
            steps = [plain.pre_tokenizer, pre_tokenizers.Split(pattern, "isolated")]
            plain.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
        return plain

    def encode_documents(self, texts: Sequence[str]) -> list[TokenIds]:
        """Return the ids of each text, with no special token added. They are those that `tokenizers` gives."""
        encoded = self.accelerated.encode(texts)
        remaining = [text for text, ids in zip(texts, encoded, strict=True) if ids is None]
        reference_ids = (
            np.array(encoding.ids, np.uint32)
            for batch in split_into_batches(remaining)
            for encoding in self.plain.encode_batch_fast(batch, add_special_tokens=False)
        )
        all_ids = [next(reference_ids) if ids is None else ids for ids in encoded]
        return all_ids if self._original_ids is None else [self._original_ids[ids] for ids in all_ids]


def split_into_batches(texts: Sequence[str]) -> Iterator[list[str]]:
    """Yield consecutive batches of about `BATCH_CHARS`, since `tokenizers` holds about 100 bytes per token."""
    batch, character_count = [], 0
    for text in texts:
        batch.append(text)
        character_count += len(text)
        if character_count >= BATCH_CHARS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
