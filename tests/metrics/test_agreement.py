import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.metrics import agreement as stats
from ko_edu_dagster.metrics.score_range import ScoreRange

ROWS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(1, 3)), min_size=2, max_size=30)


def test_the_metrics_match_worked_examples():
    assert stats.compute_spearman([1, 2, 2, 4], [1, 3, 2, 4]) == pytest.approx(0.9486833)
    assert stats.compute_weighted_kappa([0, 1, 2, 2], [0, 2, 2, 1]) == pytest.approx(7 / 11)
    assert stats.compute_average_precision([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8]) == pytest.approx(5 / 6)
    assert stats.compute_precision_recall_f1([1, 1, 1, 0], [1, 0, 0, 1]) == {
        "precision": 0.5,
        "recall": 1 / 3,
        "f1": 0.4,
    }
    assert stats.compute_confusion_matrix([1, 1, 2], [1, 2, 2], ScoreRange(1, 2)) == [[1, 1], [0, 1]]


@given(ROWS)
def test_an_integer_weight_equals_repeating_the_row(rows):
    a, b, weights = np.array(rows).T
    copies = np.repeat(a, weights), np.repeat(b, weights)
    assert stats.compute_spearman(a, b, weights) == pytest.approx(stats.compute_spearman(*copies))
    assert stats.compute_average_precision(a > 2, b, weights) == pytest.approx(
        stats.compute_average_precision(copies[0] > 2, copies[1])
    )


def test_an_undefined_metric_is_none():
    assert stats.compute_spearman([], []) is stats.compute_spearman([1, 1], [1, 2]) is None
    assert stats.compute_weighted_kappa([], []) is stats.compute_weighted_kappa([2, 2], [2, 2]) is None
    assert stats.compute_average_precision([], []) is stats.compute_average_precision([0], [1]) is None


@pytest.mark.parametrize(
    ("scale", "good"), [(ScoreRange(0, 4), 3), (ScoreRange(1, 5), 4), (ScoreRange(0, 1), 1), (ScoreRange(0, 5), 3)]
)
def test_good_scores_start_above_the_middle(scale, good):
    assert good - 1 <= scale.middle < scale.good == good
