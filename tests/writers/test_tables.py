import json
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.writers.tables import open_table_writer, write_table

COLUMNS = [
    pa.array([1, -2]),
    pa.array([2**53 + 1, None]),
    pa.array([2**63 + 5], pa.uint64()),
    pa.array([7], pa.uint8()),
    pa.array([0.5]),
    pa.array(["007"]),
    pa.array([[1, 2]]),
    pa.array([[2**53 + 1]]),
    pa.array([[0.5]]),
    pa.array([{"a": 1}]),
    pa.nulls(2),
]


def write_and_read(path, columns):
    with open_table_writer(path) as write:
        for column in columns:
            write(pa.table({"x": column}))
    return pq.read_table(path)["x"].to_pylist()


@pytest.mark.parametrize("seed", range(60))
def test_no_value_changes_when_a_columns_type_differs_between_tables(tmp_path, seed):
    random = Random(seed)
    columns = random.choices(COLUMNS[: random.choice((5, len(COLUMNS)))], k=random.randint(2, 4))
    values = [value for column in columns for value in column.to_pylist()]
    for before, after in zip(values, write_and_read(tmp_path / "a.parquet", columns), strict=True):
        assert before == (json.loads(after) if isinstance(after, str) and not isinstance(before, str) else after)
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_small_whole_numbers_beside_fractions_stay_numbers(tmp_path):
    assert write_and_read(tmp_path / "a.parquet", [pa.array([1, 2]), pa.array([0.5])]) == [1, 2, 0.5]


def test_bytes_are_base64_in_json_lines(tmp_path):
    write_table(tmp_path / "a.jsonl", pa.table({"x": [b"\xff"]}))
    assert json.loads((tmp_path / "a.jsonl").read_bytes()) == {"x": "/w=="}


def test_a_column_that_parquet_cannot_hold_becomes_json_text(tmp_path):
    value = 1
    for _ in range(55):
        value = [value]
    assert json.loads(write_and_read(tmp_path / "a.parquet", [pa.array([value])])[0]) == value
    assert write_and_read(tmp_path / "b.parquet", [pa.array([{}])]) == ["{}"]
