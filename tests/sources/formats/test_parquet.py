import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.sources.formats import parquet
from ko_edu_dagster.sources.reading import read_inputs


@pytest.mark.parametrize("read_ahead_bytes", [1, 1 << 20])
def test_row_groups_are_decoded_on_worker_threads_and_returned_in_order(tmp_path, monkeypatch, read_ahead_bytes):
    texts = [f"문서 {index}" for index in range(1000)]
    pq.write_table(pa.table({"text": texts}), path := tmp_path / "documents.parquet", row_group_size=100)
    split_batches, threads = parquet._split_batches, set()

    def record_thread(batches):
        threads.add(threading.current_thread())
        return split_batches(batches)

    monkeypatch.setattr(parquet, "_split_batches", record_thread)
    monkeypatch.setattr(parquet, "_READ_AHEAD_BYTES", read_ahead_bytes)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 10)
    documents = pa.concat_tables(batch.documents for batch in read_inputs([path]))
    assert documents["text"].to_pylist() == texts
    assert documents["row"].to_pylist() == list(range(1, 1001))
    assert threads - {threading.main_thread()}
