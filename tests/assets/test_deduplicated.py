import shutil
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import polars as pl
import pytest

from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.dedup import persistent_index
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.orchestration.partition_mappings import build_partition_mappings
from ko_edu_dagster.project.clusters import count_clusters, get_cluster_size, scan_duplicates
from ko_edu_dagster.project.project import Project
from tests.dedup.documents import make_document
from tests.projects import build_all, edit_config, make_project, read_asset_table, take_snapshot, write_rows

WORDS = make_document(0, 400).split()
WINDOWS = [{"id": str(start), "text": " ".join(WORDS[start:][:100])} for start in range(0, 300, 5)]
ORIGINAL = {"id": "original", "text": make_document(1)}
COPY = {"id": "copy", "text": ORIGINAL["text"]}
NEAR_COPY = {"id": "near", "text": ORIGINAL["text"] + " 끝입니다"}
UNRELATED = {"id": "unrelated", "text": make_document(2)}


def read_drops(root):
    return read_asset_table(root, "deduplicated", "dropped").select("id", "duplicate_of").rows()


def get_state(root, key):
    return str(take_snapshot(root).get_state(AssetPartition("deduplicated", key)))


@pytest.fixture
def root(tmp_path):
    make_project(tmp_path, {"a": [ORIGINAL, COPY], "b": [UNRELATED, NEAR_COPY], "c": [COPY, NEAR_COPY]})
    build_all(tmp_path, "deduplicated")
    return tmp_path


@pytest.mark.parametrize("thread_count", [1, 4])
def test_parts_launched_in_reverse_or_at_once_give_the_result_of_one_part(tmp_path, thread_count):
    whole = make_project(tmp_path / "whole", {"a": WINDOWS + WINDOWS[:3]})
    build_all(whole, "deduplicated")
    split = make_project(tmp_path / "split", {"a": (WINDOWS + WINDOWS[:3], {"parts": 4})})
    build_all(split, "signatures")
    partitions = Project(split).graph.partitions["deduplicated"][::-1]
    with ThreadPoolExecutor(thread_count) as executor:
        list(executor.map(lambda partition: materialize_partition(Project(split), partition), partitions))
    drops = read_drops(split)
    assert drops == read_drops(whole)
    assert ("a:0~2", "a:0") in drops
    assert {match_id for _, match_id in drops} <= set(read_asset_table(split, "deduplicated")["id"])


def test_min_similarity_applies_to_its_source_and_invalidates_the_later_ones(root):
    assert read_drops(root) == [(name, "a:original") for name in ("a:copy", "b:near", "c:copy", "c:near")]
    edit_config(root, "source", 1, min_similarity=1)
    states = [get_state(root, key) for key in "abc"]
    assert states == ["fresh", "stale (min_similarity changed)", "stale (earlier_partitions changed)"]
    assert build_all(root, "deduplicated") == ["deduplicated/b", "deduplicated/c"]
    assert read_drops(root) == [("a:copy", "a:original"), ("c:copy", "a:original"), ("c:near", "b:near")]


def test_a_change_in_the_first_source_reaches_the_last(root):
    write_rows(root / "inputs/a.jsonl", [{"text": make_document(3)}])
    assert get_state(root, "c") == "stale (waits for signatures/a)"
    with pytest.raises(KoEduError, match="signatures/a is stale"):
        materialize_partition(Project(root), AssetPartition("deduplicated", "c"))
    build_all(root, "deduplicated")
    assert read_drops(root) == [("c:copy", "b:near"), ("c:near", "b:near")]


def test_a_partition_needs_the_earlier_signatures_but_not_the_earlier_partitions(root):
    graph = Project(root).graph
    expected = ["documents/a", "documents/b", "signatures/a", "signatures/b", "deduplicated/b"]
    assert list(map(str, graph.select("deduplicated", "b"))) == expected
    for name, expected_keys in [("signatures", {"b", "c"}), ("deduplicated", set())]:
        descendants = graph.get_descendants([AssetPartition(name, "b")])
        assert {partition.key for partition in descendants if partition.asset == "deduplicated"} == expected_keys


