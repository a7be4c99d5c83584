"""The drop rule: a document is dropped for the most similar earlier, kept document in one of its LSH buckets.

Only kept documents enter the buckets, so similarity is never inferred along a chain. A decision depends on the
documents before it and on nothing else, such as their division into blocks or files.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ko_edu_dagster.dedup.block_file import BlockFiles
from ko_edu_dagster.dedup.compute_signatures import get_signature_matrix
from ko_edu_dagster.dedup.key_index import KeyIndex
from ko_edu_dagster.dedup.minhash import BAND_COUNT, PERMUTATION_COUNT, compute_band_keys
from ko_edu_dagster.dedup.settings import DEFAULT_MIN_SIMILARITY
from ko_edu_dagster.dedup.signature_file import read_signature_matrix
from ko_edu_dagster.utils.arrow_buffers import to_numpy
from ko_edu_dagster.utils.jit import HASH_MULTIPLIER, compile_kernel

KEPT = -1
MAX_BUCKET_SIZE = 32
"""A bucket holds its first kept documents only, or those that share a template would be compared in quadratic time."""

_KEYS_PER_DOCUMENT = 1 + BAND_COUNT  # The hash of the exact text comes first.


@dataclass(frozen=True)
class Decisions:
    match_indices: np.ndarray
    """For each document, `KEPT`, or the global index of the kept document that it duplicates."""
    similarities: np.ndarray
    """For each dropped document, the share of signature positions in which it agrees with its match."""


def deduplicate_block(
    block: pa.RecordBatch, first_index: int, min_similarity: float, buckets: KeyIndex, signature_files: BlockFiles
) -> Decisions:
    """Decide on the next documents, and add the kept ones to `buckets`.

    Args:
        block: The `signature` and `text_hash` of at least one document.
        first_index: The global index of the block's first document.
        min_similarity: The least similarity at which a document is dropped; 1 requires identical text.
        buckets: The kept documents before `first_index`, by bucket key.
        signature_files: The signatures of all documents before `first_index`.
    """
    signatures = get_signature_matrix(block["signature"])
    keys = _compute_bucket_keys(signatures, to_numpy(block["text_hash"])).ravel()
    order = np.argsort(keys)
    keys = keys[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    bucket_ids = np.empty(len(keys), np.int32)
    bucket_ids[order] = np.cumsum(is_first, dtype=np.int32) - 1

    stored_bucket_ids, stored_indices = buckets.find_values(keys[is_first])
    earlier_indices, stored_rows = np.unique(stored_indices, return_inverse=True)
    match_rows, agreements = np.full(len(block), KEPT), np.zeros(len(block), np.int64)
    is_added = np.zeros(len(keys), np.bool_)
    _decide_rows(
        np.concatenate([read_signature_matrix(signature_files, earlier_indices), signatures]),
        np.concatenate([stored_bucket_ids.astype(np.int32), bucket_ids]),
        np.concatenate([stored_rows, np.arange(len(keys)) // _KEYS_PER_DOCUMENT + len(earlier_indices)]),
        np.zeros((len(keys), 2), np.int32),
        np.empty(len(stored_rows) + len(keys), np.int32),
        1 if min_similarity == 1 else _KEYS_PER_DOCUMENT,
        _get_min_agreement(min_similarity),
        match_rows,
        agreements,
        is_added,
    )
    is_added = is_added[order]
    buckets.add_entries(keys[is_added], order[is_added] // _KEYS_PER_DOCUMENT + first_index)
    global_indices = np.concatenate([earlier_indices, np.arange(len(block)) + first_index])
    return Decisions(np.where(match_rows == KEPT, KEPT, global_indices[match_rows]), agreements / PERMUTATION_COUNT)


def find_near_duplicates(candidates: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return, for each signature in `candidates`, whether it is near any signature in `references`.

    Two signatures are near if they share a band and agree in `DEFAULT_MIN_SIMILARITY` of their positions.
    """
    is_near = np.zeros(len(candidates), np.bool_)
    min_agreement = _get_min_agreement(DEFAULT_MIN_SIMILARITY)
    for candidate_keys, reference_keys in zip(
        compute_band_keys(candidates), compute_band_keys(references), strict=True
    ):
        order = np.argsort(reference_keys)
        sorted_keys = reference_keys[order]
        rows = np.flatnonzero(~is_near)
        positions = np.searchsorted(sorted_keys, candidate_keys[rows])
        while len(rows):
            in_bucket = positions < len(sorted_keys)
            in_bucket[in_bucket] = sorted_keys[positions[in_bucket]] == candidate_keys[rows[in_bucket]]
            rows, positions = rows[in_bucket], positions[in_bucket]
            is_match = np.count_nonzero(candidates[rows] == references[order[positions]], axis=1) >= min_agreement
            is_near[rows[is_match]] = True
            rows, positions = rows[~is_match], positions[~is_match] + 1
    return is_near


