import pickle
import unicodedata

import pyarrow as pa
import pytest

from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.errors import KoEduError
from tests.classifier.examples import get_column, make_labelled_rows

TEXTS = get_column(make_labelled_rows(10, seed=1), "text")


@pytest.fixture(
    scope="module", params=[(kind, detectors) for kind in ("ngram", "fasttext") for detectors in (0, 1)], ids=str
)
def any_classifier(request):
    kind, detectors = request.param
    return load_classifier(request.getfixturevalue(f"{kind}_file"), detectors=bool(detectors))


def test_a_blank_text_gets_the_lowest_score(any_classifier):
    assert any_classifier.score(["", " \n\t", "\u3000\xa0", None]).tolist() == [any_classifier.lowest] * 4


def test_nfd_text_scores_as_nfc_does(any_classifier):
    assert (
        any_classifier.score(unicodedata.normalize("NFD", text) for text in TEXTS).tolist()
        == any_classifier.score(TEXTS).tolist()
    )


def test_a_score_does_not_depend_on_its_batch(any_classifier):
    assert [any_classifier.score([text])[0] for text in TEXTS] == any_classifier.score(TEXTS).tolist()


def test_any_column_of_strings_can_be_scored(any_classifier):
    import polars as pl

    expected = any_classifier.score(TEXTS).tolist()
    for texts in (pl.Series(TEXTS), pa.chunked_array([TEXTS[:3], TEXTS[3:]]), pa.array(["x", *TEXTS])[1:]):
        assert any_classifier.score(texts).tolist() == expected
    assert any_classifier.score(pl.Series([None, TEXTS[0]])).tolist() == [any_classifier.lowest, expected[0]]
    assert any_classifier.score([]).tolist() == []


def test_unusual_texts_score_within_range(any_classifier):
    scores = any_classifier.score(["\0", "\ud800", "😀" * 5000, "a", "가" * 100_000])
    assert ((any_classifier.lowest <= scores) & (scores <= any_classifier.highest)).all()


@pytest.mark.parametrize("texts", ["one text", [7]])
def test_what_is_not_a_list_of_texts_is_refused(any_classifier, texts):
    with pytest.raises(KoEduError):
        any_classifier.score(texts)


def test_a_whole_table_is_refused_rather_than_its_column_names_scored(any_classifier):
    import pandas as pd
    import polars as pl

    table = {"id": ["a", "b"], "text": [TEXTS[0], None]}
    for whole in (table, pd.DataFrame(table), pl.DataFrame(table), pa.table(table)):
        with pytest.raises(KoEduError, match="not the whole table"):
            any_classifier.score(whole)
    assert (
        any_classifier.score(pd.Series(table["text"], dtype="string")).tolist()
        == any_classifier.score(table["text"]).tolist()
    )


def test_calling_a_classifier_on_texts_points_to_score(any_classifier):
    with pytest.raises(KoEduError, match=r"classifier\.score"):
        any_classifier(TEXTS)


def test_a_pickle_is_unchanged_by_use(any_classifier):
    before = pickle.dumps(any_classifier)
    assert pickle.loads(before).score(TEXTS).tolist() == any_classifier.score(TEXTS).tolist()
    assert pickle.dumps(any_classifier) == before


@pytest.mark.parametrize("batched", [False, True])
def test_map_preserves_input_columns_that_have_an_outputs_name(any_classifier, batched):
    row = {"text": TEXTS[0], "score": "A+", "input_score": 7}
    expected = {"score": any_classifier.score(TEXTS[:1])[0], "input_input_score": "A+"}
    if batched:
        row, expected = ({name: [value] for name, value in columns.items()} for columns in (row, expected))
    output = any_classifier(row)
    assert {name: output[name] for name in output if name.endswith("score")} == expected


def test_map_names_a_missing_text_column(any_classifier):
    with pytest.raises(KoEduError, match=r"no column 'text'.*body"):
        any_classifier({"body": "글"})


@pytest.mark.slow
@pytest.mark.parametrize("batched", [False, True])
def test_a_classifier_works_with_datasets_map(any_classifier, batched, request):
    from datasets import Dataset
    from datasets.fingerprint import Hasher

    mapped = Dataset.from_dict({"text": TEXTS, "score": ["A+"] * 10}).map(any_classifier, batched=batched, num_proc=2)
    assert list(mapped["input_score"]) == ["A+"] * 10
    assert list(mapped["score"]) == any_classifier.score(mapped["text"]).tolist()
    path, has_detectors = request.getfixturevalue(f"{any_classifier.kind}_file"), "cap_reason" in mapped.column_names
    assert Hasher.hash(any_classifier) == Hasher.hash(load_classifier(path, detectors=has_detectors))
