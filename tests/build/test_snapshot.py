import json
import shutil

import pytest

from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.dedup import signature_file
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.config_writer import add_sources
from ko_edu_dagster.project.partitions import TRAIN
from ko_edu_dagster.project.project import Project
from tests.projects import build_all, edit_config, make_project, make_rows, read_split, take_snapshot, write_rows


@pytest.fixture(scope="module")
def built_root(tmp_path_factory):
    root = make_project(tmp_path_factory.mktemp("original"), {"a": make_rows("a", 40), "b": make_rows("b", 30)})
    build_all(root)
    return root


@pytest.fixture
def root(built_root, tmp_path):
    return shutil.copytree(built_root, tmp_path / "a [copy] *", copy_function=shutil.copyfile)


def get_state_text(root, asset, key):
    return str(take_snapshot(root).get_state(AssetPartition(asset, key)))


def test_a_copied_project_is_fresh(root):
    snapshot = take_snapshot(root)
    assert snapshot.get_pending(snapshot.graph.select("splits")) == []


def test_saving_an_input_again_unchanged_costs_nothing(root):
    write_rows(root / "inputs/a.jsonl", make_rows("a", 40))
    assert build_all(root) == []


def test_a_changed_input_rebuilds_what_it_changes_and_no_more(root):
    write_rows(root / "inputs/a.jsonl", make_rows("a", 41))
    assert get_state_text(root, "documents", "a") == "stale (input_files changed)"
    assert get_state_text(root, "annotations", "b/0000") == "stale (waits for truncated/b)"
    built = build_all(root)
    assert {"annotations/a/0000", "deduplicated/b", "splits/train"} <= set(built)
    assert not {"documents/b", "signatures/b", "truncated/b", "annotations/b/0000"} & set(built)


def test_a_missing_input_is_named(root):
    (root / "inputs/a.jsonl").unlink()
    assert "a.jsonl" in get_state_text(root, "documents", "a")
    with pytest.raises(KoEduError, match=r"a\.jsonl"):
        build_all(root)


def test_an_output_of_an_input_that_changed_during_the_build_is_not_recorded(root, monkeypatch):
    path, write_signatures = root / "build/documents/a/documents.parquet", signature_file.write_signatures
    original_bytes = path.read_bytes()

    def overwrite_input_and_write_signatures(*arguments, **options):
        shutil.copyfile(root / "build/documents/b/documents.parquet", path)
        return write_signatures(*arguments, **options)

    monkeypatch.setattr(signature_file, "write_signatures", overwrite_input_and_write_signatures)
    shutil.rmtree(root / "build/signatures/a")
    with pytest.raises(KoEduError, match=r"while signatures/a was being built: build/documents/a/documents\.parquet"):
        build_all(root)
    path.write_bytes(original_bytes)
    assert get_state_text(root, "documents", "a") == "fresh"
    assert get_state_text(root, "signatures", "a").startswith("failed")


def test_an_asset_refuses_a_stale_ancestor(root):
    edit_config(root, "dedup", fold_numbers=True)
    assert get_state_text(root, "signatures", "a") == "stale (fold_numbers changed)"
    with pytest.raises(KoEduError, match="annotations/a/0000 is stale"):
        materialize_partition(Project(root), TRAIN)


@pytest.mark.parametrize(
    ("file", "partition"),
    [
        ("build/documents/a/documents.parquet", "documents/a"),
        ("build/signatures/b/signatures.arrow", "signatures/b"),
        ("build/truncated/a/0000.parquet", "truncated/a"),
        ("build/annotations/a.0000/annotations.parquet", "annotations/a/0000"),
        ("build/annotations/a.0000/manifest.json", "annotations/a/0000"),
        ("dataset/data/test-00000.parquet", "splits/test"),
    ],
)
@pytest.mark.parametrize("corruption", ["deleted", "overwritten"])
def test_a_lost_output_is_built_again_alone(root, file, partition, corruption):
    before = read_split(root, "test")
    take_snapshot(root).get_pending()
    (root / file).unlink() if corruption == "deleted" else (root / file).write_bytes(
        b"x" * (root / file).stat().st_size
    )
    assert build_all(root) == [partition]
    assert read_split(root, "test").equals(before)


def test_a_newer_manifest_is_refused_not_overwritten(root):
    path = root / "build/documents/a/manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(KoEduError, match="newer ko-edu"):
        build_all(root)


def test_adding_a_source_changes_nothing_before_it(root):
    test = (root / "dataset/data/test-00000.parquet").read_bytes()
    add_sources([str(write_rows(root / "inputs/c.jsonl", make_rows("c", 20) + make_rows("a", 5)))], project=root)
    built = build_all(root)
    assert all("/c" in name or name.startswith("splits") for name in built)
    assert (root / "dataset/data/test-00000.parquet").read_bytes() == test
    assert read_split(root, "train")["source"].to_list().count("c") == 20


def test_a_source_that_is_only_filtered_leaves_the_data_set_alone(root):
    add_sources([str(write_rows(root / "inputs/c.jsonl", make_rows("c", 20)))], project=root, annotate=0)
    assert build_all(root) == []


def test_a_failure_is_shown_until_its_cause_changes(root):
    write_rows(root / "inputs/b.jsonl", [{"body": "본문"}])
    with pytest.raises(KoEduError):
        build_all(root)
    assert get_state_text(root, "documents", "b").startswith("failed")
    assert "body" in get_state_text(root, "documents", "b")
    edit_config(root, "source", 1, text="body")
    assert get_state_text(root, "documents", "b") == "stale (text, input_files changed)"


def test_temporary_files_of_a_killed_writer_are_removed(root):
    directory = root / "build/documents/a"
    (directory / "documents.parquet").rename(directory / "..documents.parquet.0a.tmp.1b.tmp")
    build_all(root)
    assert not list(directory.glob(".*"))
