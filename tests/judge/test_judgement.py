import itertools
import math

import numpy as np
import pytest

from ko_edu_dagster.judge.judgement import build_annotation_table
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings


@pytest.mark.parametrize("name", ["ko-edu", "three-axis", "custom"])
def test_expected_score_and_confidence_equal_a_sum_over_every_answer(name, custom_rubric):
    rubric = load_rubric(JudgeSettings(rubric=str(custom_rubric) if name == "custom" else name))
    rng = np.random.default_rng(0)
    for _ in range(10):
        probabilities = [
            dict(zip(it.values, rng.dirichlet([0.5] * len(it.values)), strict=True)) for it in rubric.fields
        ]
        judgement = {
            "mode": "readout",
            "values": [max(field, key=field.get) for field in probabilities],
            "probabilities": [[0.93 * mass for mass in field.values()] for field in probabilities],
        }
        row = build_annotation_table(rubric, "model", [judgement]).to_pylist()[0]
        answers = [
            (
                rubric.rule.compute_score(dict(zip(rubric.columns, values, strict=True))),
                math.prod(map(dict.get, probabilities, values)),
            )
            for values in itertools.product(*probabilities)
        ]
        assert row["expected_score"] == pytest.approx(sum(score * mass for score, mass in answers))
        assert row["confidence"] == pytest.approx(sum(p for score, p in answers if score == row["quality_score"]))
