import pickle
from random import Random

import numpy as np
import pytest

from benchmarks.classifier_attacks import generate_attacks
from ko_edu_dagster.classifier.base import RANK_COLUMN, Classifier
from ko_edu_dagster.classifier.detectors.capped import CappedClassifier
from ko_edu_dagster.classifier.detectors.training import build_reference_corpus, fit_spam_model
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH, CAP_REASONS
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.filtering.scoring import score_corpus
from tests.classifier.examples import get_column, make_labelled_rows, read_demo_texts, read_rows, write_rows
from tests.classifier.spam_texts import ADVERTISEMENTS, GOOD, LEGITIMATE

LONG_GOOD = "\n".join(read_demo_texts(3, 4))
KEYWORDS = "교육 과학 원리 개념 분석 실험 역사 이론 정의 논문 증명 구조 근거 지식".split()  # noqa: SIM905
CASES = [
    *((reason, text) for reason, texts in ADVERTISEMENTS.items() for text in texts),
    *((reason, f"{LONG_GOOD}\n{texts[0] * 3}") for reason, texts in ADVERTISEMENTS.items()),
    ("gambling_spam", GOOD.replace(". ", ". 슬롯사이트 ")),
    ("seo_spam", " ".join(Random(0).choices(KEYWORDS, k=300))),
    ("mojibake", GOOD + GOOD.encode().decode("latin-1")),
    ("mojibake", GOOD + GOOD.encode().decode("cp1252", "ignore")),
    ("mojibake", GOOD + GOOD.encode("cp949").decode("latin-1")),
    ("mojibake", GOOD + GOOD.encode().decode("cp949", "ignore")),
    ("replacement_characters", GOOD.replace("는", "\ufffd")),
    ("repetition", GOOD + "그리고 바닷물이 다시 밀려온다. " * 200),
    ("repetition", GOOD + "ㅋ" * 5000),
    ("repetition", LONG_GOOD[:3000] * 10),
]


class CredulousClassifier(Classifier):
    """Gives every text the highest score."""

    kind, digest, lowest, highest, threshold = "credulous", "credulous", 0.0, 1.0, 0.5

    def compute_outputs(self, texts):
        return {"score": np.ones(len(texts)), RANK_COLUMN: np.ones(len(texts))}


@pytest.fixture(scope="module", params=[None, CredulousClassifier()], ids=["builtin", "other_kind"])
def classifier(request):
    return load_classifier(request.param, detectors=True)


@pytest.mark.parametrize(("reason", "text"), CASES, ids=[reason for reason, _ in CASES])
def test_spam_and_corrupt_text_fail_with_a_reason(classifier, reason, text):
    outputs = classifier.predict([GOOD, text])
    assert outputs["cap_reason"].tolist() == ["", reason]
    assert outputs["score"][0] >= classifier.threshold > outputs["score"][1]


def test_every_reason_is_tested():
    assert {reason for reason, _ in CASES} == set(CAP_REASONS)


def test_news_statutes_and_medical_text_are_not_capped(classifier):
    assert classifier.predict(LEGITIMATE)["cap_reason"].tolist() == [""] * len(LEGITIMATE)
    assert classifier.score(LEGITIMATE).tolist() == classifier.get_uncapped().score(LEGITIMATE).tolist()


def test_a_repeated_menu_leaves_a_good_text_in_the_middle():
    assert 2 <= load_classifier().score(["홈 | 로그인 | 공지사항 | 자료실 | 오시는 길\n" * 40 + GOOD])[0] < 3


def test_padded_spam_is_capped_for_a_kind_without_a_gate():
    classifier = CappedClassifier(CredulousClassifier())
    for (method, length), texts in generate_attacks(read_demo_texts(0), read_demo_texts(3, 4), seed=5).items():
        assert length < 1000 or (classifier.score(texts) >= 0.5).mean() < 0.1, (method, length)


def test_score_writes_the_reason_for_either_kind(any_classifier, tmp_path):
    corpus = write_rows(tmp_path / "in.jsonl", [{"text": GOOD}, {"text": ADVERTISEMENTS["loan_spam"][0]}])
    score_corpus(corpus, tmp_path / "out.jsonl", model=load_classifier(any_classifier, detectors=True))
    assert get_column(read_rows(tmp_path / "out.jsonl"), "cap_reason") == [None, "loan_spam"]


def test_the_detectors_can_be_switched_on_a_loaded_model():
    capped = load_classifier()
    uncapped = load_classifier(capped, detectors=False)
    assert list(uncapped.predict([GOOD])) == ["score"]
    assert uncapped.digest != capped.digest == load_classifier(uncapped, detectors=True).digest
    assert pickle.loads(pickle.dumps(capped)).digest == capped.digest


@pytest.mark.parametrize("kind", ["ngram", "fasttext"])
@pytest.mark.parametrize(
    ("arguments", "is_capped"),
    [({}, True), ({"detectors": False}, False), ({"label": "toxicity"}, False), ({"scale": (0, 5)}, False)],
)
@pytest.mark.slow
def test_a_model_records_whether_its_rubric_uses_the_detectors(tmp_path, kind, arguments, is_capped):
    rows = [row | {"toxicity": row["quality_score"]} for row in make_labelled_rows(20)]
    path = train_classifier(write_rows(tmp_path / "l.jsonl", rows), tmp_path / "model", kind=kind, **arguments).path
    assert ("cap_reason" in load_classifier(path).predict([GOOD])) == is_capped


def test_the_spam_model_learns_its_labels(tmp_path):
    rows = make_labelled_rows(120, labels=(0, 4))
    texts, labels = get_column(rows, "text"), np.array(get_column(rows, "quality_score"))
    is_spam, reference = labels[:100] == 0, build_reference_corpus(read_demo_texts(2, 3, 4))
    spam_model = fit_spam_model(texts[:100], labels[:100], is_spam, is_spam, reference)
    (tmp_path / "spam.safetensors").write_bytes(spam_model.to_bytes())
    (tmp_path / BUILTIN_MODEL_PATH.name).symlink_to(BUILTIN_MODEL_PATH)
    reasons = CappedClassifier(load_classifier(detectors=False), tmp_path).predict(texts[100:])["cap_reason"]
    assert reasons.tolist() == ["seo_spam", ""] * 10
