import json

import polars as pl

from ko_edu_dagster.filtering.filter_corpus import filter_corpus
from ko_edu_dagster.filtering.scoring import score_corpus
from tests.projects import write_rows


def test_json_lines_output_keeps_each_records_values(tmp_path):
    records = [{"id": 1, "text": "가나다", "metadata": {}}, {"id": "b", "text": "라마바", "metadata": {"count": 3}}]
    records.append({"id": 3, "text": "사아자", "metadata": {"count": 0.5, "spans": [[0, 2, "x"]]}})
    filter_corpus(write_rows(tmp_path / "in.jsonl", records), tmp_path / "out.jsonl", min_score=0)
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    assert json.dumps([{key: row[key] for key in records[0]} for row in rows]) == json.dumps(records)


def test_the_format_option_reaches_the_reader(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("첫 번째 문서\n두 번째 문서\n", encoding="utf-8")
    assert score_corpus(path, tmp_path / "scores.parquet", format="lines") == 2
    assert filter_corpus(path, tmp_path / "kept", top=0.5, format="lines").read == 2


def test_an_in_memory_table_is_filtered_into_a_resumable_directory(tmp_path):
    table = pl.DataFrame({"id": ["a", "b"], "text": ["첫 번째 문서", "두 번째 문서"]})
    assert [filter_corpus(table, tmp_path / "kept", top=1).kept for _ in range(2)] == [2, 2]
