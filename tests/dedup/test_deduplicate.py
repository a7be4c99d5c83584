import json
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ko_edu_dagster.dedup import block_file, spill_files
from ko_edu_dagster.dedup.deduplicate import DROPPED_SCHEMA, deduplicate
from ko_edu_dagster.dedup.summary import Cluster
from ko_edu_dagster.errors import KoEduError
from tests.dedup.documents import make_document


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_parquet(path, rows):
    pq.write_table(pa.Table.from_pylist(rows), path)
    return path


def read_rows(path):
    return pq.read_table(path).to_pylist()


def deduplicate_texts(directory, texts, **options):
    """Return the summary, and the kept and dropped rows. A document's id is its index in `texts`."""
    path = write_jsonl(directory / "in.jsonl", [{"id": str(index), "text": text} for index, text in enumerate(texts)])
    summary = deduplicate(path, directory / "out", **options)
    return summary, read_rows(directory / "out/kept.parquet"), read_rows(directory / "out/dropped.parquet")


def test_a_dropped_document_names_its_match_in_another_input(tmp_path):
    first = write_jsonl(tmp_path / "a.jsonl", [{"id": f"a{row + 1}", "text": make_document(row)} for row in range(2)])
    texts = [" ", make_document(2), make_document(1) + " 끝입니다"]
    second = write_jsonl(tmp_path / "b.jsonl", [{"text": text} for text in texts])
    summary = deduplicate([first, second], tmp_path / "out")
    (dropped,) = read_rows(tmp_path / "out/dropped.parquet")
    assert 0.9 < dropped.pop("similarity") <= 1
    assert dropped == {
        "id": f"{second}:3",
        "file": str(second),
        "row": 3,
        "duplicate_of": "a2",
        "duplicate_of_file": str(first),
        "duplicate_of_row": 2,
    }
    assert (summary.read, summary.rejected, summary.dropped, summary.kept) == (5, 1, 1, 3)
    assert [(item.rate, item.duplicates_of) for item in summary.inputs] == [(0, {}), (0.5, {str(first): 1})]
    assert summary.largest_clusters == [Cluster("a2", str(first), 2, 2)]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["dropped.parquet", "kept.parquet"]


def test_each_window_in_a_chain_is_dropped_only_for_a_similar_kept_one(tmp_path):
    words = make_document(0, 400).split()
    _, kept, dropped = deduplicate_texts(tmp_path, [" ".join(words[start:][:100]) for start in range(0, 300, 5)])
    assert len(kept) >= 8
    assert len(dropped) >= 30
    assert {row["duplicate_of"] for row in dropped} <= {row["id"] for row in kept}
    # Windows 7 steps apart have a Jaccard similarity of 65/135.
    assert max(int(row["id"]) - int(row["duplicate_of"]) for row in dropped) < 7


def test_numbers_count_unless_they_are_folded(tmp_path):
    texts = [f"사과 {count}개와 배 {count + 3}개를 {count * 7}명이 나누면 몇 개가 남습니까" for count in (12, 25, 40)]
    assert deduplicate_texts(tmp_path, texts)[0].kept == 3
    assert deduplicate_texts(tmp_path, texts, fold_numbers=True)[0].kept == 1


def test_min_similarity_sets_the_threshold(tmp_path):
    words = make_document(0, 200).split()
    texts = [" ".join(words[:length]) for length in (200, 198, 170)]
    assert [deduplicate_texts(tmp_path, texts, min_similarity=value)[0].kept for value in (0.6, 0.95, 1)] == [1, 2, 3]


@pytest.mark.parametrize("fold_numbers", [False, True])
def test_min_similarity_1_keeps_texts_whose_signatures_are_equal(tmp_path, fold_numbers):
    template = make_document(0, 5000)
    texts = [f"{template} 정답은 {answer}" for answer in ("참", "거짓", "1", "2", "-2", "참")]
    _, _, dropped = deduplicate_texts(tmp_path, texts, min_similarity=1, fold_numbers=fold_numbers)
    assert [(row["id"], row["duplicate_of"], row["similarity"]) for row in dropped] == [("5", "0", 1)]


@pytest.mark.parametrize("min_similarity", [0, -0.5, 1.01, 80, float("nan"), "0.9", None])
def test_an_invalid_min_similarity_is_refused(tmp_path, min_similarity):
    with pytest.raises(KoEduError, match="min_similarity must be"):
        deduplicate_texts(tmp_path, ["하나"], min_similarity=min_similarity)
    assert not (tmp_path / "out").exists()


def test_cluster_sizes_count_the_duplicates_in_later_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(block_file, "BLOCK_ROW_COUNT", 5)
    seeds = [seed for repeat in range(8) for seed in range(repeat, 8)]
    summary, kept, dropped = deduplicate_texts(tmp_path, map(make_document, seeds))
    assert [row["cluster_size"] for row in kept] == list(range(1, 9))
    assert Counter(row["duplicate_of"] for row in dropped) == {str(seed): seed for seed in range(1, 8)}
    assert [(cluster.id, cluster.size) for cluster in summary.largest_clusters] == [
        (str(seed), seed + 1) for seed in (7, 6, 5, 4, 3)
    ]


