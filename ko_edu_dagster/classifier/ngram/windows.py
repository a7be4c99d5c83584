"""Split texts into windows of equal length, and scan every window for n-grams, character classes and keywords."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ko_edu_dagster.classifier.ngram import kernels
from ko_edu_dagster.classifier.ngram.character_classes import build_character_table, to_code_points
from ko_edu_dagster.classifier.text_buffer import TextBuffer, normalize_nfc, pack_texts
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER

WINDOW_SIZE = 1200
"""The maximum number of characters per window, for the detectors and for models of format 2."""


@dataclass(frozen=True)
class KeywordTable:
    """Groups of keywords, compiled for `kernels.scan_texts`.

    Attributes:
        anchors: For each bigram hash, whether a trigger keyword, only a context keyword, or none starts with it.
        prefixes: An open-addressing table of the hashes of all keyword prefixes. The low byte of an entry is 1 plus
            the group index if the prefix is a whole keyword, else 0.
        group_count: The number of groups.
    """

    anchors: np.ndarray
    prefixes: np.ndarray
    group_count: int


_NO_KEYWORDS = KeywordTable(np.zeros(0, np.uint8), np.zeros(0, np.uint64), 0)


def compile_keywords(groups: Sequence[Sequence[str]], trigger_group_count: int) -> KeywordTable:
    """Compile `groups` of keywords, each of two or more characters and without spaces.

    The groups after the first `trigger_group_count` are context, and reliably counted only in a window with a trigger.
    """
    multiplier, slot_count = int(HASH_MULTIPLIER), 1 << kernels.KEYWORD_TABLE_BITS
    anchors, prefixes = np.zeros(1 << kernels.ANCHOR_BITS, np.uint8), np.zeros(slot_count, np.uint64)
    group_numbers: dict[int, int] = {}
    for group_index, keywords in enumerate(groups):
        anchor = kernels.TRIGGER_ANCHOR if group_index < trigger_group_count else kernels.CONTEXT_ANCHOR
        for keyword in keywords:
            first, *rest = (build_character_table()[to_code_points(keyword)] & 0xFFFF).tolist()
            bigram = (first << 16 | rest[0]) * multiplier % 2**64 >> 64 - kernels.ANCHOR_BITS
            anchors[bigram] = max(anchors[bigram], anchor)
            key = first * multiplier % 2**64
            for character in rest:
                key = (key ^ key >> 32 ^ character) * multiplier % 2**64
                group_numbers.setdefault(key, 0)
            group_numbers[key] = group_index + 1
    if len(group_numbers) > slot_count // 2:
        raise ValueError(f"The keywords have {len(group_numbers)} prefixes; the limit is {slot_count // 2}.")
    for key, group_number in group_numbers.items():
        slot = key >> 64 - kernels.KEYWORD_TABLE_BITS
        while prefixes[slot]:
            slot = (slot + 1) % slot_count
        prefixes[slot] = key >> 8 << 8 | group_number
    return KeywordTable(anchors, prefixes, len(groups))


@dataclass(frozen=True)
class Windows:
    """The scan of some texts. Every text, even an empty one, has at least one window.

    Attributes:
        offsets: Text `i` has the windows from `offsets[i]` up to `offsets[i + 1]`.
        counts: One row per window, with the columns that `kernels` defines.
        sums: One row per window: the sums of its distinct n-grams' weights.
    """

    offsets: np.ndarray
    counts: np.ndarray
    sums: np.ndarray

    def sum_by_text(self, values: np.ndarray, window_weights: np.ndarray | None = None) -> np.ndarray:
        """Return, for each text, the weighted sum of its windows' rows of `values`."""
        totals = np.zeros((len(self.offsets) - 1, values.shape[1]))
        weights = np.ones(len(values)) if window_weights is None else window_weights
        kernels.sum_by_text(np.ascontiguousarray(values), weights, self.offsets, totals)
        return totals

    @cached_property
    def text_counts(self) -> np.ndarray:
        """The sum of `counts` over each text."""
        return self.sum_by_text(self.counts)

    @cached_property
    def pooling_weights(self) -> np.ndarray:
        """Each window's share of its text's distinct n-grams, so that a repetitive window has little weight."""
        totals = np.repeat(self.text_counts[:, kernels.NGRAMS], np.diff(self.offsets))
        return np.asarray(self.counts[:, kernels.NGRAMS] / np.maximum(totals, 1))


