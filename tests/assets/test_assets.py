import shutil
import unicodedata

import datasets
import polars as pl
import pytest

from ko_edu_dagster.build.materialize import materialize_partition
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.orchestration.runner import run_project
from ko_edu_dagster.project import split_assignment
from ko_edu_dagster.project.config_writer import init_project
from ko_edu_dagster.project.document_counts import collect_warnings, count_documents
from ko_edu_dagster.project.partitions import TEST, TRAIN
from ko_edu_dagster.project.project import Project
from tests.fakes.generated_text import generate_document
from tests.fakes.judge import serve_fake_judge
from tests.projects import (
    build_all,
    edit_config,
    make_project,
    make_rows,
    read_asset_table,
    read_filtered,
    read_split,
    take_snapshot,
    write_rows,
)

COLUMNS = (
    "id source source_dataset url text char_count token_count judged_chars quality_score expected_score confidence "
    "annotation_model judge_mode content_score critical_error noncritical_error"
)


def test_every_document_is_accounted_for(tmp_path):
    first = [
        *make_rows("a", 30),
        {"id": "a0", "text": generate_document("same id")},
        {"text": generate_document("no id")},
        {"text": " "},
    ]
    copy = {"id": "copy", "text": unicodedata.normalize("NFD", first[5]["text"])}
    root = make_project(tmp_path, {"a": first, "b": ([copy, *make_rows("b", 10)], {"take": 50, "annotate": 20})})
    build_all(root)
    counts = [
        (
            counts_row.read,
            counts_row.rejected,
            counts_row.dropped,
            counts_row.kept,
            counts_row.judged,
            counts_row.train + counts_row.test,
        )
        for counts_row in count_documents(take_snapshot(root))
    ]
    assert counts == [(33, 1, 0, 32, 32, 32), (11, 0, 1, 10, 10, 10)]
    assert read_asset_table(root, "deduplicated", "dropped").select("id", "duplicate_of").rows() == [("b:copy", "a:a5")]
    assert "a:a0~2" in read_asset_table(root, "deduplicated")["id"]
    assert read_asset_table(root, "documents", "rejected").select("file", "row").rows() == [("inputs/a.jsonl", 33)]
    warnings = " ".join(collect_warnings(take_snapshot(root)))
    assert "take = 50, but the source has only 11" in warnings
    assert "annotate = 20, but only 10" in warnings


@pytest.mark.slow
def test_empty_shards_and_sources_succeed(tmp_path):
    sources = {"a": (make_rows("a", 40), {"annotate": 100}), "copies": make_rows("a", 5), "nothing": ([], {"parts": 2})}
    root = make_project(
        tmp_path, sources, {"kind": "builtin", "shard_size": 30}, filter={"model": "builtin", "top": 0.5}
    )
    build_all(root, "report")
    assert [
        (counts_row.kept, counts_row.judged, counts_row.passed) for counts_row in count_documents(take_snapshot(root))
    ] == [
        (40, 40, 20),
        (0, 0, 0),
        (0, 0, 0),
    ]


def test_a_test_split_sampled_from_a_small_quota_is_kept_with_a_warning(tmp_path):
    root = make_project(tmp_path, {"a": (make_rows("a", 200), {"annotate": 30})})
    build_all(root)
    test = read_split(root, "test")
    edit_config(root, "source", 0, annotate=200)
    build_all(root)
    assert read_split(root, "test").equals(test)
    assert "--redraw-test" in " ".join(collect_warnings(take_snapshot(root)))