def _get_min_agreement(min_similarity: float) -> int:
    return math.ceil(round(min_similarity * PERMUTATION_COUNT, 9))


def _compute_bucket_keys(signatures: np.ndarray, text_hashes: np.ndarray) -> np.ndarray:
    """Return `_KEYS_PER_DOCUMENT` keys per document. Each band has a salt, since all bands share one index."""
    salts = np.arange(BAND_COUNT, dtype=np.uint64) * HASH_MULTIPLIER
    return np.column_stack([text_hashes, compute_band_keys(signatures).T ^ salts])


_SIZE, _HEAD = 0, 1


@compile_kernel
def _decide_rows(
    signatures: np.ndarray,
    entry_buckets: np.ndarray,
    entry_rows: np.ndarray,
    buckets: np.ndarray,
    next_entries: np.ndarray,
    searched_key_count: int,
    min_agreement: int,
    match_rows: np.ndarray,
    agreements: np.ndarray,
    is_added: np.ndarray,
) -> None:
    """Fill `match_rows`, `agreements` and `is_added`.

    An entry pairs a bucket with a row of `signatures`. The stored entries come first, then `_KEYS_PER_DOCUMENT` for
    each new document. A bucket is a linked list of entries, through `next_entries`.
    """
    stored_count = len(entry_rows) - len(is_added)
    for entry in range(stored_count):
        bucket = entry_buckets[entry]
        next_entries[entry], buckets[bucket, _HEAD] = buckets[bucket, _HEAD], entry
        buckets[bucket, _SIZE] += 1
    for index in range(len(match_rows)):
        first_entry = stored_count + index * _KEYS_PER_DOCUMENT
        row, best_row, best_agreement = entry_rows[first_entry], KEPT, min_agreement - 1
        for key_index in range(searched_key_count):
            bucket = entry_buckets[first_entry + key_index]
            entry = buckets[bucket, _HEAD]
            for _ in range(buckets[bucket, _SIZE]):
                candidate_row, agreement = entry_rows[entry], 0
                for position in range(PERMUTATION_COUNT):
                    agreement += signatures[row, position] == signatures[candidate_row, position]
                if agreement > best_agreement or (agreement == best_agreement and candidate_row < best_row):
                    best_row, best_agreement = candidate_row, agreement
                entry = next_entries[entry]
            if key_index == 0 and best_row != KEPT:  # An exact copy takes precedence over an equal signature.
                break
        if best_row != KEPT:
            match_rows[index], agreements[index] = best_row, best_agreement
            continue
        for entry in range(first_entry, first_entry + _KEYS_PER_DOCUMENT):
            bucket = entry_buckets[entry]
            if buckets[bucket, _SIZE] < MAX_BUCKET_SIZE:
                next_entries[entry], buckets[bucket, _HEAD] = buckets[bucket, _HEAD], entry
                buckets[bucket, _SIZE] += 1
                is_added[entry - stored_count] = True
