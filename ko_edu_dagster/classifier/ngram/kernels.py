"""The compiled inner loops that turn UTF-8 text into per-window n-gram sets, counts and weight sums.

Each step is a short loop without data-dependent branches, which LLVM vectorises or the CPU pipelines. numba widens
integers to 64 bits, so results are cast back to keep vector lanes narrow. Indices are unsigned, which avoids its check
for negative ones. Kernels that call each other must stay in one file, because numba invalidates its cache per file.
"""

import numpy as np

from ko_edu_dagster.classifier.ngram import character_classes as classes
from ko_edu_dagster.classifier.ngram.prefetch import prefetch_item
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

# The columns of a window's counts: one per character class, then these.
CLASS_COUNT = len(classes.CHARACTER_CLASSES)
LENGTH, NGRAMS, TRIGRAMS, NOVEL_TRIGRAMS, REPEATED_CHARS, MAY_COMPOSE, KEYWORDS = range(CLASS_COUNT, CLASS_COUNT + 7)

LANE_COUNT = 8
"""The number of weights per n-gram: one byte each in a 64-bit word."""
LANE_BIAS = 128
ANCHOR_BITS = 16
CONTEXT_ANCHOR, TRIGGER_ANCHOR = 1, 2
KEYWORD_TABLE_BITS = 13

DECODE_BLOCK_BYTES = 4096
MAX_CONTINUATION_BYTES = 3
ENTRY_PADDING = 3
"""A window's table entries have two before its first character, and a space after its last."""

_U, _U8, _U16, _U32 = np.uint64, np.uint8, np.uint16, np.uint32
_EVEN_LANES = _U(0x00FF_00FF_00FF_00FF)
_MAX_LANE_ADDITIONS = 256
_MAX_STAMP = 255
_NOVELTY_LOOKBACK = 8
"""A trigram is novel if none of this many preceding windows of its text has it."""
_MIN_REPEATED_RUN = 6


@compile_kernel
def count_characters(data: np.ndarray, offsets: np.ndarray, character_counts: np.ndarray) -> None:
    """Write the number of characters of each text to `character_counts`."""
    for row in range(len(character_counts)):
        text = data[offsets[row] : offsets[row + 1]]
        total = 0
        for index in range(len(text)):
            total += bool(np.int8(text[index]) >= -64)
        character_counts[row] = total


@compile_kernel
def _decode_text(text: np.ndarray, block: np.ndarray, candidates: np.ndarray, points: np.ndarray) -> np.uint64:
    """Write the character table index of each character of the UTF-8 `text` to `points`, and return their number."""
    point_count = _U(0)
    for start in range(0, len(text), DECODE_BLOCK_BYTES):
        # `block` has 16-bit items, and lets the loops read past the end of `text`.
        for index in range(min(len(text) - start, len(block))):
            block[index] = text[_U(start + index)]
        byte_count, has_astral = min(len(text) - start, DECODE_BLOCK_BYTES), False
        # Every byte is decoded as if a character started there.
        for index in range(byte_count):
            lead = block[index]
            prefix = _U16(lead << 6 | block[index + 1] & 63)
            point = _U16(prefix << 6 | block[index + 2] & 63)
            point = _U16(prefix & 0x7FF) if lead < _U16(0xE0) else point
            candidates[index] = lead if lead < _U16(0x80) else point
            has_astral |= lead >= _U16(0xF0)
        for index in range(byte_count if has_astral else 0):
            if block[index] >= 0xF0:
                emoji = classes.EMOJI_BASE | (block[index + 2] & 15) << 6 | block[index + 3] & 63
                candidates[index] = emoji if block[index] << 8 | block[index + 1] == 0xF09F else classes.ASTRAL_ENTRY
        for index in range(byte_count):
            points[point_count] = candidates[index]
            point_count += _U(np.int8(block[index]) >= -64)
    return point_count


@compile_kernel
def _look_up_characters(points: np.ndarray, character_table: np.ndarray, entries: np.ndarray) -> int:
    """Write the entries of `points`, with whitespace collapsed and a trailing space, from `entries[2]` on.

    Returns their number.
    """
    entries[0], entries[1] = 0, character_table[0x20]
    end, follows_word = _U(2), _U(0)
    for point in points:
        entries[end] = entry = character_table[point]
        is_in_word = _U(_U16(entry) != 0x20)
        end += is_in_word | follows_word
        follows_word = is_in_word
    entries[end] = character_table[0x20]
    return int(np.int64(end + follows_word) - 2)


@compile_kernel
def _classify_characters(entries: np.ndarray, length: int, class_indices: np.ndarray) -> bool:
    """Write the classes of the `length` characters from `entries[1]` on, and return whether NFC may change any."""
    flags = _U32(0)
    for index in range(length):
        entry, ends_word = entries[index + 1], entries[index + 2] & 1 << classes.ENDS_WORD_BIT
        flags = _U32(flags | entry)
        shifted = entry >> classes.FINAL_CLASS_SHIFT if ends_word else entry >> classes.INNER_CLASS_SHIFT
        class_indices[index] = shifted & classes.CLASS_MASK
    return bool(flags >> classes.MAY_COMPOSE_BIT)


