import json

import pytest

from ko_edu_dagster.classifier.learning_curve import choose_subset_sizes
from ko_edu_dagster.project.cost_estimate import estimate_judge_rate
from ko_edu_dagster.project.status import get_status
from tests.command import run_ko_edu
from tests.projects import build_all, make_project, make_rows, read_split, take_snapshot


@pytest.mark.slow
def test_the_curve_reaches_the_metrics_status_and_the_report(tmp_path, fake_judge):
    tables = {"classifier": {"kinds": []}, "filter": {"detectors": False}}
    root = make_project(tmp_path, {"a": make_rows("a", 180)}, fake_judge.project_config, **tables)
    assert get_status(root)["label_forecast"] is None
    build_all(root, "report")

    (metrics_path,) = root.glob("models/ngram-*/metrics.json")
    curve, train_count = json.loads(metrics_path.read_text())["learning_curve"], len(read_split(root, "train"))
    assert [point["labels"] for point in curve["points"]] == [train_count // 4, train_count // 2, train_count]
    forecast, (documents_per_second, _) = get_status(root)["label_forecast"], estimate_judge_rate(take_snapshot(root))
    assert forecast == curve["forecast"] | {"hours": pytest.approx(9 * train_count / documents_per_second / 3600)}
    sentence = f"Ten times the labels ({10 * train_count:,}) would probably"
    assert sentence in run_ko_edu("-C", root, "status")
    assert sentence in (root / "report.html").read_text()


@pytest.mark.parametrize(
    ("label_count", "expected_sizes"), [(63, []), (400, [200, 100, 100, 50, 50]), (500_000, [16_000, 4_000, 1_000])]
)
def test_subsets_are_neither_too_small_to_train_nor_slow_on_a_large_data_set(label_count, expected_sizes):
    assert choose_subset_sizes(label_count) == expected_sizes
