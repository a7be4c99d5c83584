import json

import pyarrow as pa
import pytest

from ko_edu_dagster.classifier.evaluation import evaluate_classifier
from ko_edu_dagster.classifier.model_card import render_model_card
from ko_edu_dagster.metrics.score_range import ScoreRange
from tests.classifier.examples import make_labelled_rows

TEST_SPLIT = pa.Table.from_pylist(make_labelled_rows(100, seed=2))
NATURAL_DISTRIBUTION = {0: 2, 1: 5, 2: 3, 3: 1, 4: 1}


def compute_metrics(classifier, test=TEST_SPLIT, natural=NATURAL_DISTRIBUTION):
    return evaluate_classifier(classifier, test, scale=ScoreRange(0, 4), natural=natural)


def test_metrics_include_the_baselines(any_classifier):
    metrics = compute_metrics(any_classifier)
    assert metrics["test"]["f1"] > 0.7 > metrics["baselines"]["length"]["test"]["f1"]
    assert metrics["baselines"]["majority"]["natural"]["accuracy"] == pytest.approx(10 / 12)
    assert (metrics["test_without_middle"]["documents"], metrics["sources"]["a"]["test"]["documents"]) == (80, 50)
    assert [sum(row) for row in metrics["confusion"]["counts"]] == [20] * 5
    assert metrics["curve"][0] == pytest.approx(
        {"threshold": 0, "kept": 1, "precision": 1 / 6, "recall": 1, "f1": 2 / 7}
    )


def test_natural_metrics_equal_those_of_a_naturally_distributed_sample(any_classifier):
    copies = [
        row
        for row, label in enumerate(TEST_SPLIT["quality_score"].to_pylist())
        for _ in range(NATURAL_DISTRIBUTION[label])
    ]
    sampled = compute_metrics(any_classifier, TEST_SPLIT.take(copies), None)["test"] | {"documents": 100}
    assert compute_metrics(any_classifier)["natural"] == pytest.approx(sampled)


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_a_tiny_test_split_gives_valid_json_and_a_card(any_classifier, rows):
    metrics = json.loads(json.dumps(compute_metrics(any_classifier, TEST_SPLIT.slice(0, rows)), allow_nan=False))
    assert metrics["test"]["average_precision"] is None
    assert f"On {rows} test documents" in render_model_card(any_classifier, metrics)


def test_the_card_is_valid_on_the_hub_and_keeps_names_as_text(any_classifier):
    from huggingface_hub import ModelCard

    card = ModelCard(
        render_model_card(any_classifier, compute_metrics(any_classifier), judge="<b>a|b</b>", dataset="me/labels")
    )
    assert (card.data.language, card.data.datasets) == (["ko"], ["me/labels"])
    assert r"\<b\>a\|b\</b\>" in card.text