def test_kept_rows_have_the_input_columns_unchanged_even_when_ids_repeat(tmp_path):
    table = pa.table(
        {
            "row": pa.array([9, 8, 7], pa.int8()),
            "body": [make_document(0) + "\r\n", make_document(0), make_document(1)],
            "id": [1, 1, 1],
            "tags": [["x"], [], None],
            "language": pa.array(["ko", "ko", "en"]).dictionary_encode(),
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    deduplicate(str(tmp_path / "in.parquet"), str(tmp_path / "out"), text="body")
    kept = pq.read_table(tmp_path / "out/kept.parquet")
    assert kept["cluster_size"].to_pylist() == [2, 1]
    assert kept.drop_columns("cluster_size").schema == pq.read_schema(tmp_path / "in.parquet")
    assert kept.drop_columns("cluster_size").to_pylist() == table.take([0, 2]).to_pylist()


def test_an_input_column_named_cluster_size_is_preserved(tmp_path):
    first = write_jsonl(tmp_path / "a.jsonl", [{"text": "하나"}])
    second = write_jsonl(tmp_path / "b.jsonl", [{"text": "둘", "cluster_size": 7}])
    deduplicate([first, second], tmp_path / "out")
    assert read_rows(tmp_path / "out/kept.parquet") == [
        {"text": "하나", "input_cluster_size": None, "cluster_size": 1},
        {"text": "둘", "input_cluster_size": 7, "cluster_size": 1},
    ]


@pytest.mark.parametrize("file_count", [2, 30])
def test_the_result_does_not_depend_on_files_blocks_or_spill_compression(tmp_path, monkeypatch, file_count):
    rows = [{"id": str(row), "text": make_document(row * 7 % 23, 60 + row % 25)} for row in range(120)]
    summary = deduplicate(write_jsonl(tmp_path / "whole.jsonl", rows), tmp_path / "whole")
    monkeypatch.setattr(block_file, "BLOCK_ROW_COUNT", 7)
    monkeypatch.setattr(spill_files, "_UNCOMPRESSED_BYTES", 0)
    size = len(rows) // file_count
    paths = [write_jsonl(tmp_path / f"{start}.jsonl", rows[start : start + size]) for start in range(0, 120, size)]
    deduplicate(paths, tmp_path / "split")
    assert summary.dropped > 60
    for name, columns in [("kept", None), ("dropped", ["id", "duplicate_of", "similarity"])]:
        expected, actual = (
            pq.read_table(tmp_path / run / f"{name}.parquet", columns=columns) for run in ("whole", "split")
        )
        assert actual == expected


@pytest.mark.parametrize(("write_rows", "extension"), [(write_jsonl, "jsonl"), (write_parquet, "parquet")])
def test_inputs_with_different_columns_give_their_union(tmp_path, write_rows, extension):
    first = write_rows(tmp_path / f"a.{extension}", [{"text": "하나", "year": 2020}])
    second = write_rows(tmp_path / f"b.{extension}", [{"text": "둘", "genre": "시"}])
    deduplicate([first, second], tmp_path / "out")
    assert read_rows(tmp_path / "out/kept.parquet") == [
        {"text": "하나", "year": 2020, "genre": None, "cluster_size": 1},
        {"text": "둘", "year": None, "genre": "시", "cluster_size": 1},
    ]
    assert pq.read_table(tmp_path / "out/dropped.parquet") == DROPPED_SCHEMA.empty_table()


def test_an_input_with_no_rows_gives_empty_files(tmp_path):
    pq.write_table(pa.table({"text": pa.array([], pa.string())}), tmp_path / "in.parquet")
    assert deduplicate(tmp_path / "in.parquet", tmp_path / "out").read == 0
    assert read_rows(tmp_path / "out/kept.parquet") == read_rows(tmp_path / "out/dropped.parquet") == []


def test_an_output_never_replaces_its_input(tmp_path):
    _, kept, _ = deduplicate_texts(tmp_path, ["하나"])
    for input_name, output_name in [("out/kept.parquet", "out"), ("out", "out"), ("in.jsonl", "in.jsonl")]:
        with pytest.raises(KoEduError):
            deduplicate(tmp_path / input_name, tmp_path / output_name)
    assert read_rows(tmp_path / "out/kept.parquet") == kept


def test_a_corrupt_input_leaves_the_previous_result(tmp_path):
    deduplicate_texts(tmp_path, ["하나"])
    expected = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    (tmp_path / "corrupt.parquet").write_text("not Parquet")
    with pytest.raises(KoEduError, match=r"corrupt\.parquet"):
        deduplicate([tmp_path / "in.jsonl", tmp_path / "corrupt.parquet"], tmp_path / "out")
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == expected


def test_a_script_needs_no_main_guard_and_imports_neither_dagster_nor_datasketch(tmp_path):
    deduplicate_texts(tmp_path, [make_document(0)] * 3)  # Also caches the compiled kernels.
    (tmp_path / "script.py").write_text(
        "import sys\n"
        "from ko_edu_dagster import deduplicate\n"
        "print(deduplicate('in.jsonl', 'out').dropped, {'dagster', 'datasketch', 'pandas'} & set(sys.modules))\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "2 set()\n"


def test_a_tilde_in_the_output_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    deduplicate(write_jsonl(tmp_path / "a.jsonl", [{"text": "하나"}]), "~/out")
    assert read_rows(tmp_path / "out/kept.parquet") == [{"text": "하나", "cluster_size": 1}]