@compile_kernel
def _hash_ngrams(entries: np.ndarray, length: int, hash_bits: int, bigrams: np.ndarray, trigrams: np.ndarray) -> None:
    """Hash the n-grams that end at each character: the top bits of its last 2 or 3 characters times the multiplier."""
    shift = _U32(32 - hash_bits & 31)
    for index in range(length):
        pair = _U32(entries[index + 1] << 16 | entries[index + 2] & 0xFFFF)
        bigram = _U32(_U(pair) * HASH_MULTIPLIER >> _U(32))
        bigrams[index] = bigram >> shift
        trigrams[index] = _U32(bigram + _U32(_U16(entries[index])) * _U32(HASH_MULTIPLIER)) >> shift


@compile_kernel
def _count_keywords(
    entries: np.ndarray,
    bigrams: np.ndarray,
    anchor_shift: np.uint64,
    anchors: np.ndarray,
    min_anchor: np.uint8,
    prefixes: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
) -> bool:
    """Count the longest keyword at each position, by group, and return whether there is any.

    Spaces after a keyword's second character are ignored. Only positions with an anchor of `min_anchor` or more are
    tried. See `KeywordTable` for `anchors` and `prefixes`. `positions` is scratch.
    """
    length, match_end, position_count = _U(counts[LENGTH]), _U(0), _U(0)
    for column in range(KEYWORDS, len(counts)):
        counts[column] = 0
    for second in range(_U(1), length):
        positions[position_count] = second
        position_count += _U(anchors[bigrams[second] >> anchor_shift] >= min_anchor)
    for second in positions[:position_count]:
        if second <= match_end:
            continue
        key, group = _U(_U16(entries[_U(second) + _U(1)])) * HASH_MULTIPLIER, _U(0)
        for index in range(_U(second), length):
            character = _U(_U16(entries[_U(index) + _U(2)]))
            if character == 0x20:
                continue
            key = (key ^ key >> _U(32) ^ character) * HASH_MULTIPLIER
            slot = key >> _U(64 - KEYWORD_TABLE_BITS)
            while prefixes[slot] and (prefixes[slot] ^ key) >> _U(8):
                slot = slot + _U(1) & _U((1 << KEYWORD_TABLE_BITS) - 1)
            if not prefixes[slot]:
                break
            if prefixes[slot] & _U(255):
                group, match_end = prefixes[slot] & _U(255), _U(index) + _U(1)
        if group:
            counts[_U(KEYWORDS - 1) + group] += 1
    return bool(match_end)


