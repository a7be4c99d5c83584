import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.judge.sampling import sample_indices
from ko_edu_dagster.metrics.score_range import ScoreRange

IDS = pa.array([f"web:{index}" for index in range(1000)])
PREDICTED = np.repeat([0.5, 1.9, 2.0, 3.2, 4.0], [600, 300, 60, 30, 10])


@given(st.integers(0, 1100), st.integers(0, 1100), st.booleans())
def test_a_larger_quota_extends_a_smaller_one(a, b, balanced):
    options = {"predicted": PREDICTED, "scale": ScoreRange(0, 4)} if balanced else {}
    small, large = (sample_indices(IDS, quota, **options) for quota in sorted((a, b)))
    assert len(set(large.tolist())) == len(large) == min(max(a, b), 1000)
    assert large[: len(small)].tolist() == small.tolist()
    assert sample_indices(IDS, max(a, b), already=small, **options).tolist() == large.tolist()


def test_the_sample_depends_only_on_the_ids_and_is_stable():
    sample = IDS.take(sample_indices(IDS, 100)).to_pylist()
    rearranged = pa.chunked_array([IDS[700:], IDS[:0], IDS[:700]]).cast(pa.large_string())
    assert rearranged.take(sample_indices(rearranged, 100)).to_pylist() == sample
    assert sample[:3] == ["web:923", "web:493", "web:993"]
    assert np.bincount(sample_indices(IDS, 500) // 250).min() > 100


def test_a_balanced_sample_is_even_until_a_stratum_is_exhausted():
    sample = sample_indices(IDS, 160, predicted=PREDICTED, scale=ScoreRange(0, 4))
    assert np.bincount(PREDICTED[sample].astype(int)).tolist() == [40, 40, 40, 30, 10]


def test_previous_indices_are_kept_and_count_towards_their_strata():
    sample = sample_indices(IDS, 50, predicted=PREDICTED, already=np.arange(10))
    assert sample[:10].tolist() == list(range(10))
    assert np.bincount(PREDICTED[sample].astype(int)).tolist() == [10] * 5
