import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tokenizers

from ko_edu_dagster import KoEduError, export
from ko_edu_dagster.export import pipeline, shuffle, staging
from ko_edu_dagster.export.formats import EXPORT_FORMATS
from ko_edu_dagster.export.manifest import locate_documents
from ko_edu_dagster.export.tokenizer import ExportTokenizer
from tests.command import run_ko_edu
from tests.export.corpora import read_files, read_shards, write_source

BYTE_PARQUET = {"tokenizer": "bytes", "output_format": "parquet"}


@pytest.fixture
def inputs(tmp_path):
    write_source(tmp_path / "law.parquet", 900, license="CC0")
    write_source(tmp_path / "web.parquet", 600)
    return [tmp_path / "law.parquet", tmp_path / "web.parquet"]


def test_the_command_mixes_by_weight_and_reports_each_source(inputs, tmp_path):
    options = ["--tokenizer=bytes", "--weight=law=0.25", "--min-score=web=1", "--tokens=40000", "--output-format=jsonl"]
    assert "in 1 jsonl shard" in run_ko_edu("export", *inputs, "-o", tmp_path / "out", *options)
    documents = pl.read_ndjson(tmp_path / "out/shard-00000.jsonl")
    manifest = json.loads((tmp_path / "out/manifest.json").read_bytes())
    for name, share in (("law", 0.25), ("web", 0.75)):
        rows, source = documents.filter(source=name), manifest["sources"][name]
        assert rows["input_ids"].list.len().sum() == source["tokens"] == pytest.approx(share * 40_000, rel=0.01)
        assert source["scores"]["4"] == {
            "documents": len(rows.filter(score=4)),
            "tokens": rows.filter(score=4)["token_count"].sum(),
        }
        assert sum(each["documents"] for each in source["scores"].values()) == source["documents"] == len(rows)
    assert manifest["sources"]["web"]["available_documents"] == (pl.read_parquet(inputs[1])["score"] >= 1).sum()


def test_the_function_survives_the_import_of_its_subpackage():
    code = "import ko_edu_dagster.export.settings, ko_edu_dagster as k; assert k.export.__name__ == 'export_corpus'"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_document_is_exported_once_with_its_ids_and_columns(inputs, tmp_path):
    manifest = export(inputs, tmp_path / "out", **BYTE_PARQUET, shard_tokens=30_000)
    documents = read_shards(tmp_path / "out")
    assert len(manifest["shards"]) > 3
    assert sorted(documents["id"]) == sorted(id_ for path in inputs for id_ in pl.read_parquet(path)["id"])
    assert documents["input_ids"].to_list() == [[*text.encode(), 256] for text in documents["text"]]
    assert set(documents.select("source", "license").rows()) == {("law", "CC0"), ("web", None)}
    assert sorted(path.name for path in (tmp_path / "out").glob(".*")) in ([], [".lock"])


def test_the_shuffle_is_global_and_depends_on_the_seed(inputs, tmp_path):
    orders = []
    for seed in (0, 1):
        export(inputs, tmp_path / "out", **BYTE_PARQUET, seed=seed)
        documents = read_shards(tmp_path / "out").with_row_index()
        numbers = documents["id"].str.extract(r"(\d+)").cast(int)
        for values in (numbers, documents["source"] == "law", documents["score"]):
            assert abs(np.corrcoef(documents["index"], values)[0, 1]) < 0.1
        orders.append(documents["id"].to_list())
    assert orders[0] != orders[1]


def test_the_result_does_not_depend_on_files_chunks_or_buckets(tmp_path, monkeypatch):
    frame = write_source(tmp_path / "web.parquet", 700)
    export(tmp_path / "web.parquet", tmp_path / "whole", tokenizer="bytes", tokens=90_000, max_epochs=2)
    (tmp_path / "web").mkdir()
    for number, part in enumerate(frame.iter_slices(100)):
        part.write_ndjson(tmp_path / "web" / f"{number}.jsonl")
    monkeypatch.setattr(staging, "_TOKENIZE_BYTES", 9000)
    monkeypatch.setattr(shuffle, "MAX_BUCKET_BYTES", 9000)
    monkeypatch.setattr(shuffle, "_BUCKET_BITS", 2)
    export(tmp_path / "web", tmp_path / "split", tokenizer="bytes", tokens=90_000, max_epochs=2)
    for name in ("shard-00000.bin", "shard-00000.idx"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "split" / name).read_bytes()


