import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.dataset.splits import compute_score_quotas, get_source_dataset_name, sample_test_ids, write_split


@given(st.dictionaries(st.integers(0, 4), st.integers(1, 300_000)), st.integers(1, 5000))
def test_quotas_are_even_and_at_most_a_fifth_of_each_score(counts, rows):
    quotas = compute_score_quotas(counts, rows)
    assert sum(quotas.values()) == min(rows, sum(count // 5 for count in counts.values()))
    for score, quota in quotas.items():
        assert quota <= counts[score] // 5
        assert quota == counts[score] // 5 or quota >= max(quotas.values()) - 1


def test_sample_depends_on_the_seed_and_not_on_row_order():
    annotated = pl.DataFrame({"id": [f"a:{n}" for n in range(500)], "quality_score": [n % 5 for n in range(500)]})
    assert len(sample_test_ids(annotated, 0)) == 100
    assert sample_test_ids(annotated, 0) == sample_test_ids(annotated.reverse(), 0) != sample_test_ids(annotated, 1)


def test_stale_split_files_are_deleted(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("train-00007.parquet", "test-00000.parquet"):
        (tmp_path / "data" / name).touch()
    write_split(tmp_path, "train", [pl.DataFrame({"id": ["a"]})])
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["test-00000.parquet", "train-00000.parquet"]


def test_source_dataset_name_omits_local_directories_and_personal_data():
    names = ["/home/user/secret/010-0000-1234.jsonl", "hf://datasets/owner/name", "cc://CC-MAIN-2026-17"]
    assert [get_source_dataset_name(name, masked=True) for name in names] == [
        "[전화번호].jsonl",
        "owner/name",
        "CC-MAIN-2026-17",
    ]
