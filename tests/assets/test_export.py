import shutil

import polars as pl
import pytest

import ko_edu_dagster
from ko_edu_dagster import KoEduError
from ko_edu_dagster.assets.export import EXPORT
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from tests.export.corpora import read_shards
from tests.projects import build_all, edit_config, make_project, make_rows, read_filtered, take_snapshot, write_rows


@pytest.fixture
def root(tmp_path):
    sources = {"a": (make_rows("a", 60), {"annotate": 0, "parts": 2}), "b": (make_rows("b", 30), {"annotate": 0})}
    export = {"tokenizer": "bytes", "format": "parquet"}
    return make_project(tmp_path / "[project]", sources, filter={"model": "builtin", "min_score": 0}, export=export)


def get_export_step(root, document_id):
    (trace,) = ko_edu_dagster.trace(document_id, project=root).traces
    return next(step for step in trace.steps if step.asset == "export")


def test_the_asset_writes_what_the_function_writes_from_filtered(root, tmp_path):
    build_all(root, "export")
    documents = read_shards(root / "export")
    assert sorted(documents["id"]) == sorted(read_filtered(root)["id"])
    ko_edu_dagster.export(root / "filtered", tmp_path / "out", tokenizer="bytes", output_format="parquet")
    assert documents.equals(read_shards(tmp_path / "out"))
    (copy,) = get_export_step(root, documents["id"][7]).facts["copies"]
    assert copy == {"shard": "shard-00000", "index": 7, "token_count": len(documents["input_ids"][7])}


@pytest.mark.parametrize("output_format", ["parquet", "jsonl"])
def test_the_table_formats_carry_the_masked_columns_of_a_source(output_format, root):
    rows = [row | {"score": "A+", "contact": "editor@example.org"} for row in make_rows("b", 30)]
    write_rows(root / "inputs/b.jsonl", rows)
    edit_config(root, "source", 1, columns=["contact", "score"])
    edit_config(root, "export", format=output_format)
    build_all(root, "export")
    read = {"parquet": pl.read_parquet, "jsonl": pl.read_ndjson}[output_format]
    documents = read((root / f"export/shard-00000.{output_format}").read_bytes()).sort("id")
    filtered = read_filtered(root).sort("id")
    assert documents.select(filtered.columns).rows() == filtered.rows()
    assert "A+" in documents.row(-1) and "@" not in documents["contact"][-1]


def test_a_weight_or_a_budget_rebuilds_only_the_export(root):
    build_all(root, "export")
    edit_config(root, "source", 1, weight=0.6)
    edit_config(root, "export", tokens=20_000, format="megatron")
    assert build_all(root, "export") == ["export"]
    assert sorted(path.suffix for path in (root / "export").iterdir()) == [".bin", ".idx", ".json", ".parquet"]
    sources = take_snapshot(root).get_metadata(EXPORT)["sources"]
    assert (sources["a"]["target_share"], sources["b"]["target_share"]) == (0.4, 0.6)
    left_out = min(set(read_filtered(root)["id"]) - set(read_shards(root / "export")["id"]))
    assert get_export_step(root, left_out).facts == {"exported": False, "copies": []}


def test_a_budget_takes_the_lowest_scores_under_a_maximum_score(root):
    edit_config(root, "filter", min_score=None, max_score=4)
    edit_config(root, "export", tokens=30_000)
    build_all(root, "export")
    exported, filtered = (
        table.filter(source="a")["score"] for table in (read_shards(root / "export"), read_filtered(root))
    )
    assert exported.min() == filtered.min() < exported.mean() < filtered.mean()


def test_an_unmet_budget_is_a_warning_of_the_partition(root):
    edit_config(root, "export", tokens=10**9)
    build_all(root, "export")
    manifest = take_snapshot(root).get_fresh_manifest(EXPORT)
    assert f"{10**9 - manifest.metadata['tokens']:,} tokens short" in manifest.warnings[0]


@pytest.mark.slow
def test_a_filter_that_passes_nothing_leaves_an_empty_export_and_a_report(root):
    build_all(root, "export")
    edit_config(root, "source", 0, weight=0)
    edit_config(root, "source", 1, min_score=4)
    assert "report" in build_all(root, None)
    assert [path.name for path in (root / "export").iterdir()] == ["manifest.json"]
    assert "no documents to export" in take_snapshot(root).get_fresh_manifest(EXPORT).warnings[0]


def test_an_edited_tokenizer_makes_the_export_stale(root, tokenizer_directory):
    shutil.copytree(tokenizer_directory, root / "tokenizer")
    edit_config(root, "export", tokenizer="tokenizer", eos_token="a")
    build_all(root, "export")
    with (root / "tokenizer/tokenizer.json").open("a") as file:
        file.write("\n")
    assert str(take_snapshot(root).get_state(EXPORT)) == "stale (tokenizer_files changed)"


@pytest.mark.slow
def test_a_hub_tokenizer_is_pinned(root):
    edit_config(root, "export", tokenizer="openai-community/gpt2")
    build_all(root, "export")
    commit = Project(root).pins.get_revision("openai-community/gpt2", None, None)
    assert (
        take_snapshot(root).get_fresh_manifest(EXPORT).settings["tokenizer_files"] == f"openai-community/gpt2@{commit}"
    )


@pytest.mark.parametrize(
    ("table", "index", "keys", "message"),
    [
        ("export", None, {"tokenizer": "./absent"}, "does not exist"),
        ("source", 0, {"weight": 1}, "no share for source 'b'"),
    ],
)
def test_an_invalid_export_stops_the_run_before_it_starts(table, index, keys, message, root):
    edit_config(root, table, index, **keys)
    project = Project(root)
    with pytest.raises(KoEduError, match=message):
        run_preflight(project, project.graph.select())