def test_a_budget_takes_the_best_documents_and_repeats_them_last(inputs, tmp_path):
    available = export(inputs[0], tmp_path / "out", **BYTE_PARQUET)["tokens"]
    export(inputs[0], tmp_path / "out", **BYTE_PARQUET, tokens=int(1.4 * available), max_epochs=3)
    copies = read_shards(tmp_path / "out").group_by("id").agg(pl.len(), pl.first("score"))
    assert (len(copies), set(copies["len"])) == (900, {1, 2})
    assert copies.filter(len=2)["score"].min() >= copies.filter(len=1)["score"].max()


def test_a_long_document_at_the_limit_does_not_distort_the_shares(tmp_path):
    texts = ["가" * 100, "나" * 5000, *["다" * 10] * 300]
    pl.DataFrame({"text": texts, "score": [4.0, 3.0, *[1.0] * 300]}).write_parquet(tmp_path / "court.parquet")
    assert 4975 <= export(tmp_path / "court.parquet", tmp_path / "out", **BYTE_PARQUET, tokens=5000)["tokens"] <= 5000


def test_a_budget_that_cannot_be_met_keeps_the_weights_and_says_by_how_much(inputs, tmp_path, caplog):
    manifest = export(inputs, tmp_path / "out", **BYTE_PARQUET, tokens=1_000_000, weights={"web": 0.5}, max_epochs=2)
    web_tokens = 2 * manifest["sources"]["web"]["available_tokens"]
    assert manifest["shortfall"] == 1_000_000 - 2 * web_tokens
    assert f"{manifest['shortfall']:,} tokens short" in caplog.text
    assert f"web lacks {500_000 - web_tokens:,}" in caplog.text
    assert manifest["sources"]["web"]["share"] == pytest.approx(0.5, rel=0.01)
    assert read_shards(tmp_path / "out")["id"].value_counts()["count"].max() == 2


def test_tables_in_memory_are_sources(inputs, tmp_path):
    tables = [pl.read_parquet(inputs[0]), pl.read_parquet(inputs[1]).to_arrow()]
    sources = export(tables, tmp_path / "out", **BYTE_PARQUET)["sources"]
    assert {name: source["documents"] for name, source in sources.items()} == {"table": 900, "table-2": 600}


@pytest.mark.slow
def test_a_hugging_face_dataset_exports_like_its_file(inputs, tmp_path):
    import datasets

    export(datasets.Dataset(pl.read_parquet(inputs[0]).to_arrow()), tmp_path / "dataset", **BYTE_PARQUET)
    export(inputs[0].rename(tmp_path / "table.parquet"), tmp_path / "file", **BYTE_PARQUET)
    exported = read_shards(tmp_path / "dataset")
    assert len(exported) == 900
    assert exported.equals(read_shards(tmp_path / "file"))


def test_a_source_column_names_the_sources(tmp_path):
    write_source(tmp_path / "all.parquet", 300, source=["news", "wiki", None] * 100)
    manifest = export(tmp_path / "all.parquet", tmp_path / "out", **BYTE_PARQUET, weights={"news": 0})
    assert {name: source["documents"] for name, source in manifest["sources"].items()} == {"wiki": 100, "all": 100}


def test_columns_of_different_types_get_one_type_in_every_shard(tmp_path):
    write_source(tmp_path / "a.parquet", 50, year=2020, token_count=7)
    write_source(tmp_path / "b.parquet", 50, year="unknown")
    export([tmp_path / "a.parquet", tmp_path / "b.parquet"], tmp_path / "out", **BYTE_PARQUET, shard_tokens=500)
    assert set(read_shards(tmp_path / "out").select("year", "input_token_count").rows()) == {
        ("2020", 7),
        ("unknown", None),
    }


