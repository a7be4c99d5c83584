from dataclasses import replace

import pytest

from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.registry import CLASSIFIER_KINDS, register_classifier_kind
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.score_range import ScoreRange
from tests.classifier.length_kind import LENGTH_KIND


@pytest.fixture
def length_kind():
    register_classifier_kind(LENGTH_KIND)
    yield
    del CLASSIFIER_KINDS["length"]


def test_a_directory_model_is_trained_replaced_and_loaded(length_kind, labels_file, tmp_path):
    path = train_classifier(labels_file, tmp_path / "length_model", kind="length").path
    median_bytes = load_classifier(path).median_bytes
    train_classifier(labels_file, path, kind="length", options={"factor": 2})
    assert load_classifier(tmp_path).median_bytes == 2 * median_bytes
    assert list(tmp_path.iterdir()) == [path]


def test_a_directory_model_never_replaces_other_files(length_kind, labels_file):
    with pytest.raises(KoEduError, match="exists and is not a model"):
        train_classifier(labels_file, labels_file.parent, kind="length")
    assert labels_file.exists()


@pytest.mark.parametrize(
    ("arguments", "message"), [({"kind": "bert"}, "ngram, fasttext"), ({"options": {"factor": 2}}, "no option")]
)
def test_an_unknown_kind_or_option_is_refused(labels_file, tmp_path, arguments, message):
    with pytest.raises(KoEduError, match=message):
        train_classifier(labels_file, tmp_path / "model", **arguments)


@pytest.mark.parametrize("name", ["ngram", "../x"])
def test_a_duplicate_or_invalid_name_cannot_be_registered(name):
    with pytest.raises(ValueError, match="kind"):
        register_classifier_kind(replace(LENGTH_KIND, name=name))


def test_the_registered_score_range_is_the_models(any_classifier):
    score_range = CLASSIFIER_KINDS[any_classifier.kind].get_score_range(ScoreRange(0, 4))
    assert score_range == (any_classifier.lowest, any_classifier.highest)
