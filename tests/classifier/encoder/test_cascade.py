import numpy as np
import pytest
from typer.testing import CliRunner

from ko_edu_dagster.cli.main import app
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.filtering.filter_corpus import filter_corpus
from tests.classifier.examples import get_column, make_labelled_rows, read_rows, write_rows

pytestmark = pytest.mark.encoder


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", make_labelled_rows(400, seed=2))


@pytest.mark.parametrize("rule", [{"min_score": 3}, {"max_score": 2}, {"top": 0.3}])
@pytest.mark.parametrize("output_name", ["kept.parquet", "kept"])
def test_cascade_keeps_what_the_full_model_keeps(encoder_directory, corpus, tmp_path, rule, output_name):
    summary = filter_corpus(corpus, tmp_path / output_name, model=encoder_directory, **rule)
    full_summary = filter_corpus(corpus, tmp_path / "full.parquet", model=encoder_directory, cascade=False, **rule)
    rows, full_rows = read_rows(tmp_path / output_name), read_rows(tmp_path / "full.parquet")
    assert len(set(get_column(rows, "id")) ^ set(get_column(full_rows, "id"))) <= 8
    assert set(get_column(rows, "decided_by")) == {"ngram", "encoder"} and "decided_by" not in full_rows[0]
    assert 0 < summary.cascade.encoder_documents < 0.5 * summary.cascade.documents == 200
    assert full_summary.cascade is None
    full_scores = {row["id"]: row["score"] for row in full_rows}
    differences = [
        row["score"] - full_scores.get(row["id"], row["score"]) for row in rows if row["decided_by"] == "encoder"
    ]
    assert np.abs(differences).max() < 0.02


def test_detectors_cap_a_cascade(encoder_directory, corpus, tmp_path):
    filter_corpus(corpus, tmp_path / "all.parquet", model=encoder_directory, top=1, detectors=True)
    assert {"cap_reason", "decided_by"} <= read_rows(tmp_path / "all.parquet")[0].keys()


def test_directory_does_not_resume_with_the_cascade_switched(encoder_directory, corpus, tmp_path):
    filter_corpus(corpus, tmp_path / "kept", model=encoder_directory, min_score=3)
    with pytest.raises(KoEduError, match="different --no-cascade"):
        filter_corpus(corpus, tmp_path / "kept", model=encoder_directory, min_score=3, cascade=False)


def test_commands_train_score_and_filter(tiny_base_model, labels_file, corpus, tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    model = tmp_path / "model"
    run_command("train", labels_file, "-o", model, "--kind=encoder", "--base-model", tiny_base_model, "--no-detectors")
    run_command("score", corpus, "-o", tmp_path / "scores.parquet", "--model", model)
    assert len(read_rows(tmp_path / "scores.parquet")) == 400
    arguments = "filter", corpus, "-o", tmp_path / "kept.jsonl", "--model", model, "--min-score=3"
    assert "went to the encoder" in run_command(*arguments)
    assert "went to the encoder" not in run_command(*arguments, "--no-cascade")
