"""gigatoken, for the tokenizers and texts on which it gives the ids of `tokenizers`."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

TokenIds = NDArray[np.uint32]

MIN_CHARACTERS = 250_000
"""`tokenizers` encodes this many characters in the time that gigatoken takes to load."""
RELOAD_TOKENS = 12_000_000
"""gigatoken 0.10 never evicts from its cache of words, so it is loaded again after this many tokens."""

# The two libraries carry different versions of Unicode, and disagree on letters and marks that are newer than 9.0.
_RECENT_CHARACTER = r"[\P{Age=9.0}--\p{So}]"
# For a SentencePiece model, gigatoken takes time quadratic in the length of a word or of a run of spaces.
_MAX_WORD_LENGTH = 1000
_SUPPORTED_NORMALIZERS = {"NFC", "Prepend", "Replace"}
_PROBES = (
    "한국어 문장은 띄어쓰기가  제각각이다.\n\n  제1조(목적) 2024년 1,234,567원 … 漢字 ㅋㅋ \u1112\u1161\u11ab",
    " It's I'LL\tcamelCase_name = f(x)//2;\r\n\r\n   <s></s><unk><0x41> e\u0301 ٣٤ 😀\u00a0\u3000▁\x00 ",
    "\n",
)


class AcceleratedEncoder:
    """Encodes with gigatoken where that is safe and pays off.

    Args:
        reference: The `tokenizers.Tokenizer` whose ids must be reproduced.
    """

    def __init__(self, reference: Any) -> None:
        self._reference = reference
        self._lock = threading.Lock()
        self._is_supported = True
        self._definition: bytes | None = None
        self._is_sentencepiece = False
        self._encoder: Any = None
        self._character_count = self._token_count = 0

    def encode(self, texts: Sequence[str]) -> list[TokenIds | None]:
        """Return the ids of each text, or None for a text that the reference tokenizer has to encode."""
        with self._lock:
            self._character_count += sum(map(len, texts))
            if self._token_count >= RELOAD_TOKENS or (
                self._encoder is None and self._character_count >= MIN_CHARACTERS
            ):
                self._load()
            if self._encoder is None:
                return [None] * len(texts)
            series = pl.Series(texts, dtype=pl.String)
            is_unsafe = series.str.contains(_RECENT_CHARACTER)
            if self._is_sentencepiece:
                is_unsafe |= series.str.split(" ").list.eval(pl.element().str.len_bytes()).list.max() > _MAX_WORD_LENGTH
                is_unsafe |= series.str.contains(" " * _MAX_WORD_LENGTH, literal=True)
            encode = self._encoder.encode
            encoded = [None if unsafe else encode(text) for text, unsafe in zip(texts, is_unsafe, strict=True)]
            self._token_count += sum(len(ids) for ids in encoded if ids is not None)
            return encoded

    def unload(self) -> None:
        """Free gigatoken and its cache until it is needed again."""
        self._encoder, self._character_count, self._token_count = None, 0, 0

    def _load(self) -> None:
        import gigatoken

        self.unload()
        if not self._is_supported:
            return
        if self._definition is not None:
            self._encoder = gigatoken.Tokenizer.from_json(self._definition)
            return
        self._is_supported = False
        normalizer, pre_tokenizer = _describe(self._reference.normalizer), _describe(self._reference.pre_tokenizer)
        if not {step["type"] for step in normalizer} <= _SUPPORTED_NORMALIZERS:
            return
        added_tokens = list(self._reference.get_added_tokens_decoder().values())
        if any(token.single_word or token.lstrip or token.rstrip for token in added_tokens):
            return
        probes = [*_PROBES, *(f"{token.content}a {token.content} 가{token.content * 3}" for token in added_tokens)]
        definition = self._reference.to_str().encode()
        try:
            encoder = gigatoken.Tokenizer.from_json(definition)
        except (ValueError, RuntimeError):  # a model or pre-tokenizer that it does not implement
            return
        expected = self._reference.encode_batch_fast(probes, add_special_tokens=False)
        if [encoder.encode(text).tolist() for text in probes] == [encoding.ids for encoding in expected]:
            self._is_sentencepiece = all(step["type"] != "ByteLevel" for step in pre_tokenizer)
            self._is_supported, self._definition, self._encoder = True, definition, encoder


def _describe(component: Any) -> list[dict[str, Any]]:
    """Return the JSON definitions of the steps of a normalizer or pre-tokenizer."""
    if component is None:
        return []
    definition = orjson.loads(component.__getstate__())
    return list(definition.get("normalizers", definition.get("pretokenizers", [definition])))