def test_the_data_set_opens_with_the_designed_columns(tmp_path):
    long = {"id": "long", "text": generate_document("long", 80), "url": "https://example.com/long"}
    root = make_project(tmp_path / "p", {"a": [*make_rows("a", 40), long]})
    build_all(root)
    loaded = datasets.load_dataset(str(root / "dataset"), cache_dir=str(tmp_path / "cache"))
    assert {name: part.column_names for name, part in loaded.items()} == dict.fromkeys(
        ("train", "test"), COLUMNS.split()
    )
    (row,) = [row for part in loaded.values() for row in part if row["id"] == "a:long"]
    assert (row["text"], row["url"], row["char_count"]) == (long["text"], long["url"], len(long["text"]))
    assert (row["judged_chars"], row["annotation_model"], row["critical_error"]) == (1200, "builtin-ngram", None)
    assert row["source_dataset"] == "a.jsonl"


def test_contact_data_reaches_neither_the_judge_nor_the_data_set(tmp_path, fake_judge):
    fake_judge.record = True
    records = [{"text": "문의는 name@example.com 또는 010-1234-5678로 주세요. 제12조, 2026-01-02."}]
    root = make_project(tmp_path, {"a": records}, fake_judge.project_config)
    build_all(root)
    for text in [read_split(root, "train")["text"][0], fake_judge.seen[-1].document]:
        assert "example.com" not in text
        assert "1234" not in text
        assert "제12조, 2026-01-02" in text
    edit_config(root, "documents", mask=False)
    build_all(root)
    assert read_split(root, "train")["text"][0] == records[0]["text"]


@pytest.mark.parametrize("keys", [{}, {"take": 70, "annotate": 50}])
@pytest.mark.parametrize("rule", [{"min_score": 1}, {"top": 0.3}])
@pytest.mark.slow
def test_parts_give_the_result_of_one_part(tmp_path, keys, rule):
    records = make_rows("a", 60) + make_rows("a", 10) + [{"id": "a1", "text": generate_document(n)} for n in range(20)]
    results = []
    for parts in (1, 4):
        source = (records, {"parts": parts, **keys})
        root = make_project(
            tmp_path / str(parts), {"a": source, "b": make_rows("a", 5, 57)}, filter={"model": "builtin", **rule}
        )
        build_all(root)
        build_all(root, "filtered")
        dropped = read_asset_table(root, "deduplicated", "dropped").select("id", "duplicate_of", "similarity")
        results.append([read_split(root, "train"), read_split(root, "test"), read_filtered(root), dropped])
    assert all(len(one) and one.equals(many) for one, many in zip(*results, strict=True))


def test_fewer_parts_leave_no_earlier_file_among_the_filtered(tmp_path):
    root = make_project(
        tmp_path, {"a": (make_rows("a", 30), {"parts": 3})}, filter={"model": "builtin", "min_score": 0}
    )
    build_all(root, "filtered")
    edit_config(root, "source", 0, parts=1)
    build_all(root, "filtered")
    assert read_filtered(root)["id"].to_list() == [f"a:a{n}" for n in range(30)]
    edit_config(root, "source", 0, parts=2)
    build_all(root, "filtered")
    assert read_filtered(root)["id"].to_list() == [f"a:a{n}" for n in range(30)]


def test_raising_a_quota_keeps_the_documents_already_chosen(tmp_path, fake_judge):
    judge = fake_judge.project_config | {"shard_size": 10}
    root = make_project(tmp_path, {"a": (make_rows("a", 200), {"take": 60, "annotate": 25})}, judge)
    build_all(root)
    chosen = read_asset_table(root, "annotations")["id"].to_list()
    edit_config(root, "source", 0, annotate=40)
    assert [name for name in build_all(root) if "annotations" in name] == ["annotations/a/0002", "annotations/a/0003"]
    edit_config(root, "source", 0, take=150, annotate=45)
    build_all(root)
    assert read_asset_table(root, "annotations")["id"].to_list()[:25] == chosen
    assert fake_judge.counts["documents"] == 45