@compile_kernel
def _stamp_ngrams(
    ngrams: np.ndarray,
    class_indices: np.ndarray,
    stamp: np.uint8,
    stamps: np.ndarray,
    weights: np.ndarray,
    last_stamps: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Copy the stamp of each of `ngrams` to `last_stamps`, set it to `stamp`, and count `class_indices`.

    Cache misses on `weights` are the largest cost of a scan, so they are started here, and overlap with this work.
    """
    for index in range(counts[LENGTH]):
        counts[class_indices[index]] += 1
        for order in range(2):
            ngram = ngrams[order, index]
            prefetch_item(weights, _U(ngram))
            last_stamps[order, index] = stamps[ngram]
            stamps[ngram] = stamp


@compile_kernel
def _gather_weights(ngrams: np.ndarray, length: int, weights: np.ndarray, words: np.ndarray) -> None:
    """Copy the `weights` of `ngrams` to `words`. Inside `_sum_weights`, this would compile to slower vector gathers."""
    for index in range(length):
        for order in range(2):
            words[order, index] = weights[ngrams[order, index]]


@compile_kernel
def _count_ngrams(last_stamps: np.ndarray, stamp: np.uint8, oldest_stamp: np.uint8, counts: np.ndarray) -> None:
    """Count a window's distinct n-grams, novel trigrams (stamped before `oldest_stamp`) and repeated characters."""
    bigram_count = trigram_count = novel_count = repeated_count = _U32(0)
    for index in range(counts[LENGTH]):
        bigram_count = _U32(bigram_count + (last_stamps[0, index] != stamp))
        trigram_count = _U32(trigram_count + (last_stamps[1, index] != stamp))
        novel_count = _U32(novel_count + (last_stamps[1, index] < oldest_stamp))
    for index in range(counts[LENGTH] - _MIN_REPEATED_RUN + 1):
        difference = _U8(0)
        for offset in range(_MIN_REPEATED_RUN):
            difference = _U8(difference | last_stamps[1, _U(index + offset)] ^ stamp)
        repeated_count = _U32(repeated_count + (difference == 0))
    counts[NGRAMS], counts[TRIGRAMS] = bigram_count + trigram_count, trigram_count
    counts[NOVEL_TRIGRAMS], counts[REPEATED_CHARS] = novel_count, repeated_count


@compile_kernel
def _sum_weights(words: np.ndarray, last_stamps: np.ndarray, length: int, stamp: np.uint8, sums: np.ndarray) -> None:
    """Add the `words` of a window's distinct n-grams to `sums`, a byte to each lane, with 16-bit partial sums."""
    for first in range(0, length, _MAX_LANE_ADDITIONS):
        for order in range(2):
            even = odd = _U(0)
            for offset in range(min(length - first, _MAX_LANE_ADDITIONS)):
                word = words[order, _U(first + offset)] * _U(last_stamps[order, _U(first + offset)] != stamp)
                even += word & _EVEN_LANES
                odd += word >> _U(8) & _EVEN_LANES
            for lane in range(LANE_COUNT):
                sums[lane] += np.int64((odd if lane & 1 else even) >> _U(16 * (lane >> 1)) & _U(0xFFFF))


@compile_kernel
def scan_texts(
    data: np.ndarray,
    offsets: np.ndarray,
    window_offsets: np.ndarray,
    window_lengths: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    hash_bits: int,
    scratch: tuple[np.ndarray, ...],
    counts: np.ndarray,
    sums: np.ndarray,
    distinct_ngrams: np.ndarray,
) -> np.uint64:
    """Fill one row of `counts` and of `sums` per window.

    Text `i` has the windows from `window_offsets[i]` up to `window_offsets[i + 1]`, each of `window_lengths[i]`
    characters. If `weights` is empty, each window's n-grams are appended to `distinct_ngrams` instead of being summed,
    and their number is returned. If `anchors` is empty, no keywords are counted.
    """
    character_table, weights, anchors, prefixes = tables
    # `stamps` holds, for each n-gram, the stamp of the last window that had it.
    stamps, block, candidates, points, entries, positions, class_indices, ngrams, last_stamps, words = scratch
    stored_count, stamp, anchor_shift = _U(0), 0, _U(hash_bits - ANCHOR_BITS)
    for row in range(len(offsets) - 1):
        point_count = np.int64(_decode_text(data[offsets[row] : offsets[row + 1]], block, candidates, points))
        window_count = window_offsets[row + 1] - window_offsets[row]
        # Stamps are reset before a text that would exhaust them, so that its counts do not depend on its batch.
        if stamp + window_count > _MAX_STAMP:
            stamp = _MAX_STAMP
        oldest_stamp = stamp + 1
        for window in range(window_count):
            stamp += 1
            if stamp > _MAX_STAMP:
                for ngram in range(len(stamps)):
                    stamps[ngram] = 0
                stamp = oldest_stamp = 1
            oldest_stamp = max(oldest_stamp, stamp - _NOVELTY_LOOKBACK)
            start, output_row = window * window_lengths[row], window_offsets[row] + window
            window_points, window_counts = (
                points[start : min(start + window_lengths[row], point_count)],
                counts[output_row],
            )
            length = _look_up_characters(window_points, character_table, entries)
            window_counts[LENGTH] = length
            window_counts[MAY_COMPOSE] = _classify_characters(entries, length, class_indices)
            _hash_ngrams(entries, length, hash_bits, ngrams[0], ngrams[1])
            _stamp_ngrams(ngrams, class_indices, _U8(stamp), stamps, weights, last_stamps, window_counts)
            # Context keywords are common, and each costs a branch miss, so they are counted only beside a trigger.
            anchor = _U8(TRIGGER_ANCHOR if len(anchors) else 0)
            while anchor and _count_keywords(
                entries, ngrams[0], anchor_shift, anchors, anchor, prefixes, positions, window_counts
            ):
                anchor = _U8(anchor - 1)
            _count_ngrams(last_stamps, _U8(stamp), _U8(oldest_stamp), window_counts)
            if len(weights):
                _gather_weights(ngrams, length, weights, words)
                _sum_weights(words, last_stamps, length, _U8(stamp), sums[output_row])
                continue
            for index in range(length):
                for order in range(2):
                    distinct_ngrams[stored_count] = ngrams[order, index]
                    stored_count += _U(last_stamps[order, index] != stamp)
    return stored_count


@compile_kernel
def sum_by_text(values: np.ndarray, window_weights: np.ndarray, window_offsets: np.ndarray, totals: np.ndarray) -> None:
    """Add each window's row of `values`, times its weight, to its text's row of `totals`, in window order."""
    for row in range(len(totals)):
        for window in range(window_offsets[row], window_offsets[row + 1]):
            for column in range(totals.shape[1]):
                totals[row, column] += values[window, column] * window_weights[window]
