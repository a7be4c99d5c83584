import pytest

from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.training import train_classifier
from tests.classifier.examples import make_labelled_rows, write_rows

# The detectors are off, because they take these generated texts for spam.


@pytest.fixture(scope="session")
def labels_file(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("labels") / "labels.parquet", make_labelled_rows(100))


@pytest.fixture(scope="session")
def ngram_file(labels_file, tmp_path_factory):
    return train_classifier(labels_file, tmp_path_factory.mktemp("ngram"), detectors=False).path


@pytest.fixture(scope="session")
def fasttext_file(labels_file, tmp_path_factory):
    return train_classifier(labels_file, tmp_path_factory.mktemp("fasttext"), kind="fasttext", detectors=False).path


@pytest.fixture(scope="session", params=["ngram", "fasttext"])
def any_classifier(request):
    return load_classifier(request.getfixturevalue(f"{request.param}_file"))
