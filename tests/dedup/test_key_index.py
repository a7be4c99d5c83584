import numpy as np
import pytest

from ko_edu_dagster.dedup import key_index
from ko_edu_dagster.dedup.key_index import MAX_DOCUMENT_COUNT, KeyIndex
from ko_edu_dagster.errors import KoEduError


@pytest.mark.parametrize("full_run_size", [16, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_the_index_equals_a_list_of_entries_through_merges_and_truncations(tmp_path, monkeypatch, seed, full_run_size):
    monkeypatch.setattr(key_index, "_MERGE_CHUNK_SIZE", 8)
    monkeypatch.setattr(key_index, "_FULL_RUN_SIZE", full_run_size)
    rng = np.random.default_rng(seed)
    extreme_keys = np.array([0, 1, 2**63, 2**64 - 1], np.uint64)
    all_keys = np.unique(np.concatenate([extreme_keys, rng.integers(2**64, size=60, dtype=np.uint64)]))
    weights = rng.dirichlet(np.full(len(all_keys), 0.3))
    index, expected = KeyIndex(tmp_path), []
    for _ in range(25):
        if rng.random() < 0.1:
            del expected[rng.integers(len(expected) + 1) :]
            index.remove_values_from(len(expected))
        else:
            key_indices = np.sort(rng.choice(len(all_keys), rng.integers(20), p=weights))
            index.add_entries(all_keys[key_indices], len(expected) + np.arange(len(key_indices)))
            expected += key_indices.tolist()
        index.delete_unused_files()
        index = KeyIndex(tmp_path, index.runs)
        key_indices, values = index.find_values(all_keys)
        assert sorted(zip(values.tolist(), key_indices.tolist(), strict=True)) == list(enumerate(expected))
    assert index.count_values(all_keys).tolist() == [expected.count(key) for key in range(len(all_keys))]
    assert sorted(tmp_path.iterdir()) == sorted(index.list_files())


@pytest.mark.parametrize(("full_run_size", "expected_sizes"), [(5000, [640, 640, 640, 80]), (495, [500] * 4)])
def test_runs_are_merged_until_they_are_full(tmp_path, monkeypatch, full_run_size, expected_sizes):
    monkeypatch.setattr(key_index, "_FULL_RUN_SIZE", full_run_size)
    index, rng = KeyIndex(tmp_path), np.random.default_rng(0)
    for value in range(200):
        index.add_entries(np.sort(rng.integers(2**64, size=10, dtype=np.uint64)), np.full(10, value))
    assert [run.entry_count for run in index.runs] == expected_sizes


def test_a_document_index_beyond_32_bits_is_refused(tmp_path):
    with pytest.raises(KoEduError, match="at most 4,294,967,296 documents"):
        KeyIndex(tmp_path).add_entries(np.zeros(1, np.uint64), np.array([MAX_DOCUMENT_COUNT]))