def test_the_index_can_be_deleted(root):
    expected = read_drops(root)
    shutil.rmtree(root / ".cache/dedup_index")
    shutil.rmtree(root / "build/deduplicated/c")
    assert build_all(root, "deduplicated") == ["deduplicated/c"]
    assert read_drops(root) == expected


def test_signatures_that_change_during_a_build_reach_neither_the_index_nor_a_manifest(root, monkeypatch):
    expected, read_blocks = read_drops(root), persistent_index.read_signature_blocks

    def overwrite_and_read_blocks(path, texts):
        shutil.copyfile(root / "build/signatures/c/signatures.arrow", root / "build/signatures/b/signatures.arrow")
        return read_blocks(path, texts)

    shutil.rmtree(root / ".cache/dedup_index")
    shutil.rmtree(root / "build/deduplicated/b")
    with monkeypatch.context() as patch, pytest.raises(KoEduError, match="An input changed while deduplicated/b"):
        patch.setattr(persistent_index, "read_signature_blocks", overwrite_and_read_blocks)
        build_all(root, "deduplicated")
    assert build_all(root, "deduplicated") == ["signatures/b", "deduplicated/b"]
    assert read_drops(root) == expected


def test_cluster_sizes_are_recorded_per_partition_and_counted_over_the_project(root):
    kept = read_asset_table(root, "deduplicated").select("id", "partition_cluster_size").rows()
    assert kept == [("a:original", 2), ("b:unrelated", 1)]
    snapshot = take_snapshot(root)
    metadata = snapshot.get_metadata(AssetPartition("deduplicated", "c"))
    assert metadata["largest_clusters"] == [{"kept_id": "a:original", "dropped_here": 2}]
    assert count_clusters(scan_duplicates(snapshot)).rows() == [("a:original", 5, "a", 0)]
    assert [get_cluster_size(snapshot, name) for name, _ in kept] == [5, 1]


@pytest.mark.slow
def test_the_report_names_the_largest_clusters(tmp_path):
    sources = {"a": [ORIGINAL, COPY, UNRELATED], "b": [NEAR_COPY]}
    build_all(make_project(tmp_path, sources, filter={"model": "builtin"}), "report")
    assert pl.read_parquet(tmp_path / "build/report/clusters.parquet").rows() == [("a:original", 3)]
    section = (tmp_path / "report.html").read_text().partition('id="clusters"')[2].partition("</table>")[0]
    assert "a:original" in section
    assert ORIGINAL["text"][:40] in section


def test_numbers_count_by_default(tmp_path):
    texts = [f"사과 {count}개와 배 {count + 3}개를 {count * 7}명이 나누면 몇 개가 남습니까" for count in (12, 25)]
    root = make_project(tmp_path, {"a": [{"text": text} for text in texts]})
    build_all(root, "deduplicated")
    assert not read_drops(root)
    edit_config(root, "dedup", fold_numbers=True)
    build_all(root, "deduplicated")
    assert len(read_drops(root)) == 1


@pytest.mark.parametrize("value", [0, 1.5, "0.9", True])
def test_an_invalid_min_similarity_is_refused(tmp_path, value):
    with pytest.raises(KoEduError, match=r"source\.a\.min_similarity"):
        Project(make_project(tmp_path, {"a": ([ORIGINAL], {"min_similarity": value})}))


def test_the_graph_of_1000_parts_is_linear(tmp_path):
    root = make_project(tmp_path, {"a": ([ORIGINAL], {"parts": 1000})})
    graph = Project(root).graph
    assert sum(len(graph.edges[partition].inputs) for partition in graph.partitions["deduplicated"]) == 2000
    assert isinstance(build_partition_mappings(graph, "deduplicated")["signatures"], dg.AllPartitionMapping)
    assert len(take_snapshot(root).get_blockers(graph.partitions["deduplicated"][-1])) == 2
