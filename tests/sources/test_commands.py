"""The reader's options and in-memory tables reach the public functions."""

import json

import polars as pl
import pytest

import ko_edu_dagster
from tests.fakes.generated_text import generate_document
from tests.fakes.hub import serve_fake_hub
from tests.sources.file_formats import encode_json_lines, write_file

TEXTS = [generate_document(number, 3) for number in range(6)]


def count_scored(inputs, directory, **options):
    return ko_edu_dagster.score(inputs, directory / "scores.parquet", **options)


def count_filtered(inputs, directory, **options):
    return ko_edu_dagster.filter_corpus(inputs, directory, top=1, **options).kept


def count_deduplicated(inputs, directory, **options):
    return ko_edu_dagster.deduplicate(inputs, directory, **options).kept


def count_contaminated(inputs, directory, format=None):
    return ko_edu_dagster.decontaminate(inputs, directory, against=inputs, format=format, against_format=format).dropped


@pytest.mark.parametrize("count_documents", [count_scored, count_filtered, count_deduplicated, count_contaminated])
def test_a_function_takes_a_format_or_a_table(tmp_path, count_documents):
    assert count_documents(write_file(tmp_path / "corpus", "\n".join(TEXTS)), tmp_path / "a", format="lines") == 6
    assert count_documents(pl.DataFrame({"text": TEXTS}), tmp_path / "b") == 6


def test_filter_writes_nested_values_to_json_lines_unchanged(tmp_path):
    values = [{}, {"year": 2030}, {"year": "2031"}, {"spans": [[0, 4, 0.5]]}]
    rows = [{"id": index, "text": TEXTS[index], "metadata": value} for index, value in enumerate(values)]
    path = write_file(tmp_path / "a.jsonl", encode_json_lines(rows))
    ko_edu_dagster.filter_corpus(path, tmp_path / "out.jsonl", min_score=0)
    lines = (tmp_path / "out.jsonl").read_text().splitlines()
    assert encode_json_lines({key: json.loads(line)[key] for key in rows[0]} for line in lines) == encode_json_lines(
        rows
    )


def test_train_leaves_out_the_test_files_of_a_hub_directory(tmp_path):
    rows = [{"text": generate_document(number), "quality_score": number % 5} for number in range(100)]
    with serve_fake_hub() as hub:
        hub.add("o/n", {"data/train.jsonl": encode_json_lines(rows).encode(), "data/test.jsonl": b"unreadable"})
        ko_edu_dagster.train("hf://datasets/o/n/data", tmp_path / "model.safetensors")
        assert not [request for request in hub.requests if "test.jsonl" in request.path]
