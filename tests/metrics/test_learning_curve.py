import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.metrics.learning_curve import extrapolate_spearman, summarize_learning_curve

COUNTS = [50, 100, 200, 400]


def test_an_exact_power_law_is_extrapolated_exactly():
    spearmans = 0.9 - 2 * np.array(COUNTS) ** -0.7
    assert extrapolate_spearman(COUNTS, spearmans, 4000) == pytest.approx(0.9 - 2 * 4000**-0.7)


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=4))
def test_a_forecast_is_between_the_last_point_and_one(spearmans):
    assert spearmans[-1] <= extrapolate_spearman(COUNTS, np.array(spearmans), 4000) <= 1


def test_intervals_contain_their_estimates_and_narrow_with_more_test_documents():
    random, widths = np.random.default_rng(0), []
    for test_count in (50, 800):
        labels = random.integers(5, size=test_count)
        scores = {count: [labels + random.normal(0, 20 / count**0.5, test_count)] for count in COUNTS}
        curve = summarize_learning_curve(scores, labels, np.ones(test_count))
        for point in [*curve["points"], curve["forecast"]]:
            assert point["interval"][0] <= point["spearman"] <= point["interval"][1]
        widths.append(np.ptp(curve["points"][-1]["interval"]))
    assert (curve["forecast"]["labels"], curve["forecast"]["gain"] > 0) == (4000, True)
    assert widths[1] < widths[0] / 2
