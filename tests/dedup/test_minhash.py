import numpy as np
from datasketch import MinHash
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.dedup.minhash import compute_band_keys, compute_minhashes


@given(st.lists(st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=150), min_size=1, max_size=4))
def test_signatures_equal_datasketch_bit_for_bit(documents):
    signatures = compute_minhashes(
        np.concatenate(documents).astype(np.uint32), np.cumsum([len(shingles) for shingles in documents])
    )
    for signature, shingles in zip(signatures, documents, strict=True):
        reference = MinHash(num_perm=112, seed=1, hashfunc=int)
        reference.update_batch(shingles)
        assert signature.tolist() == reference.hashvalues.tolist()


def test_a_band_key_depends_on_its_eight_values_and_no_others():
    changed = np.vstack([np.zeros(112, np.uint32), np.eye(112, dtype=np.uint32)])
    keys = compute_band_keys(changed)
    assert ((keys[:, 1:] != keys[:, :1]) == np.repeat(np.eye(14, dtype=bool), 8, axis=1)).all()