def test_balanced_selection_finds_more_of_the_rare_scores(tmp_path):
    laws = pl.read_ndjson(init_project(tmp_path, preset="demo").root / "demo/law.jsonl").select("id", "text").to_dicts()
    counts = {}
    for select in ("random", "balanced"):
        root = make_project(tmp_path / select, {"a": (make_rows("a", 300) + laws, {"annotate": 20, "select": select})})
        build_all(root, "annotations")
        counts[select] = read_asset_table(root, "annotations")["id"].str.contains("law").sum()
    assert counts["balanced"] >= max(2 * counts["random"], 4)


def test_the_test_split_outlives_a_new_judge_and_changes_only_when_redrawn(tmp_path, fake_judge):
    root = make_project(
        tmp_path, {"a": make_rows("a", 100), "b": (make_rows("b", 50), {"test": False})}, fake_judge.project_config
    )
    build_all(root)
    ids = set(read_split(root, "test")["id"])
    assert ids
    assert all(name.startswith("a:") for name in ids)
    edit_config(root, "judge", kind="builtin", urls=None)
    build_all(root)
    assert set(read_split(root, "test")["id"]) == ids
    assert set(read_split(root, "train")["annotation_model"]) == {"builtin-ngram"}
    Project(root).pins.reset_test_split()
    build_all(root)
    assert set(read_split(root, "test")["id"]) != ids
    assert not set(read_split(root, "test")["id"]) & set(read_split(root, "train")["id"])


def test_a_document_that_the_judge_saw_as_a_test_document_stays_out_of_train(tmp_path):
    root = make_project(
        tmp_path, {"a": [{"text": generate_document(n, 50)} for n in range(30)], "b": make_rows("b", 1)}
    )
    build_all(root)
    prefix = read_split(root, "test").filter(pl.col("source") == "a")["text"][0][:1200]
    write_rows(
        root / "inputs/b.jsonl",
        [{"id": "x", "text": prefix + " ".join(generate_document(f"x{n}") for n in range(30))}],
    )
    build_all(root)
    assert "b:x" in read_asset_table(root, "annotations")["id"]
    assert "b:x" not in read_split(root, "train")["id"]
    assert take_snapshot(root).get_metadata(TRAIN)["near_test_count"] == 1


@pytest.mark.slow
def test_a_document_that_cannot_be_judged_has_no_score_and_is_tried_in_three_runs(tmp_path, fake_judge):
    records = [*make_rows("a", 20), {"id": "bad", "text": "독이 든 문서입니다"}]
    fake_judge.fault = lambda request: 400 if "독이 든" in request.document else None
    root = make_project(tmp_path, {"a": records}, fake_judge.project_config, filter={"model": "builtin"})
    assert ["annotations/a/0000" in build_all(root, "report") for _ in range(4)] == [True, True, True, False]
    assert "tried again" not in (root / "report.html").read_text()
    failed = read_asset_table(root, "annotations").filter(pl.col("error").is_not_null())
    assert failed.select("id", "quality_score").rows() == [("a:bad", None)]
    assert take_snapshot(root).get_metadata(TRAIN)["rows"] + take_snapshot(root).get_metadata(TEST)["rows"] == 20


@pytest.mark.slow
def test_every_classifier_version_is_kept_and_can_be_pinned(tmp_path, fake_judge):
    root = make_project(tmp_path, {"a": make_rows("a", 90)}, fake_judge.project_config, filter={"min_score": 2})
    build_all(root, "filtered")
    version, passed = (
        take_snapshot(root).get_metadata(AssetPartition("classifier", "ngram"))["version"],
        read_filtered(root),
    )
    assert passed["score"].min() >= 2
    edit_config(root, "source", 0, annotate=70)
    build_all(root, "filtered")
    assert len(list((root / "models").glob("ngram-*/model.safetensors"))) == 2
    edit_config(root, "filter", model=version)
    assert build_all(root, "filtered") == ["scores/a", "filtered/a"]
    assert read_filtered(root).equals(passed)


