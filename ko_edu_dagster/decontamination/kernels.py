"""The compiled loops of the item index: building it, and scanning documents against it.

A document is compared with an item only where it contains several of the item's anchors, which are n-grams that
tile the item. The overlap is then measured exactly, in a window around that position.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ko_edu_dagster.decontamination.items import (
    MIN_OVERLAP,
    NGRAM_LENGTH,
    PASSAGE_LENGTH,
    SHORT_NGRAM_LENGTH,
    SegmentedItems,
)
from ko_edu_dagster.decontamination.normalization import Codes
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

Integers = NDArray[np.int64]

# An n-gram in more items than this is a stock phrase; indexing it again would slow down every page that has it.
_MAX_ITEMS_PER_ANCHOR = 32
_HASH_SHIFT = np.uint64(64 // NGRAM_LENGTH)
_SHORT_HASH_SHIFT = np.uint64(64 // NGRAM_LENGTH * (NGRAM_LENGTH - SHORT_NGRAM_LENGTH))


class AnchorTable(NamedTuple):
    """A chained hash table from an anchor's hash to its items, behind a Bloom filter. Sizes are powers of two."""

    bloom_filter: NDArray[np.uint64]
    short_bloom_filter: NDArray[np.uint64]
    """For the anchors of `SHORT_NGRAM_LENGTH`, which only items without a longer segment have."""
    heads: NDArray[np.int32]
    entries: NDArray[np.int32]
    """One `(hash check, item, next entry)` per anchor. Entry 0 is unused, so that 0 ends a chain."""
    min_hit_counts: NDArray[np.int32]
    """For each item, the anchors that a document must contain before the overlap is measured."""


@compile_kernel
def _roll_hash(state: np.uint64, code: np.uint16) -> np.uint64:
    """Append `code` to a rolling hash, from which a code is shifted out after `NGRAM_LENGTH` steps."""
    return (state << _HASH_SHIFT) + np.uint64(code) * HASH_MULTIPLIER


@compile_kernel
def _mix_hash(state: np.uint64) -> np.uint64:
    return (state ^ state >> np.uint64(29)) * HASH_MULTIPLIER


@compile_kernel
def _get_bloom_mask(key: np.uint64) -> np.uint64:
    one, last_bit = np.uint64(1), np.uint64(63)
    return one << (key >> np.uint64(20) & last_bit) | one << (key >> np.uint64(26) & last_bit)


@compile_kernel
def _get_slot(key: np.uint64, size: int) -> np.uint64:
    return key >> np.uint64(32) & np.uint64(size - 1)


@compile_kernel
def _passes_bloom_filter(bloom_filter: NDArray[np.uint64], key: np.uint64) -> bool:
    return bool(~bloom_filter[_get_slot(key, len(bloom_filter))] & _get_bloom_mask(key) == 0)


@compile_kernel
def _is_passage(segment_length: int, item_length: int) -> bool:
    return segment_length >= PASSAGE_LENGTH and 3 * segment_length >= item_length


