import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.filtering.threshold import resolve_threshold

RANK_LISTS = st.lists(st.sampled_from([-0.0, 0.0, 3.0]) | st.floats(-5, 5), max_size=12)


@given(st.lists(RANK_LISTS, max_size=4), st.floats(0.001, 1), st.booleans())
def test_top_keeps_exactly_the_best_fraction_and_breaks_ties_by_index(batches, fraction, lower_is_better):
    ranks = [rank for batch in batches for rank in batch]
    rule = FilterRule(top=fraction, lower_is_better=lower_is_better)
    threshold = resolve_threshold(rule, lambda: map(np.array, batches))
    mask = []
    for batch in batches:
        mask += threshold.compute_mask(np.minimum(batch, 4), np.array(batch), len(mask)).tolist()
    best_first = sorted(range(len(ranks)), key=lambda index: ranks[index] if lower_is_better else -ranks[index])
    assert np.flatnonzero(mask).tolist() == sorted(best_first[: max(1, int(len(ranks) * fraction + 0.5))])


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (FilterRule(min_score=3), [False, True, True]),
        (FilterRule(max_score=3), [True, True, False]),
        (FilterRule(max_score=4), [True, True, True]),
    ],
)
def test_a_fixed_threshold_is_inclusive_and_applies_to_the_clipped_score(rule, expected):
    mask = resolve_threshold(rule, list).compute_mask(np.array([2.999, 3, 4]), np.array([2.999, 3, 4.7]), 7)
    assert mask.tolist() == expected


@pytest.mark.parametrize("fraction", [0, 10, -0.1, float("nan")])
def test_top_must_be_a_fraction(fraction):
    with pytest.raises(KoEduError, match="fraction"):
        FilterRule(top=fraction)


def test_the_default_bound_follows_the_direction():
    assert FilterRule().with_default_bound((0, 4), 3).format_setting() == "min_score = 3"
    assert FilterRule(lower_is_better=True).with_default_bound((0, 4), 3).format_setting() == "max_score = 2"
