import json

import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.agreement import measure_agreement
from ko_edu_dagster.judge.settings import JudgeSettings
from tests.fakes.judge import serve_fake_judge


def write_labels(path, texts, scores):
    rows = ({"text": text, "quality_score": score} for text, score in zip(texts, scores, strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_repeats_are_sampled_independently_and_cached(fake_judge, make_settings, texts, tmp_path):
    rows = measure_agreement(make_settings(fake_judge), tmp_path, texts)
    assert [row["kind"] for row in rows] == ["repeat"] * 3 + ["mode"]
    assert all(0.5 < row["equal"] < 1 and row["temperature"] == 0.7 for row in rows[:3])
    assert rows[3]["weighted_kappa"] == 1
    assert all(sum(map(sum, row["confusion"])) == row["documents"] == len(texts) for row in rows)
    assert sum(seen.body["temperature"] == 0.7 and bool(seen.document) for seen in fake_judge.seen) == 3 * len(texts)
    requested = fake_judge.counts["requests"]
    assert measure_agreement(make_settings(fake_judge), tmp_path, texts) == json.loads(
        json.dumps(rows, allow_nan=False)
    )
    assert fake_judge.counts["requests"] == requested


def test_other_judges_and_labelled_files_are_compared(tokenizer_directory, make_settings, texts, tmp_path):
    labels = write_labels(tmp_path / "gold.jsonl", texts, [len(text) % 5 for text in texts])
    with (
        serve_fake_judge(tokenizer_directory, score=lambda text: len(text) % 5) as main_judge,
        serve_fake_judge(tokenizer_directory, model="rival", score=lambda text: 4 - len(text) % 5) as rival,
    ):
        settings = make_settings(
            main_judge, compare=[rival.config, {"path": labels}, {"kind": "builtin"}], agreement_sample=50
        )
        rows = {row["second"]: row for row in measure_agreement(settings, tmp_path / "judgements", texts[:30])}
    assert rows["rival"]["spearman"] == pytest.approx(-1)
    assert (rows["gold.jsonl"]["documents"], rows["gold.jsonl"]["equal"]) == (50, 1)
    assert rows["builtin-ngram"]["documents"] == 30


def test_another_judge_never_receives_the_main_api_key(
    fake_judge, tokenizer_directory, make_settings, texts, tmp_path, monkeypatch
):
    monkeypatch.setenv("KO_EDU_API_KEY", "main-key")
    expect_error = pytest.raises(KoEduError, match=r"\[\[judge.compare]] rival: .* requires an API key")
    with serve_fake_judge(tokenizer_directory, model="rival", api_key="main-key") as rival, expect_error:
        measure_agreement(make_settings(fake_judge, compare=[rival.config]), tmp_path, texts[:3])


@pytest.mark.parametrize(("entry", "message"), [({}, "integers, 0-4"), ({"score": "grade"}, "no column grade")])
def test_invalid_labels_are_rejected_before_any_request(fake_judge, make_settings, texts, tmp_path, entry, message):
    labels = write_labels(tmp_path / "gold.jsonl", texts[:2], [1, 5])
    with pytest.raises(KoEduError, match=message):
        measure_agreement(make_settings(fake_judge, compare=[{"path": labels, **entry}]), tmp_path, texts)
    assert not fake_judge.counts["requests"]


def test_the_builtin_judge_and_an_empty_sample_have_nothing_to_repeat(fake_judge, make_settings, texts, tmp_path):
    assert measure_agreement(JudgeSettings(kind="builtin"), tmp_path, texts) == []
    assert measure_agreement(make_settings(fake_judge), tmp_path, []) == []
