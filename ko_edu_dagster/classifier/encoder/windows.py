"""Select the windows of a text that the encoder reads, tokenise them, and batch them by length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from ko_edu_dagster.classifier.text_buffer import normalize_nfc

MAX_WINDOW_COUNT = 4
MAX_WINDOW_TOKENS = 512

_CHARS_PER_TOKEN = 1.8
"""Of Korean text under a multilingual vocabulary. It sets the number of windows, and not their length."""
_MAX_CHARS_PER_TOKEN = 6


def select_windows(text: str, window_tokens: int = MAX_WINDOW_TOKENS) -> list[str]:
    """Split `text` into at most `MAX_WINDOW_COUNT` equal spans, and return the start of each, in NFC.

    Args:
        text: A document. An empty one has one empty window.
        window_tokens: The number of tokens to which each window will be truncated.
    """
    chars_per_window = int(window_tokens * _CHARS_PER_TOKEN)
    # Of a very long text, only the windows are normalised.
    if is_normalized := len(text) <= 64 * MAX_WINDOW_COUNT * chars_per_window:
        text = normalize_nfc(text)
    count = min(max(-(-len(text) // chars_per_window), 1), MAX_WINDOW_COUNT)
    length = min(-(-len(text) // count), window_tokens * _MAX_CHARS_PER_TOKEN)
    windows = [text[start : start + length] for start in (len(text) * index // count for index in range(count))]
    return windows if is_normalized else list(map(normalize_nfc, windows))


@dataclass(frozen=True)
class TokenWindows:
    """The windows of `text_count` texts. Window `i` is `token_ids[i, :lengths[i]]`, of the text `text_indices[i]`."""

    token_ids: np.ndarray
    lengths: np.ndarray
    text_indices: np.ndarray
    text_count: int

    def select_texts(self, start: int, stop: int) -> "TokenWindows":
        """Return the windows of the texts from index `start` up to `stop`."""
        span, count = slice(*np.searchsorted(self.text_indices, [start, stop])), min(stop, self.text_count) - start
        return TokenWindows(self.token_ids[span], self.lengths[span], self.text_indices[span] - start, count)

    def iterate_batches(self, max_tokens: int, padding_multiple: int) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the window indices and the padded length of each batch, longest first.

        A window is padded to the next `padding_multiple`, whatever else is in its batch.
        A batch has at most `max_tokens`, or one window.
        """
        padded_lengths = np.minimum(-(-self.lengths // padding_multiple) * padding_multiple, self.token_ids.shape[1])
        for length in np.unique(padded_lengths[padded_lengths > 0])[::-1].tolist():
            indices, size = np.flatnonzero(padded_lengths == length), max(max_tokens // length, 1)
            for start in range(0, len(indices), size):
                yield indices[start : start + size], length


def tokenize_windows(texts: Sequence[str], tokenizer: Tokenizer, pad_id: int) -> TokenWindows:
    """Return the windows of `texts`, padded with `pad_id`. `tokenizer` must truncate, which sets their length."""
    window_tokens = tokenizer.truncation["max_length"]
    windows = [select_windows(text, window_tokens) for text in texts]
    encodings = tokenizer.encode_batch_fast([window for text_windows in windows for window in text_windows])
    token_ids = np.full((len(encodings), window_tokens), pad_id, np.int32)
    for row, encoding in zip(token_ids, encodings, strict=True):
        row[: len(encoding)] = encoding.ids
    text_indices = np.repeat(np.arange(len(texts)), np.array(list(map(len, windows)), int))
    return TokenWindows(token_ids, np.array(list(map(len, encodings)), np.int64), text_indices, len(texts))
