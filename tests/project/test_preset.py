import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.project.config_writer import init_project
from tests.command import run_ko_edu
from tests.fakes.hub import serve_fake_hub
from tests.fakes.hub_sources import add_preset_sources, encode_json_lines
from tests.projects import build_all, edit_config, read_split, take_snapshot


@pytest.fixture
def hub():
    with serve_fake_hub() as server:
        yield server


@pytest.mark.slow
def test_the_500k_preset_builds_with_small_quotas(tmp_path, hub, fake_judge):
    add_preset_sources(hub)
    run_ko_edu("init", tmp_path, "--preset", "ko-edu-500k", "--judge", fake_judge.url)
    for number in range(10):
        edit_config(tmp_path, "source", number, take=40, annotate=30)
    run_ko_edu("-C", tmp_path, "run")
    sources = [*read_split(tmp_path, "train")["source_dataset"], *read_split(tmp_path, "test")["source_dataset"]]
    assert (len(sources), len(set(sources))) == (300, 10)
    assert "heegyu/korean-petitions" in (tmp_path / "dataset/README.md").read_text()


def test_a_revision_is_resolved_once(tmp_path, hub):
    repo = hub.add("owner/name", {"train.jsonl": encode_json_lines([{"text": "처음 올린 글"}])})
    init_project(tmp_path, ["hf://datasets/owner/name"], judge="builtin", annotate=5)
    build_all(tmp_path)
    repo.commit({"train.jsonl": encode_json_lines([{"text": "나중에 고친 글"}])})
    requests = len(hub.requests)
    assert take_snapshot(tmp_path).get_state(AssetPartition("documents", "name")).fresh
    assert len(hub.requests) == requests
    (tmp_path / "build/documents/name/documents.parquet").unlink()
    build_all(tmp_path)
    assert read_split(tmp_path, "train")["text"].to_list() == ["처음 올린 글"]
    (tmp_path / "ko-edu.lock").unlink()
    build_all(tmp_path)
    assert read_split(tmp_path, "train")["text"].to_list() == ["나중에 고친 글"]
