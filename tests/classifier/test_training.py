import numpy as np
import pytest

from ko_edu_dagster.classifier.labels import LabelReader
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.ngram import ridge, training
from ko_edu_dagster.classifier.training import TooFewLabelsError, train_classifier
from ko_edu_dagster.classifier.training_set import Example, TrainingJob, open_training_set
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.metrics.agreement import compute_spearman
from ko_edu_dagster.metrics.score_range import ScoreRange
from tests.classifier.examples import get_column, make_labelled_rows, write_rows

HELD_OUT_ROWS = make_labelled_rows(200, seed=1)


def measure_spearman(classifier):
    return compute_spearman(
        classifier.score(get_column(HELD_OUT_ROWS, "text")), get_column(HELD_OUT_ROWS, "quality_score")
    )


def test_a_hundred_labels_are_enough(any_classifier):
    assert measure_spearman(any_classifier) > 0.85


def test_the_same_labels_in_any_order_give_the_same_model(any_classifier, tmp_path):
    again = train_classifier(
        write_rows(tmp_path / "l.jsonl", make_labelled_rows(100)[::-1]),
        tmp_path / "model",
        kind=any_classifier.kind,
        detectors=False,
    )
    assert load_classifier(again.path).digest == any_classifier.digest


def test_labels_that_do_not_fit_in_memory_train_as_well(labels_file, tmp_path, monkeypatch):
    monkeypatch.setattr(ridge, "_CACHE_BYTES", 0)
    monkeypatch.setattr(ridge, "_CHUNK_SIZE", 30)
    monkeypatch.setattr(training, "_MIN_CALIBRATION_TEXTS", 40)
    monkeypatch.setattr(training, "_MAX_FOLD_SIZE", 20)
    assert measure_spearman(load_classifier(train_classifier(labels_file, tmp_path / "model").path)) > 0.85


def test_the_natural_distribution_sets_the_pass_rate(labels_file, ngram_file, tmp_path):
    rare = train_classifier(labels_file, tmp_path / "model", natural={0: 10, 1: 20, 2: 68, 3: 1, 4: 1}).path
    flat, skewed = (
        np.mean(load_classifier(path).score(get_column(HELD_OUT_ROWS, "text")) >= 3) for path in (ngram_file, rare)
    )
    assert flat == pytest.approx(0.4, abs=0.08)
    assert skewed < flat - 0.05


def test_texts_that_are_only_lists_of_words_can_still_be_graded(tmp_path):
    random = np.random.default_rng(0)
    rows = [row | {"text": " ".join(random.permutation(row["text"].split()))} for row in make_labelled_rows(300)]
    model = load_classifier(train_classifier(write_rows(tmp_path / "l.jsonl", rows[:150]), tmp_path / "model").path)
    assert compute_spearman(model.score(get_column(rows[150:], "text")), get_column(rows[150:], "quality_score")) > 0.85


@pytest.mark.parametrize(
    ("rows", "kind", "message"),
    [
        (make_labelled_rows(5), "ngram", "Too few"),
        (make_labelled_rows(1) * 50, "ngram", "Too few"),
        (make_labelled_rows(50, labels=[2]), "ngram", "one class"),
        (make_labelled_rows(50, labels=[0, 1, 2]), "fasttext", "one class"),
    ],
)
def test_too_few_labels_or_classes_raise_a_clear_error(tmp_path, rows, kind, message):
    with pytest.raises(TooFewLabelsError, match=message):
        train_classifier(write_rows(tmp_path / "l.jsonl", rows), tmp_path / "out" / "model", kind=kind)
    assert not list((tmp_path / "out").iterdir())


def test_the_model_never_replaces_its_labels(labels_file):
    with pytest.raises(KoEduError, match="is the input"):
        train_classifier(labels_file, labels_file)


def test_labels_are_read_as_people_type_them(tmp_path):
    path = tmp_path / "typed.csv"
    path.write_text("text,Quality_Score\n가,3\n나,3.0\n다,\n라, 2E+00 \n마,４\n바,1점\n", encoding="utf-8")
    assert [example[:2] for example in LabelReader([str(path)])] == [
        ("가", 3),
        ("나", 3),
        ("라", 2),
        ("마", 4),
        ("바", 1),
    ]


