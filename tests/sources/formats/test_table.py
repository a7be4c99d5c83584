import polars as pl
import pyarrow as pa
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.reading import list_source_files, make_sources, read_inputs
from tests.sources.file_formats import EXPECTED, ROWS, encode_json_lines, write_file


def make_dataset(rows):
    import datasets

    return datasets.Dataset.from_list(rows[::-1]).select(range(len(rows))[::-1])


CONSTRUCTORS = {
    "arrow": pa.Table.from_pylist,
    "record_batch": pa.RecordBatch.from_pylist,
    "reader": lambda rows: pa.Table.from_pylist(rows).to_reader(),
    "polars": pl.DataFrame,
    "lazy": pl.LazyFrame,
    "dataset": make_dataset,
    "iterable_dataset": lambda rows: make_dataset(rows).to_iterable_dataset(),
}


def read_documents(inputs, **options):
    return [(row["id"], row["text"]) for batch in read_inputs(inputs, **options) for row in batch.documents.to_pylist()]


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_table_reads_like_a_file(name):
    assert read_documents(CONSTRUCTORS[name](ROWS)) == EXPECTED
    assert read_documents(CONSTRUCTORS[name]([{"a": "가", "b": "나"}]), text=["a", "b"]) == [("table:1", "가\n\n나")]
    with pytest.raises(KoEduError, match=r"table has no column 'body'.*longest first: text"):
        read_documents(CONSTRUCTORS[name](ROWS), text=["body"])


def test_tables_and_paths_mix_and_get_distinct_ids(tmp_path):
    table, path = pl.DataFrame({"text": ["가"]}), write_file(tmp_path / "a.jsonl", encode_json_lines(ROWS))
    assert read_documents([table, path, table]) == [("table:1", "가"), *EXPECTED, ("table-3:1", "가")]


def test_the_content_key_of_a_table_changes_with_its_rows():
    table = pa.Table.from_pylist(ROWS)
    sources = make_sources([table, pa.Table.from_pylist(ROWS), table[:1], table[1:2]], ())
    keys = [list_source_files(source)[0].content_key for source in sources]
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize("value", [{"train": None}, [{"text": "가"}], 7])
def test_another_type_is_refused(value):
    with pytest.raises(KoEduError, match="Pass a"):
        read_documents(value)
