import shutil
from collections import Counter

import pytest

from ko_edu_dagster.build.manifest_store import ManifestStore
from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.build.snapshot import Snapshot
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project import project_cache
from ko_edu_dagster.project.partitions import AUDIT
from ko_edu_dagster.project.project_cache import ProjectCache
from ko_edu_dagster.project.set_aside import set_aside_shards
from tests.projects import build_all, edit_config, make_project, make_rows, take_snapshot, write_rows


@pytest.fixture
def root(tmp_path):
    build_all(make_project(tmp_path, {name: make_rows(name, 2) for name in "abc"}), "signatures")
    return tmp_path


@pytest.fixture
def materialize_key(root):
    cache = ProjectCache()
    cache.start_asset("deduplicated")
    return lambda key: materialize_partition(cache.load_project(root), AssetPartition("deduplicated", key))[1]


def test_each_upstream_manifest_is_read_once_for_all_partitions(materialize_key, monkeypatch):
    read_counts, read_manifest = Counter(), ManifestStore.read_manifest

    def count_and_read_manifest(store, partition):
        read_counts[partition.asset] += 1
        return read_manifest(store, partition)

    monkeypatch.setattr(ManifestStore, "read_manifest", count_and_read_manifest)
    assert list(map(materialize_key, "abca")) == [True, True, True, False]
    assert (read_counts["documents"], read_counts["signatures"]) == (3, 3)


def test_a_config_change_takes_effect_at_once(root, materialize_key):
    materialize_key("a")
    edit_config(root, "dedup", fold_numbers=True)
    with pytest.raises(KoEduError, match="signatures/a is stale"):
        materialize_key("b")


def test_an_input_change_is_noticed_once_the_cache_expires(root, materialize_key, monkeypatch):
    monkeypatch.setattr(project_cache, "_MAX_AGE_SECONDS", 0)
    materialize_key("a")
    write_rows(root / "inputs/a.jsonl", make_rows("new", 1))
    with pytest.raises(KoEduError, match="signatures/a is stale"):
        materialize_key("b")


@pytest.mark.parametrize("key", "ab")
def test_a_modified_input_file_is_noticed_at_once(root, materialize_key, key):
    materialize_key("b")
    shutil.copyfile(root / "build/signatures/c/signatures.arrow", root / f"build/signatures/{key}/signatures.arrow")
    shutil.rmtree(root / "build/deduplicated/b")
    with pytest.raises(KoEduError, match=f"signatures/{key} is stale"):
        materialize_key("b")


def test_an_input_that_another_process_rebuilt_is_recorded_with_its_new_hash(root, materialize_key):
    materialize_key("a")
    write_rows(root / "inputs/a.jsonl", make_rows("b", 2))
    build_all(root, "signatures")
    materialize_key("b")
    assert take_snapshot(root).get_metadata(AssetPartition("deduplicated", "b"))["dropped"] == 2


def test_a_gate_is_checked_for_every_partition(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 2)})
    build_all(root, "judge_audit")
    cache = ProjectCache()
    cache.start_asset("annotations")
    assert Snapshot(cache.load_project(root)).get_state(AUDIT).fresh
    set_aside_shards("judge_audit", project=root)
    assert not Snapshot(cache.load_project(root)).get_state(AUDIT).fresh