def scan_windows(
    texts: TextBuffer, weights: np.ndarray, window_size: int = WINDOW_SIZE, keywords: KeywordTable = _NO_KEYWORDS
) -> Windows:
    """Scan all of `texts`, as NFC, in linear time.

    Args:
        texts: The texts.
        weights: One 64-bit word of weights per n-gram hash, from `pack_weights`.
        window_size: The maximum number of characters per window.
        keywords: The keywords to count.
    """
    hash_bits = len(weights).bit_length() - 1
    windows, _ = _run_scan(texts, hash_bits, window_size, weights, keywords)
    text_indices = np.repeat(np.arange(len(texts)), np.diff(windows.offsets))
    may_compose = np.unique(text_indices[windows.counts[:, kernels.MAY_COMPOSE] > 0]).tolist()
    changed = {row: nfc for row in may_compose if (nfc := normalize_nfc(texts[row])) != texts[row]}
    if not changed:
        return windows
    rescanned, _ = _run_scan(pack_texts(changed.values()), hash_bits, window_size, weights, keywords)
    rows = np.array(list(changed))
    is_kept = ~np.isin(text_indices, rows)
    text_indices = np.concatenate([text_indices[is_kept], np.repeat(rows, np.diff(rescanned.offsets))])
    order = np.argsort(text_indices, kind="stable")
    return Windows(
        np.concatenate([[0], np.bincount(text_indices).cumsum()]),
        np.concatenate([windows.counts[is_kept], rescanned.counts])[order],
        np.concatenate([windows.sums[is_kept], rescanned.sums])[order],
    )


def extract_ngrams(texts: TextBuffer, hash_bits: int) -> tuple[Windows, np.ndarray]:
    """Return the windows of the NFC `texts`, and the concatenation of each window's distinct n-gram hashes."""
    return _run_scan(texts, hash_bits, WINDOW_SIZE, np.zeros(0, np.uint64), _NO_KEYWORDS)


def pack_weights(weights: np.ndarray) -> np.ndarray:
    """Pack each row of the int8 `weights`, at most `kernels.LANE_COUNT` wide, into one word of biased bytes."""
    lanes = np.zeros((len(weights), kernels.LANE_COUNT), np.int8)
    lanes[:, : weights.shape[1]] = weights
    return np.asarray(lanes.view(np.uint8) ^ np.uint8(kernels.LANE_BIAS)).view("<u8").reshape(-1)


def _run_scan(
    texts: TextBuffer, hash_bits: int, window_size: int, weights: np.ndarray, keywords: KeywordTable
) -> tuple[Windows, np.ndarray]:
    character_counts = np.empty(len(texts), np.int64)
    kernels.count_characters(texts.data, texts.offsets, character_counts)
    window_counts = np.maximum(-(-character_counts // window_size), 1)
    window_lengths = -(-character_counts // window_counts)
    offsets = np.concatenate([[0], window_counts.cumsum()])
    distinct_ngrams = np.empty(0 if len(weights) else 2 * (window_counts * (window_lengths + 1)).sum(), np.uint32)
    counts = np.zeros((offsets[-1], kernels.KEYWORDS + keywords.group_count), np.int32)
    sums = np.zeros((offsets[-1], kernels.LANE_COUNT), np.int64)
    tables = build_character_table(), weights, keywords.anchors, keywords.prefixes
    scratch = _allocate_scratch(hash_bits, character_counts.max(initial=0), window_lengths.max(initial=0))
    ngram_count = kernels.scan_texts(
        texts.data, texts.offsets, offsets, window_lengths, tables, hash_bits, scratch, counts, sums, distinct_ngrams
    )
    sums -= kernels.LANE_BIAS * counts[:, [kernels.NGRAMS]].astype(np.int64)
    return Windows(offsets, counts, sums), distinct_ngrams[:ngram_count]


def _allocate_scratch(hash_bits: int, max_text_length: int, max_window_length: int) -> tuple[np.ndarray, ...]:
    """Return the `scratch` argument of `kernels.scan_texts`. The lengths are in characters."""
    capacity = max_window_length + kernels.ENTRY_PADDING
    stamps = np.zeros(1 << hash_bits, np.uint8)
    block = np.zeros(kernels.DECODE_BLOCK_BYTES + kernels.MAX_CONTINUATION_BYTES, np.uint16)
    candidates, points = np.empty(kernels.DECODE_BLOCK_BYTES, np.uint16), np.empty(max_text_length + 1, np.uint16)
    entries, positions, class_indices = (np.empty(capacity, dtype) for dtype in (np.uint32, np.uint32, np.uint8))
    ngrams, last_stamps, words = (np.empty((2, capacity), dtype) for dtype in (np.uint32, np.uint8, np.uint64))
    return stamps, block, candidates, points, entries, positions, class_indices, ngrams, last_stamps, words
