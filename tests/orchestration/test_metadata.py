import re

import dagster as dg
import polars as pl
import pytest

from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.orchestration.asset_totals import make_asset_totals
from ko_edu_dagster.orchestration.links import get_partition_url
from ko_edu_dagster.orchestration.metadata import make_partition_metadata
from ko_edu_dagster.orchestration.namespace import STANDALONE
from ko_edu_dagster.project.partitions import AGREEMENT
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer
from tests.projects import build_all, edit_config, make_project, make_rows, read_split, take_snapshot, write_rows
from tests.report.html_injection import DISPLAYED_PAYLOAD, INJECTION_PAYLOAD, ParsedPage

TYPES = {"String": "string", "Int": "int", "UInt": "int", "Float": "float", "Boolean": "bool", "Binary": "binary"}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    records = [
        {
            "id": INJECTION_PAYLOAD,
            "url": INJECTION_PAYLOAD,
            "text": f"{INJECTION_PAYLOAD} {make_rows('first', 1)[0]['text']}",
        },
        *make_rows("w", 60),
    ]
    with serve_fake_judge(write_tiny_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as judge:
        config = judge.config | {"agreement_sample": 5}
        root = make_project(tmp_path_factory.mktemp("metadata"), {"web": [*records, *make_rows("w", 2)]}, config)
        build_all(root, "report")
    return take_snapshot(root)


@pytest.fixture(scope="module")
def assets(snapshot):
    return snapshot.graph.assets


def get_metadata(snapshot, partition):
    return make_partition_metadata(
        snapshot, partition, snapshot.get_fresh_manifest(partition), STANDALONE, was_built=False
    )


def get_records(table):
    return [record.data for record in table.records]


@pytest.mark.parametrize(
    "asset",
    ["documents", "signatures", "deduplicated", "truncated", "judge_audit", "annotations", "splits", "filtered"],
)
def test_the_declaration_lists_the_columns_that_the_files_have(snapshot, assets, asset):
    path = snapshot.store.root / next(iter(snapshot.get_fresh_manifest(snapshot.graph.partitions[asset][0]).files))
    schema = pl.read_ipc_schema(path) if path.suffix == ".arrow" else pl.read_parquet_schema(path)
    stored = {name: TYPES[str(kind).rstrip("0123456789")] for name, kind in schema.items()}
    assert {name: kind for name, (kind, _) in assets[asset].get_columns(snapshot.project).items()} == stored


def test_the_declaration_lists_the_keys_of_an_agreement(snapshot, assets):
    assert snapshot.get_metadata(AGREEMENT)["pairs"][0].keys() == assets["judge_agreement"].columns.keys()


def test_descriptions_survive_markdown_rendering(snapshot, assets):
    for asset in assets.values():
        for text in (asset.description, *(meaning for _, meaning in asset.get_columns(snapshot.project).values())):
            assert ParsedPage.of_markdown(text).text == text.replace("`", "")


def test_a_classifier_shows_its_headline_metrics(snapshot):
    partition = AssetPartition("classifier", "ngram")
    natural, metadata = snapshot.get_metadata(partition)["metrics"]["natural"], get_metadata(snapshot, partition)
    assert (metadata["spearman"], metadata["threshold"]) == (round(natural["spearman"], 4), 3)


def test_a_shards_sample_has_each_documents_score_and_text(snapshot):
    judged = {row["id"]: row for name in ("train", "test") for row in read_split(snapshot.store.root, name).to_dicts()}
    for row in get_records(get_metadata(snapshot, AssetPartition("annotations", "web/0000"))["sample"])[1:]:
        assert list(row) == ["id", "quality_score", "text"]
        assert row["quality_score"] == judged[row["id"]]["quality_score"]
        assert row["text"][:20] == judged[row["id"]]["text"][:20]


def test_counts_by_name_are_a_table(snapshot):
    assert get_records(get_metadata(snapshot, AssetPartition("deduplicated", "web"))["duplicates_of"]) == [
        {"duplicates_of": "web", "count": 2}
    ]


def test_documents_reach_the_ui_only_as_plain_cells(snapshot):
    for partition in (partition for partition in snapshot.graph.edges if snapshot.get_state(partition).fresh):
        metadata = get_metadata(snapshot, partition)
        rendered_types = dg.MarkdownMetadataValue | dg.UrlMetadataValue
        assert {name for name in metadata if isinstance(metadata[name], rendered_types)} <= {
            "explorer",
            "report",
            "upstream",
        }
        sample = [row for name, table in metadata.items() if name.startswith("sample") for row in get_records(table)]
        cells = [str(cell) for row in sample for cell in row.values()]
        assert not {"\x1b", "\x07", "\u202e"} & set("".join(cells))
    assert get_records(get_metadata(snapshot, AssetPartition("documents", "web"))["sample"])[0]["text"].startswith(
        DISPLAYED_PAYLOAD[:150]
    )


def test_each_upstream_link_has_the_fingerprint_of_its_own_page(snapshot):
    metadata = {partition: get_metadata(snapshot, partition) for partition in snapshot.graph.edges}
    for partition, dependencies in snapshot.graph.edges.items():
        links = metadata[partition]["upstream"].value if dependencies.inputs else ""
        assert re.findall(r"\]\((/assets/\S+)\) `(\w+)`", links) == [
            (get_partition_url(upstream), metadata[upstream]["fingerprint"].value) for upstream in dependencies.inputs
        ]
        assert "](/explorer/" in metadata[partition]["explorer"].value
    assert "](/explorer/report)" in metadata[AssetPartition("report")]["report"].value


def test_a_split_names_its_judge_and_rubric(snapshot):
    metadata = get_metadata(snapshot, AssetPartition("splits", "train"))
    assert (metadata["judge"].value, metadata["rubric"].value) == (snapshot.project.config.judge.model, "ko-edu")


def test_the_splits_totals_do_not_count_shared_values_twice(snapshot):
    totals = make_asset_totals(snapshot, "splits")
    assert totals["dagster/row_count"].value == sum(
        len(read_split(snapshot.store.root, key)) for key in ("train", "test")
    )
    assert {"": "annotated", "test": 61, "train": 61} in get_records(totals["by_partition"])


def test_a_directory_source_lists_its_files_with_their_row_counts(tmp_path):
    write_rows(tmp_path / "many" / "one.jsonl", make_rows("one", 2))
    write_rows(tmp_path / "many" / "two.jsonl", [*make_rows("two", 3), {"text": ""}])
    edit_config(make_project(tmp_path, {"a": []}), "source", 0, path="many")
    build_all(tmp_path, "documents")
    assert get_records(get_metadata(take_snapshot(tmp_path), AssetPartition("documents", "a"))["files"]) == [
        {"file": "many/one.jsonl", "documents": 2, "rejected": 0},
        {"file": "many/two.jsonl", "documents": 3, "rejected": 1},
    ]
