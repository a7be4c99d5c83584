import numpy as np

from ko_edu_dagster.dedup.bloom_filter import allocate_filter, compute_bit_masks, find_candidates, insert_keys


def test_every_inserted_key_is_found_and_few_others():
    inserted, absent = np.random.default_rng(0).integers(2**64, size=(2, 100_000), dtype=np.uint64)
    inserted[:2] = 0, 2**64 - 1
    words = allocate_filter(len(inserted))
    insert_keys(words, inserted, compute_bit_masks(inserted))
    words.flags.writeable = False
    assert len(find_candidates(words, inserted, compute_bit_masks(inserted))) == len(inserted)
    assert len(find_candidates(words, absent, compute_bit_masks(absent))) < 0.005 * len(absent)
