import os

import fasttext
import numpy as np
import pyarrow as pa
import pytest

from ko_edu_dagster.classifier.fasttext.model import NO_DETECTORS_TRAILER
from ko_edu_dagster.classifier.fasttext.training import split_classes
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.scoring import score_tables
from ko_edu_dagster.metrics.score_range import ScoreRange
from tests.classifier.examples import get_column, make_labelled_rows, write_rows

TEXTS = [text.replace(". ", ".\n") for text in get_column(make_labelled_rows(10, seed=1), "text")]


def test_stock_fasttext_gives_the_same_predictions(fasttext_file):
    stock, predictions = fasttext.load_model(str(fasttext_file)), load_classifier(fasttext_file).predict(TEXTS)
    assert sorted(stock.labels) == ["__label__high_quality", "__label__low_quality"]
    assert fasttext_file.stat().st_size < 2e6
    for row, text in enumerate(TEXTS):
        labels, probabilities = stock.predict(text.replace("\n", " "), k=2)
        assert f"__label__{predictions['label'][row]}" == labels[0]
        assert predictions["confidence"][row] == pytest.approx(probabilities[0], abs=1e-4)
        assert predictions["score"][row] == pytest.approx(
            probabilities[labels.index("__label__high_quality")], abs=1e-4
        )


def test_the_middle_label_is_excluded():
    assert [rows.tolist() for rows in split_classes(np.arange(1, 6), ScoreRange(1, 5))] == [[0, 1], [3, 4]]


def test_a_document_can_neither_add_a_class_nor_end_itself(tmp_path):
    rows = [row | {"text": f"__label__spam </s> {row['text']}"} for row in make_labelled_rows(30)]
    model = load_classifier(
        train_classifier(write_rows(tmp_path / "l.jsonl", rows), tmp_path / "m.bin", kind="fasttext").path,
        detectors=False,
    )
    assert sorted(model.labels) == ["high_quality", "low_quality"]
    assert model.score(f"</s> {text}" for text in TEXTS).tolist() == model.score(TEXTS).tolist()


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_third_party_model_needs_its_positive_label(tmp_path, is_quantized):
    lines = [
        f"__label__{['ad', 'ad', 'mixed', 'hq', 'hq'][row['quality_score']]} {row['text']}\n"
        for row in make_labelled_rows(50)
    ]
    (tmp_path / "train.txt").write_text("".join(lines), encoding="utf-8")
    third_party = fasttext.train_supervised(
        str(tmp_path / "train.txt"), dim=4, epoch=30, lr=1, wordNgrams=2, bucket=300, thread=1, verbose=0
    )
    if is_quantized:
        third_party.quantize(qnorm=True, cutoff=280)
    third_party.save_model(str(tmp_path / "third_party"))
    with pytest.raises(KoEduError, match=r"--positive-label.*hq"):
        load_classifier(tmp_path / "third_party")
    for label in ("hq", "__label__hq"):
        low, high = load_classifier(tmp_path / "third_party", positive_label=label).score([TEXTS[0], TEXTS[4]])
        assert low < 0.5 < high


@pytest.mark.parametrize("length", [10, 200, -len(NO_DETECTORS_TRAILER) - 1])
def test_a_truncated_file_is_refused(fasttext_file, tmp_path, length):
    (tmp_path / "m.bin").write_bytes(fasttext_file.read_bytes()[:length])
    with pytest.raises(KoEduError, match="truncated"):
        load_classifier(tmp_path / "m.bin")


def test_parallel_scoring_keeps_the_order(any_classifier):
    tables = [pa.table({"text": TEXTS[start : start + 2]}) for start in range(0, 10, 2)]
    assert (
        pa.concat_tables(score_tables(any_classifier, tables))["score"].to_pylist()
        == any_classifier.score(TEXTS).tolist()
    )


@pytest.mark.parametrize("free_bytes", [0, 5000])
def test_a_model_truncated_by_a_full_disk_is_not_kept(tmp_path, monkeypatch, free_bytes):
    save = fasttext.FastText._FastText.save_model

    def save_to_full_disk(model, path):
        save(model, path)
        os.truncate(path, free_bytes)

    monkeypatch.setattr(fasttext.FastText._FastText, "save_model", save_to_full_disk)
    with pytest.raises(OSError, match="No space left"):
        train_classifier(
            write_rows(tmp_path / "labels.parquet", make_labelled_rows(40, seed=1)),
            tmp_path / "model.bin",
            kind="fasttext",
        )
    assert [path.name for path in tmp_path.iterdir()] == ["labels.parquet"]
