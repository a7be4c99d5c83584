import datetime
import decimal
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.writers.parallel_parquet import ParallelParquetWriter


def make_table(row_count):
    rng = random.Random(0)
    rows = [
        {
            "text": "가나다" * rng.randrange(300) + str(rng.random()),
            "score": rng.choice([None, rng.random()]),
            "flag": rng.random() < 0.5,
            "tags": rng.choice([None, [], ["a", None]]),
            "nested": {"year": rng.randrange(-5000, 5000), "spans": [[row, 2]]},
            "time": datetime.datetime(2020, 1, 1 + row % 28, tzinfo=datetime.UTC),
            "price": decimal.Decimal(row) / 4,
            "empty": None,
            **{f"column_{index}": row * index for index in range(20)},
        }
        for row in range(row_count)
    ]
    table = pa.Table.from_pylist(rows, metadata={"origin": "test"})
    return table.append_column("language", pa.array(["ko", "en"] * (row_count // 2)).dictionary_encode())


@pytest.mark.parametrize("options", [{}, {"compression": "zstd", "use_dictionary": False, "write_statistics": False}])
@pytest.mark.parametrize("row_group_count", [0, 1, 20])
def test_the_file_equals_that_of_pyarrow_byte_for_byte(tmp_path, row_group_count, options):
    table = make_table(200)
    with (
        pq.ParquetWriter(tmp_path / "expected", table.schema, **options) as serial_writer,
        ParallelParquetWriter(tmp_path / "actual", table.schema, **options) as writer,
    ):
        for start in range(0, 10 * row_group_count, 10):
            serial_writer.write_table(table[start : start + 10])
            writer.write_row_group(table[start : start + 10])
        writer.close()
    assert (tmp_path / "actual").read_bytes() == (tmp_path / "expected").read_bytes()
    assert pl.read_parquet(tmp_path / "actual")["text"].to_list() == table["text"][: 10 * row_group_count].to_pylist()


def test_an_encoding_error_reaches_the_caller(tmp_path):
    with (
        ParallelParquetWriter(tmp_path / "file", pa.schema([("text", pa.string())])) as writer,
        pytest.raises(ValueError, match="schema does not match"),
    ):
        writer.write_row_group(pa.table({"other": [1]}))
        writer.close()
