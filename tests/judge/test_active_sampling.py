import math

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.judge.active_sampling import RANDOM_SHARE, extend_sample
from ko_edu_dagster.judge.sampling import sample_indices

IDS = pa.array([str(index) for index in range(200)])


@given(st.lists(st.integers(1, 200), min_size=1, max_size=5, unique=True).map(sorted), st.integers(0, 99))
def test_every_round_fills_its_quota_and_the_random_share_ignores_the_distances(quotas, seed):
    random = np.random.default_rng(seed)
    sampled, is_random = np.array([], np.int64), np.zeros(len(IDS), bool)
    for quota in quotas:
        distances = random.random(len(IDS))
        new_indices, is_random = extend_sample(IDS, quota, distances, sampled, is_random)
        sampled = np.concatenate([sampled, new_indices])
        assert len(set(sampled)) == len(sampled) == quota
        random_indices = set(np.flatnonzero(is_random))
        assert random_indices == set(sample_indices(IDS, math.ceil(RANDOM_SHARE * quota))) <= set(sampled)
        uncertain, unsampled = list(set(new_indices) - random_indices), np.setdiff1d(np.arange(len(IDS)), sampled)
        assert distances[uncertain].max(initial=0) <= distances[unsampled].min(initial=1)