@compile_kernel
def build_anchor_table(items: SegmentedItems, table: AnchorTable) -> None:
    """Fill the zeroed `table` with the anchors of `items`."""
    heads, entries, entry_count = table.heads, table.entries, 1
    for item in range(len(items.lengths)):
        first_entry = entry_count
        min_hit_count = len(entries)
        anchor_length = SHORT_NGRAM_LENGTH
        for segment in range(items.item_offsets[item], items.item_offsets[item + 1]):
            if items.segment_bounds[segment, 1] - items.segment_bounds[segment, 0] >= NGRAM_LENGTH:
                anchor_length = NGRAM_LENGTH
        bloom_filter = table.bloom_filter if anchor_length == NGRAM_LENGTH else table.short_bloom_filter
        for segment in range(items.item_offsets[item], items.item_offsets[item + 1]):
            start, end = items.segment_bounds[segment, 0], items.segment_bounds[segment, 1]
            if end - start < anchor_length:
                continue
            first_segment_entry = entry_count
            for anchor_start in range(start, end, NGRAM_LENGTH):
                state = np.uint64(0)
                for offset in range(anchor_length):
                    state = _roll_hash(state, items.codes[min(anchor_start, end - anchor_length) + offset])
                key = _mix_hash(state if anchor_length == NGRAM_LENGTH else state << _SHORT_HASH_SHIFT)
                slot, check = _get_slot(key, len(heads)), np.int32(key)
                copy_count = 0
                if _passes_bloom_filter(bloom_filter, key):
                    entry = heads[slot]
                    while entry and copy_count < _MAX_ITEMS_PER_ANCHOR:
                        copy_count += entries[entry, 0] == check
                        entry = entries[entry, 2]
                if copy_count < _MAX_ITEMS_PER_ANCHOR or entry_count == first_entry:
                    bloom_filter[_get_slot(key, len(bloom_filter))] |= _get_bloom_mask(key)
                    entries[entry_count, 0], entries[entry_count, 1], entries[entry_count, 2] = check, item, heads[slot]
                    heads[slot] = entry_count
                    entry_count += 1
            if _is_passage(end - start, items.lengths[item]):
                min_hit_count = min(min_hit_count, (entry_count - first_segment_entry) // 4)
        table.min_hit_counts[item] = max(1, min(min_hit_count, (entry_count - first_entry) // 4))


@compile_kernel
def _contains_segment(window: Codes, segment: Codes) -> bool:
    for start in range(len(window) - len(segment) + 1):
        offset = 0
        while offset < len(segment) and window[start + offset] == segment[offset]:
            offset += 1
        if offset == len(segment):
            return True
    return False


@compile_kernel
def _find_slot(ngram_set: NDArray[np.uint64], size: int, key: np.uint64) -> np.uint64:
    slot = _get_slot(key, size)
    while ngram_set[slot] and ngram_set[slot] != key:
        slot = (slot + np.uint64(1)) & np.uint64(size - 1)
    return slot


@compile_kernel
def _measure_overlap(items: SegmentedItems, item: int, window: Codes, ngram_set: NDArray[np.uint64]) -> float:
    """Return the share of the characters of `item`, or of a passage of it, in `window`; 0 if that is no match."""
    size = 16
    while size < 2 * len(window):
        size *= 2
    ngram_set[:size] = 0
    state = np.uint64(0)
    for position in range(len(window)):
        state = _roll_hash(state, window[position])
        key = _mix_hash(state)
        ngram_set[_find_slot(ngram_set, size, key)] = key

    matched_length, passage_overlap = 0, 0.0
    for segment in range(items.item_offsets[item], items.item_offsets[item + 1]):
        codes = items.codes[items.segment_bounds[segment, 0] : items.segment_bounds[segment, 1]]
        if len(codes) < NGRAM_LENGTH:
            matched_length += len(codes) * _contains_segment(window, codes)
            continue
        covered_length = covered_end = 0
        for position in range(len(codes)):
            state = _roll_hash(state, codes[position])
            if position + 1 >= NGRAM_LENGTH and ngram_set[_find_slot(ngram_set, size, _mix_hash(state))]:
                covered_length += min(NGRAM_LENGTH, position + 1 - covered_end)
                covered_end = position + 1
        matched_length += covered_length
        if _is_passage(len(codes), items.lengths[item]) and covered_length >= MIN_OVERLAP * len(codes):
            passage_overlap = max(passage_overlap, covered_length / len(codes))
    return matched_length / items.lengths[item] if matched_length >= items.required_lengths[item] else passage_overlap


@compile_kernel
def get_item_span(length: int) -> int:
    """Return the most characters over which a document may spread an item of `length` characters."""
    return 2 * length + 100


@compile_kernel
def find_candidates(codes: Codes, table: AnchorTable, positions: Integers, keys: NDArray[np.uint64]) -> int:
    """Write the end position and hash of each n-gram of `codes` that passes a Bloom filter, and return their count.

    The loop has no branch, so that its cache misses overlap.
    """
    bloom_filter, short_bloom_filter = table.bloom_filter, table.short_bloom_filter
    state = count = np.uint64(0)
    for position in range(len(codes)):
        state = _roll_hash(state, codes[position])
        key = _mix_hash(state)
        positions[count], keys[count] = position, key
        count += np.uint64(_passes_bloom_filter(bloom_filter, key))
        key = _mix_hash(state << _SHORT_HASH_SHIFT)
        positions[count], keys[count] = position, key
        count += np.uint64(_passes_bloom_filter(short_bloom_filter, key))
    return np.int64(count)  # type: ignore[return-value]


@compile_kernel
def verify_candidates(
    items: SegmentedItems,
    table: AnchorTable,
    codes: Codes,
    offsets: Integers,
    positions: Integers,
    keys: NDArray[np.uint64],
    item_states: Integers,
    ngram_set: NDArray[np.uint64],
    matches: NDArray[np.float64],
) -> int:
    """Write `(document, item, overlap)` rows to `matches` while they fit, and return how many there are.

    `item_states` is zeroed, and holds each item's `(hit count, last hit position, end of the measured range)`.
    """
    entries, match_count, document = table.entries, 0, 0
    for candidate in range(len(positions)):
        position, key = positions[candidate], keys[candidate]
        while position >= offsets[document + 1]:
            document += 1
        start, end = offsets[document], offsets[document + 1]
        next_entry = table.heads[_get_slot(key, len(table.heads))]
        while next_entry:
            check, item, next_entry = entries[next_entry, 0], entries[next_entry, 1], entries[next_entry, 2]
            if check != np.int32(key) or position < item_states[item, 2]:
                continue
            span = get_item_span(items.lengths[item])
            if item_states[item, 1] < max(start, position - span):
                item_states[item, 0] = 0
            item_states[item, 0] += 1
            item_states[item, 1] = position
            if item_states[item, 0] < table.min_hit_counts[item]:
                continue
            # The window holds every copy that starts before `position + span`, so hits up to there are skipped.
            window = codes[max(start, position - span) : min(end, position + 2 * span)]
            overlap = _measure_overlap(items, item, window, ngram_set)
            item_states[item, 0] = 0
            item_states[item, 2] = end if overlap else min(end, position + span)
            if overlap:
                if match_count < len(matches):
                    matches[match_count, 0], matches[match_count, 1], matches[match_count, 2] = document, item, overlap
                match_count += 1
    return match_count
