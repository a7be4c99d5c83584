"""Compute the MinHash signatures of a stream of texts, on every core."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from ko_edu_dagster.dedup.minhash import PERMUTATION_COUNT, compute_minhashes
from ko_edu_dagster.dedup.morpheme_cache import CachedBatch, CacheLookup, MorphemeCache
from ko_edu_dagster.dedup.morphemes import analyse_words
from ko_edu_dagster.dedup.normalization import get_string_buffers
from ko_edu_dagster.dedup.shingles import compute_shingles
from ko_edu_dagster.dedup.word_tokenizer import split_words
from ko_edu_dagster.utils.arrow_buffers import from_numpy
from ko_edu_dagster.utils.parallel import get_cpu_count, map_on_executor

TextArrays = Iterable[pa.Array | pa.ChunkedArray]

SIGNATURE_SCHEMA = pa.schema([("signature", pa.binary(4 * PERMUTATION_COUNT)), ("text_hash", pa.uint64())])

_BATCH_BYTES = 1 << 19
_OVERHEAD_BYTES_PER_ROW = 64  # Bounds the number of signatures in a batch of very short texts.


def compute_signatures(
    texts: TextArrays, *, fold_numbers: bool, cache: MorphemeCache | None = None
) -> Iterator[pa.Table]:
    """Yield one row of `SIGNATURE_SCHEMA` per text, in order, in tables that never span two arrays of `texts`.

    Args:
        texts: Arrays of any Arrow string type. A null counts as an empty text.
        fold_numbers: Replace each number with `0`.
        cache: The morpheme cache to use; by default a new one.
    """
    morpheme_cache = cache or MorphemeCache()

    def look_up_batch(batch: pa.LargeStringArray) -> CacheLookup:
        return morpheme_cache.look_up_words(split_words(batch, fold_numbers))

    # One executor for all stages: one per stage would oversubscribe the cores.
    with ThreadPoolExecutor(get_cpu_count()) as executor:
        lookups = map_on_executor(executor, look_up_batch, _split_into_batches(texts))
        cached = map(morpheme_cache.insert_misses, lookups)
        # Results are ordered, so a batch proceeds only after the words that it shares with earlier ones are analysed.
        analysed = map_on_executor(executor, _analyse_batch, cached, ahead=2 * get_cpu_count())
        yield from map_on_executor(executor, _make_signature_table, analysed)


def get_signature_matrix(signatures: pa.FixedSizeBinaryArray) -> np.ndarray:
    """Return a view of a `signature` column as a uint32 matrix with a row per document."""
    values = np.frombuffer(
        signatures.buffers()[1], np.uint32, PERMUTATION_COUNT * (signatures.offset + len(signatures))
    )
    return values.reshape(-1, PERMUTATION_COUNT)[signatures.offset :]


def hash_exact_texts(texts: TextArrays) -> list[pa.UInt64Array]:
    """Return the chunks of the `text_hash` column for `texts`."""
    return list(map(_hash_utf8, _split_into_batches(texts)))


def _hash_utf8(texts: pa.LargeStringArray) -> pa.UInt64Array:
    data, offsets = get_string_buffers(texts)
    view = data.data
    hashes = [xxhash.xxh3_64_intdigest(view[start:stop]) for start, stop in pairwise(offsets.tolist())]
    return from_numpy(np.array(hashes, np.uint64))


def _make_signature_table(batch: CachedBatch) -> pa.Table:
    matrix = compute_minhashes(*compute_shingles(batch))
    signatures = pa.Array.from_buffers(SIGNATURE_SCHEMA.types[0], len(matrix), [None, pa.py_buffer(matrix)])
    return pa.Table.from_arrays([signatures, _hash_utf8(batch.words.texts)], schema=SIGNATURE_SCHEMA)


def _analyse_batch(batch: CachedBatch) -> CachedBatch:
    analyse_words(batch.new_words)
    return batch


def _split_into_batches(texts: TextArrays) -> Iterator[pa.LargeStringArray]:
    for array in texts:
        for chunk in array.chunks if isinstance(array, pa.ChunkedArray) else [array]:
            if not len(chunk):
                continue
            strings = chunk if chunk.type == pa.large_string() else chunk.cast(pa.large_string())
            strings = strings.fill_null("") if strings.null_count else strings
            offsets = get_string_buffers(strings)[1][:-1]
            batch_indices = (offsets - offsets[0] + _OVERHEAD_BYTES_PER_ROW * np.arange(len(strings))) // _BATCH_BYTES
            starts = np.flatnonzero(np.diff(batch_indices, prepend=-1)).tolist()
            for start, stop in zip(starts, [*starts[1:], len(strings)], strict=True):
                yield strings[start:stop]