CUSTOM_RUBRIC = """
prompt = "clarity(1~5)와 advert(참, 거짓)를 JSON으로 답하세요.\\n<EXAMPLE>\\n끝."
field = [{ key = "clarity", type = "ordinal", lowest = 1, highest = 5 }, { key = "advert", type = "boolean" }]
score = { of = ["clarity"], cap = { advert = 2 } }
"""


@pytest.mark.parametrize(("rubric", "kind", "threshold"), [("three-axis", "fasttext", 0.5), ("own.toml", "ngram", 4)])
@pytest.mark.slow
def test_other_rubrics_go_through_the_whole_graph(tmp_path, tokenizer_directory, rubric, kind, threshold):
    (tmp_path / "own.toml").write_text(CUSTOM_RUBRIC)
    loaded_rubric = load_rubric(JudgeSettings(rubric=rubric).resolve_paths(tmp_path))
    with serve_fake_judge(
        tokenizer_directory, prompts=[loaded_rubric.prompt], score=lambda text: len(text) % 5
    ) as server:
        judge = server.config | {"rubric": rubric, "agreement_sample": 10}
        root = make_project(tmp_path, {"a": make_rows("a", 200)}, judge, filter={"classifier": kind})
        build_all(root, "report")
    train = read_split(root, "train")
    assert train.columns[-len(loaded_rubric.columns) :] == list(loaded_rubric.columns)
    assert set(train["quality_score"]) <= {1, 2, 3, 4, 5}
    assert take_snapshot(root).get_metadata(AssetPartition("filtered", "a"))["min_score"] == threshold
    assert loaded_rubric.name in (root / "report.html").read_text()


def test_too_few_labels_raise_an_error_that_a_pinned_model_avoids(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 6)})
    with pytest.raises(KoEduError, match="label"):
        build_all(root, "filtered")
    edit_config(root, "filter", model="builtin")
    assert build_all(root, "filtered") == ["scores/a", "filtered/a"]


def rename_with_its_file(root):
    (root / "inputs/a.jsonl").rename(root / "inputs/c.jsonl")
    edit_config(root, "source", 1, name="c", path="inputs/c.jsonl")


def swap_names(root):
    edit_config(root, "source", 0, name="a")
    edit_config(root, "source", 1, name="first")


def reverse_ids(root):
    write_rows(root / "inputs/a.jsonl", [row | {"id": 59 - n} for n, row in enumerate(make_rows("a", 60))])


def put_copies_first(root):
    write_rows(root / "inputs/first.jsonl", [{"text": row["text"]} for row in make_rows("a", 60)])


def drop_a_word_from_each(root):
    write_rows(
        root / "inputs/a.jsonl",
        [{"id": n, "text": row["text"].split(" ", 1)[1]} for n, row in enumerate(make_rows("a", 60))],
    )


@pytest.mark.parametrize(
    "change", [rename_with_its_file, swap_names, reverse_ids, put_copies_first, drop_a_word_from_each]
)
@pytest.mark.slow
def test_a_test_document_stays_in_test_when_its_id_or_its_text_changes(tmp_path, change):
    numbered = {name: [row | {"id": n} for n, row in enumerate(make_rows(name, 60))] for name in "fa"}
    root = make_project(tmp_path, {"first": (numbered["f"], {"test": False}), "a": numbered["a"]})
    build_all(root)
    suffixes = sorted(read_split(root, "test")["text"].str.tail(50))
    change(root)
    build_all(root)
    assert suffixes
    assert sorted(read_split(root, "test")["text"].str.tail(50)) == suffixes
    assert not set(read_split(root, "train")["text"].str.tail(50)) & set(suffixes)


def test_a_source_that_takes_a_removed_sources_name_does_not_take_its_test_ids(tmp_path):
    numbered = {name: [row | {"id": n} for n, row in enumerate(make_rows(name, 40))] for name in "ab"}
    root = make_project(tmp_path, numbered)
    build_all(root)
    before = read_split(root, "test").filter(source="b")["text"]
    make_project(root, {"a": ([], {"path": "inputs/b.jsonl"})})
    build_all(root)
    assert read_split(root, "test")["text"].equals(before)