@pytest.mark.parametrize("value", ["good", 2.5, 33, 5, -1, True])
def test_a_wrong_label_is_named_by_file_and_row(tmp_path, value):
    path = write_rows(
        tmp_path / "typed.jsonl", [{"text": "가", "quality_score": 0}, {"text": "나", "quality_score": value}]
    )
    with pytest.raises(KoEduError, match=r"typed\.jsonl, row 2"):
        train_classifier(path, tmp_path / "model")


def test_an_input_without_labels_is_named(labels_file, tmp_path):
    with pytest.raises(KoEduError, match=r"plain\.jsonl has no column 'quality_score'"):
        train_classifier([labels_file, write_rows(tmp_path / "plain.jsonl", [{"text": "가"}])], tmp_path / "model")


def test_one_to_five_is_recognised(tmp_path):
    rows = [row | {"quality_score": row["quality_score"] + 1} for row in make_labelled_rows(20)]
    model = load_classifier(train_classifier(write_rows(tmp_path / "l.jsonl", rows), tmp_path / "model").path)
    assert (model.scale, model.threshold, model.score([""])[0]) == (ScoreRange(1, 5), 4, 1)


def test_a_data_set_directory_is_read_without_its_test_split(tmp_path):
    write_rows(tmp_path / "data" / "train-00000-of-00001.parquet", make_labelled_rows(3))
    write_rows(tmp_path / "data" / "test-00000-of-00001.parquet", HELD_OUT_ROWS)
    assert [example.text for example in LabelReader([str(tmp_path)])] == get_column(make_labelled_rows(3), "text")


def test_the_last_label_of_a_duplicate_text_is_used():
    with open_training_set([Example("가\r\n나 ", 1), Example("다", 2), Example("가\n나", 4)]) as training_set:
        assert (training_set.count_labels(), training_set.duplicate_count) == ({2: 1, 4: 1}, 1)


@pytest.mark.parametrize(
    ("examples", "window"),
    [
        ([Example("가" * 900, 1, 300), Example("나" * 50, 1, 50)], 300),
        ([Example(f"{row}".ljust(9000, "가"), 1) for row in range(5)], 3500),
        ([Example(f"{row}".ljust(9000 if row < 3 else 1200, "가"), 1) for row in range(100)], 1200),
    ],
)
def test_the_window_is_what_the_judge_saw(examples, window):
    with open_training_set(examples) as training_set:
        assert training_set.window == max(map(len, training_set.read_strings(range(len(training_set))))) == window


def test_an_output_with_a_trailing_slash_is_a_directory(labels_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    trained = train_classifier(labels_file, "~/models/", kind="fasttext", scale=(0, 5))
    assert (trained.path, trained.scale) == (tmp_path / "models" / "model.bin", ScoreRange(0, 5))
    assert load_classifier("~/models").kind == "fasttext"


def test_rows_that_were_not_sampled_at_random_do_not_calibrate(tmp_path):
    chosen = [row | {"is_random_sample": False} for row in make_labelled_rows(200, seed=3, labels=(2, 2, 2, 3))]
    with open_training_set(
        LabelReader([str(write_rows(tmp_path / "l.jsonl", make_labelled_rows(100) + chosen))])
    ) as texts:
        # The outputs are the labels, except that the chosen rows' are all higher.
        outputs = texts.labels + np.linspace(0, 0.5, 300) + 10 * ~texts.is_random_sample
        knots = TrainingJob(texts, ScoreRange(0, 4), None, True, {}).calibrate_outputs(np.arange(300), outputs)
    assert np.interp(np.arange(5) + 0.25, *knots).astype(int).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("random_sample_share", "expected_count"), [(1, 6_000), (0.5, 12_000), (0.25, 21_000), (0, 21_000)]
)
def test_folds_are_held_out_until_enough_randomly_sampled_texts_calibrate(random_sample_share, expected_count):
    assert sum(map(len, training.split_folds(np.arange(30_000) % 5, random_sample_share))) == expected_count
