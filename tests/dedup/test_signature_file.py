import multiprocessing

import numpy as np
import pyarrow as pa
import pytest

from ko_edu_dagster.dedup import block_file, signature_file
from ko_edu_dagster.dedup.signature_file import (
    count_signatures,
    load_signatures,
    read_signature_blocks,
    write_signatures,
)
from ko_edu_dagster.errors import KoEduError
from tests.dedup.documents import compute_signature_matrix, make_document, make_signature_table

TEXTS = [make_document(seed, 10) for seed in range(50)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "signatures.arrow"


@pytest.mark.parametrize("count", [0, 16, 50])
def test_rows_load_in_any_order_across_blocks(path, monkeypatch, count):
    monkeypatch.setattr(block_file, "BLOCK_ROW_COUNT", 16)
    texts = pa.array(TEXTS)[:count]
    assert write_signatures([texts[:7], texts[7:]], path, fold_numbers=True) == count_signatures(path) == count
    rows = np.repeat(np.random.default_rng(0).permutation(count), 2)
    assert np.array_equal(load_signatures(path, rows), compute_signature_matrix(TEXTS)[rows])
    with pytest.raises(IndexError):
        load_signatures(path, np.array([count]))


def test_format_1_opens_and_gains_its_text_hashes(path):
    expected = make_signature_table(TEXTS).combine_chunks()
    bands = {f"band_{band}": np.zeros(len(TEXTS), np.uint64) for band in range(14)}
    stored = pa.table({**bands, "signature": expected["signature"]}, metadata={"ko_edu.signatures": "1"})
    with pa.ipc.new_file(path, stored.schema) as writer:
        writer.write_table(stored, max_chunksize=16)
    assert np.array_equal(load_signatures(path, np.arange(50)), compute_signature_matrix(TEXTS))
    assert pa.Table.from_batches(read_signature_blocks(path, [pa.array(TEXTS)])) == expected


def test_a_failure_leaves_only_the_previous_file(path):
    def generate_failing_texts():
        yield pa.array(TEXTS)
        raise OSError("read error")

    write_signatures([pa.array(TEXTS[:1])], path, fold_numbers=True)
    with pytest.raises(OSError, match="read error"):
        write_signatures(generate_failing_texts(), path, fold_numbers=True)
    assert [count_signatures(file) for file in path.parent.iterdir()] == [1]


def test_a_newer_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(signature_file, "FORMAT_VERSION", signature_file.FORMAT_VERSION + 1)
        write_signatures([pa.array(TEXTS)], path, fold_numbers=True)
    with pytest.raises(KoEduError, match="Upgrade ko-edu"):
        load_signatures(path, np.arange(1))


@pytest.mark.parametrize("size", [0, 2000])
def test_a_truncated_file_is_refused(path, size):
    write_signatures([pa.array(TEXTS)], path, fold_numbers=True)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(KoEduError, match="not a valid signature file"):
        count_signatures(path)


def test_a_forked_daemonic_worker_computes_signatures_after_its_parent_did(path):
    expected = compute_signature_matrix(TEXTS)
    worker = multiprocessing.get_context("fork").Process(
        target=write_signatures, args=([pa.array(TEXTS)], path), kwargs={"fold_numbers": True}, daemon=True
    )
    worker.start()
    worker.join(120)
    assert worker.exitcode == 0
    assert np.array_equal(load_signatures(path, np.arange(50)), expected)
