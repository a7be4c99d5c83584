import re

import pytest

from tests.classifier.examples import get_column, make_labelled_rows, read_rows, write_rows
from tests.command import run_ko_edu


@pytest.mark.slow
def test_a_labelled_review_file_trains_the_next_model(tmp_path):
    write_rows(tmp_path / "labels.jsonl", make_labelled_rows(60))
    write_rows(tmp_path / "corpus.parquet", make_labelled_rows(40, seed=1))
    run_ko_edu("train", "labels.jsonl", "-o", "first", cwd=tmp_path)
    output = run_ko_edu(
        "filter", "corpus.parquet", "-o", "kept", "--top", 0.25, "--model", "first", "--review", 6, cwd=tmp_path
    )
    assert "Kept 10 of 40" in output
    assert min(get_column(read_rows(tmp_path / "kept"), "quality_score")) >= 3
    review = read_rows(tmp_path / "kept.review.jsonl")
    write_rows(tmp_path / "kept.review.jsonl", [row | {"quality_score": "3"} for row in review[:4]] + review[4:])
    output = run_ko_edu(
        "train", "labels.jsonl", "kept.review.jsonl", "-o", "second", "--kind", "fasttext", cwd=tmp_path
    )
    assert "Trained on 64 labels" in output and "Skipped 2 rows" in output


def test_scoring_loads_no_heavy_library(tmp_path):
    corpus = write_rows(tmp_path / "corpus.parquet", make_labelled_rows(5))
    output = run_ko_edu("score", corpus, "-o", tmp_path / "out.parquet", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert len(read_rows(tmp_path / "out.parquet")) == 5
    assert not re.findall(r"\| +(dagster|sklearn|pandas|fasttext|datasets)$", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("score", "-o", "out.parquet", "--model", "nowhere"), "no model at nowhere"),
        (("train", "-o", "model", "--scale", "five"), "such as 0-5"),
    ],
)
def test_an_invalid_argument_gets_a_clear_error(tmp_path, arguments, message):
    assert message in run_ko_edu(
        *arguments, write_rows(tmp_path / "in.jsonl", make_labelled_rows(5)), cwd=tmp_path, ok=False
    )
