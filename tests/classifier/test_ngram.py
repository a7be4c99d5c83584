import json
from random import Random

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from benchmarks.classifier_attacks import generate_attacks
from ko_edu_dagster.classifier.calibration import compute_sample_weights, fit_calibration
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange
from tests.classifier.examples import get_column, make_labelled_rows, read_demo_texts, write_rows
from tests.classifier.format_1 import write_format_1_model


@pytest.fixture(scope="module")
def builtin():
    return load_classifier(detectors=False)


def test_the_builtin_separates_good_texts_from_spam(builtin):
    assert np.median(builtin.score(read_demo_texts(0))) < 1
    assert np.median(builtin.score(read_demo_texts(3, 4))) > 2.5


def test_padding_does_not_get_spam_past_the_builtin(builtin):
    for attack, texts in generate_attacks(read_demo_texts(0), read_demo_texts(3, 4), seed=5).items():
        assert (builtin.score(texts) >= 3).mean() < 0.02, attack


@pytest.mark.parametrize(("label", "has_gate"), [("quality_score", True), ("toxicity", False)])
def test_padding_lowers_a_score_only_under_a_rubric_of_quality(tmp_path, label, has_gate):
    rows = [{"text": row["text"], label: row["quality_score"]} for row in make_labelled_rows(60, labels=(0, 4))]
    model_path = train_classifier(write_rows(tmp_path / "labels.jsonl", rows), tmp_path / "model", label=label).path
    texts = get_column(make_labelled_rows(10, 3, [4]), "text")
    scores = load_classifier(model_path, detectors=False).score(text + " 세포 분자 압력 온도" * 40 for text in texts)
    assert (scores < 2).all() if has_gate else (scores > 2).all()


def test_every_part_of_a_text_counts(builtin):
    good, poor = "\n".join(read_demo_texts(3, 4))[:1200], "\n".join(read_demo_texts(0, 1))[:6000]
    alone, first, last, poor_alone = builtin.score([good, good + poor, poor + good, poor])
    assert alone >= 3 > first == pytest.approx(last, abs=0.05)
    assert last > poor_alone


@pytest.mark.parametrize("copy_count", [2, 5, 50])
def test_repeating_a_text_does_not_raise_its_score(builtin, copy_count):
    texts = read_demo_texts(0, 1, 2, 3)
    increases = builtin.score("\n".join([text] * copy_count) for text in texts) - builtin.score(texts)
    assert increases.mean() < 0 and np.quantile(increases, 0.95) < 0.3


@pytest.mark.parametrize("label", range(4))
def test_joined_texts_of_one_label_score_that_label(builtin, label):
    random = Random(0)
    scores = builtin.score("\n".join(random.sample(read_demo_texts(label), 8)) for _ in range(20))
    assert label <= scores.mean() < label + 1


def test_joining_mediocre_texts_gives_a_mediocre_score(builtin):
    assert 1 <= builtin.score(["\n".join(read_demo_texts(1))])[0] < 2


def test_a_trained_model_reads_beyond_the_part_that_the_judge_saw(ngram_file):
    low, high = (" ".join(get_column(make_labelled_rows(20, 3, [label]), "text")) for label in (0, 4))
    low_only, high_after_low = load_classifier(ngram_file, detectors=False).score([low[:1200], low[:1200] + high])
    assert high_after_low > low_only + 1


def test_a_format_1_model_scores_each_window_as_it_scored_the_first(tmp_path):
    model = load_classifier(write_format_1_model(tmp_path / "model"), detectors=False)
    texts = ["물은 100도에서 끓는다.\n압력이 낮으면 끓는점도 낮아진다.", "Café ±3° \ufffd 😀\r\n樂園!"]
    scores_of_version_1 = [1.536755, 1.424848]
    assert model.score(texts).tolist() == pytest.approx(scores_of_version_1, abs=2e-6)
    assert (
        min(scores_of_version_1) < model.score([texts[0].ljust(100) + texts[1].ljust(100)]) < max(scores_of_version_1)
    )


@pytest.mark.parametrize(("scale", "is_capped"), [((0, 4), True), ((0, 9), False)])
def test_a_format_1_model_is_capped_on_a_shipped_scale(tmp_path, scale, is_capped):
    model = load_classifier(write_format_1_model(tmp_path / "model", scale))
    assert ("cap_reason" in model.predict(["글"])) == is_capped


@pytest.mark.parametrize("natural", [None, {0: 13, 1: 52, 2: 23, 3: 9, 4: 3}])
def test_calibration_makes_precision_equal_recall_at_every_score(natural):
    labels = np.arange(5000) % 5
    outputs = labels / 3 + np.random.default_rng(0).normal(0, 0.2, len(labels))
    weights = compute_sample_weights(labels, natural)
    scores = np.interp(outputs, *fit_calibration(outputs, labels, weights, ScoreRange(0, 4)))
    for threshold in range(1, 5):
        assert weights[scores >= threshold].sum() == pytest.approx(weights[labels >= threshold].sum(), rel=0.02)


def test_a_newer_format_is_refused(tmp_path):
    with safe_open(BUILTIN_MODEL_PATH, "np") as file:
        header = json.loads(file.metadata()["ko-edu"]) | {"format": 99}
    save_file(load_file(BUILTIN_MODEL_PATH), tmp_path / "model", {"ko-edu": json.dumps(header)})
    with pytest.raises(KoEduError, match="Upgrade"):
        load_classifier(tmp_path / "model")


@pytest.mark.parametrize("modify", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-500] + b"\1" * 500])
def test_a_corrupt_model_is_refused(tmp_path, modify):
    (tmp_path / "model").write_bytes(modify(BUILTIN_MODEL_PATH.read_bytes()))
    with pytest.raises(KoEduError, match="corrupt"):
        load_classifier(tmp_path / "model")