def test_a_document_that_spells_special_tokens_stays_text(tokenizer_directory, tmp_path):
    whole = tokenizers.Tokenizer.from_file(str(tokenizer_directory / "tokenizer.json"))
    special = {id_: token.content for id_, token in whole.get_added_tokens_decoder().items() if token.special}
    text = "앞 " + " 글 ".join(special.values())
    pl.DataFrame({"text": [text]}).write_parquet(tmp_path / "a.parquet")
    eos_id, eos_token = next(iter(special.items()))
    export(
        tmp_path / "a.parquet",
        tmp_path / "out",
        tokenizer=tokenizer_directory,
        output_format="parquet",
        eos_token=eos_token,
    )
    *ids, last_id = read_shards(tmp_path / "out")["input_ids"][0]
    assert (last_id, special.keys() & set(ids), whole.decode(ids)) == (eos_id, set(), text)


@pytest.mark.parametrize("output_format", EXPORT_FORMATS)
@pytest.mark.slow
def test_an_interrupted_export_resumes_to_the_same_files(output_format, inputs, tmp_path, monkeypatch):
    options = {"tokenizer": "bytes", "output_format": output_format, "shard_tokens": 40_000}
    manifest = export(inputs, tmp_path / "expected", **options)
    save_checkpoint = pipeline.save_checkpoint

    def interrupt_at_third_shard(directory, fingerprint, shards):
        if len(shards) == 3:
            raise KeyboardInterrupt
        save_checkpoint(directory, fingerprint, shards)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "save_checkpoint", interrupt_at_third_shard)
        export(inputs, tmp_path / "out", **options)
    assert not (tmp_path / "out/manifest.json").exists()
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("shard-0000[01].*")}
    monkeypatch.delattr(ExportTokenizer, "encode_with_eos")
    export(inputs, tmp_path / "out", **options)
    assert read_files(tmp_path / "out") == read_files(tmp_path / "expected")
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert sorted(locate_documents(tmp_path / "out", manifest, ["law-3", "web-5", "other"])["id"]) == ["law-3", "web-5"]


def test_a_second_export_repairs_or_replaces_the_first(inputs, tmp_path):
    export(inputs, tmp_path / "out", tokenizer="bytes", shard_tokens=40_000)
    (tmp_path / "out/notes.txt").write_text("mine")
    expected = read_files(tmp_path / "out")
    (tmp_path / "out/shard-00001.bin").write_bytes(b"corrupt")
    export(inputs, tmp_path / "out", tokenizer="bytes", shard_tokens=40_000)
    assert read_files(tmp_path / "out") == expected
    export(inputs, tmp_path / "out", **BYTE_PARQUET)
    assert read_files(tmp_path / "out").keys() == {"manifest.json", "notes.txt", "shard-00000.parquet"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"lwa": 0.5}}, "no source 'lwa'. The sources are: law, web"),
        ({"weights": {"law": 1}}, "no share for source 'web'"),
        ({"weights": {"law": -1}}, "0 or more"),
        ({"weights": {"law": 0.5}, "min_score": {"law": 9}}, "'law' has weight 0.5 but no documents"),
        ({"min_score": 9}, "no documents to export"),
        ({"min_score": float("nan")}, "finite"),
        ({"tokens": 1}, "No document fits"),
        ({"tokens": 0}, "Invalid tokens"),
        ({"output_format": "csv"}, "Invalid output_format"),
        ({"tokenizer": "./absent"}, "does not exist"),
        ({"eos_token": "<absent>"}, "has no token '<absent>'"),
    ],
)
@pytest.mark.slow
def test_invalid_settings_are_refused_and_keep_the_earlier_export(options, message, inputs, tmp_path):
    export(inputs[1], tmp_path / "out", tokenizer="bytes", tokens=500)
    expected = read_files(tmp_path / "out")
    with pytest.raises(KoEduError, match=message):
        export(inputs, tmp_path / "out", **{"tokenizer": "bytes", **options})
    assert read_files(tmp_path / "out") == expected


def test_min_score_needs_a_score_column(tmp_path):
    pl.DataFrame({"text": ["글"]}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(KoEduError, match="no numeric `score`"):
        export(tmp_path / "a.parquet", tmp_path / "out", tokenizer="bytes", min_score=2)


@pytest.mark.parametrize("name", ["manifest.json", "shard-00000.bin"])
def test_files_that_no_export_wrote_are_not_replaced(name, inputs, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(KoEduError, match="not part of an export"):
        export(inputs, tmp_path / "out", tokenizer="bytes")