def test_undoing_a_change_brings_back_the_documents_chosen_before_it(tmp_path):
    root = make_project(tmp_path, {"first": make_rows("f", 1), "a": (make_rows("a", 120), {"annotate": 60})})
    build_all(root)
    before = read_split(root, "train"), read_split(root, "test")
    for first in (make_rows("a", 50), make_rows("f", 1)):
        write_rows(root / "inputs/first.jsonl", first)
        build_all(root)
    assert read_split(root, "train").equals(before[0])
    assert read_split(root, "test").equals(before[1])


@pytest.mark.parametrize("without_manifests", [False, True])
def test_a_renamed_source_leaves_no_directory_in_filtered(tmp_path, without_manifests):
    root = make_project(tmp_path, {"a": (make_rows("a", 10), {"parts": 2})}, filter={"model": "builtin"})
    build_all(root, "filtered")
    edit_config(root, "source", 0, name="b")
    if without_manifests:
        shutil.rmtree(root / "build")
    build_all(root, "filtered")
    assert [path.name for path in (root / "filtered").iterdir()] == ["b"]


def test_a_run_with_nothing_to_build_still_deletes_a_removed_sources_files(tmp_path):
    build_all(
        make_project(tmp_path, {"a": make_rows("a", 5), "b": make_rows("b", 5)}, filter={"model": "builtin"}),
        "filtered",
    )
    assert (
        run_project(make_project(tmp_path, {"a": make_rows("a", 5)}, filter={"model": "builtin"}), until="filtered")
        == []
    )
    assert [path.name for path in (tmp_path / "filtered").iterdir()] == ["a"]


def test_a_new_test_split_deletes_the_stale_train_split(tmp_path):
    root = make_project(tmp_path, {"a": make_rows("a", 60)})
    build_all(root)
    Project(root).pins.reset_test_split()
    materialize_partition(Project(root), TEST)
    assert [path.name for path in (root / "dataset/data").iterdir()] == ["test-00000.parquet"]
    assert build_all(root) == ["splits/train"]


def test_a_long_test_document_is_found_under_a_new_id_and_window_without_reading_the_others(
    tmp_path, fake_judge, monkeypatch
):
    records = [{"id": n, "text": generate_document(n, 40)} for n in range(40)]
    root = make_project(tmp_path, {"a": records})
    build_all(root)
    before, hashed, hashes = set(read_split(root, "test")["text"]), [], split_assignment.hash_texts
    monkeypatch.setattr(split_assignment, "hash_texts", lambda texts: hashed.extend(texts) or hashes(texts))
    judge = fake_judge.project_config | {"document_tokens": 100}
    build_all(make_project(root, {"a": [row | {"id": 39 - row["id"]} for row in records]}, judge))
    assert set(read_split(root, "test")["text"]) == before
    assert 0 < len(set(hashed)) < 20


def test_the_unmet_quota_warning_follows_the_quota(tmp_path):
    root = make_project(tmp_path, {"a": (make_rows("a", 10), {"take": 50})})
    build_all(root, "deduplicated")
    edit_config(root, "source", 0, take=None)
    build_all(root, "deduplicated")
    assert collect_warnings(take_snapshot(root)) == []


@pytest.mark.slow
def test_the_report_and_card_follow_settings_that_change_no_row(tmp_path, fake_judge):
    root = make_project(tmp_path, {"a": make_rows("a", 5)}, fake_judge.project_config, filter={"model": "builtin"})
    build_all(root, "report")
    edit_config(root, "judge", document_tokens=3333)
    assert build_all(root, "report") == ["truncated/a", "judge_audit", "judge_agreement", "report"]
    assert "3,333" in (root / "dataset/README.md").read_text()
