import json
import shutil

import polars as pl
import pytest

import ko_edu_dagster
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.document_counts import collect_warnings
from ko_edu_dagster.project.partitions import TRAIN
from tests.command import run_ko_edu
from tests.fakes.generated_text import generate_document
from tests.projects import (
    build_all,
    edit_config,
    make_project,
    make_rows,
    read_asset_table,
    read_split,
    take_snapshot,
    write_rows,
)

ROWS = [{"id": "long", "text": generate_document("long", 60)}, *make_rows("a", 40)]


@pytest.fixture(scope="module")
def built_root(tmp_path_factory):
    sources = {"a": ROWS, "unjudged": (make_rows("u", 2), {"annotate": 0})}
    root = make_project(tmp_path_factory.mktemp("corrections"), sources)
    build_all(root)
    return root


@pytest.fixture
def root(built_root, tmp_path):
    return shutil.copytree(built_root, tmp_path / "project")


def read_dataset(root):
    return pl.concat(read_split(root, name) for name in ("train", "test"))


def read_corrected_rows(root):
    return read_dataset(root).filter(judge_mode="correction").select("id", "quality_score", "annotation_model").rows()


@pytest.mark.slow
def test_a_correction_is_marked_leaves_the_judgement_alone_and_can_be_undone(root):
    dataset, annotations = read_dataset(root), read_asset_table(root, "annotations")
    ko_edu_dagster.correct("a:long", 4, project=root)
    assert str(take_snapshot(root).get_state(TRAIN)) == "stale (corrections changed)"
    assert build_all(root) == ["splits/test", "splits/train"]
    assert read_corrected_rows(root) == [("a:long", 4, "user")]
    assert read_dataset(root).schema == dataset.schema
    assert read_dataset(root).filter(id="a:long")["expected_score"].to_list() == [None]
    assert read_asset_table(root, "annotations").equals(annotations)
    assert "with the user's score 4" in run_ko_edu("-C", root, "trace", "a:long")

    run_ko_edu("-C", root, "correct", "a:long", "--undo")
    build_all(root)
    assert read_dataset(root).equals(dataset)


def test_a_typed_correction_follows_its_text_through_new_ids_and_a_clean_rebuild(root):
    lines = '{"id": "a:a3", "score": 0}\r\n\r\n{"id": "a:a3", "score": 4, "note": "좋은 글"}\r\n'
    (root / "corrections.jsonl").write_text(lines, encoding="utf-8-sig")
    build_all(root)
    assert read_corrected_rows(root) == [("a:a3", 4, "user")]
    assert "좋은 글" in (root / "corrections.jsonl").read_text(encoding="utf-8")

    write_rows(root / "inputs/a.jsonl", [row | {"id": f"new-{row['id']}"} for row in ROWS])
    edit_config(root, "source", 0, name="renamed")
    for name in ("build", "dataset"):
        shutil.rmtree(root / name)
    build_all(root)
    assert read_corrected_rows(root) == [("renamed:new-a3", 4, "user")]


def test_a_correction_whose_text_has_changed_is_reported_and_not_applied(root):
    ko_edu_dagster.correct("a:a0", 4, project=root)
    write_rows(
        root / "inputs/a.jsonl", [row | {"text": "바뀐 글입니다."} if row["id"] == "a0" else row for row in ROWS]
    )
    build_all(root)
    assert read_corrected_rows(root) == []
    assert "1 of the 1 corrections match the text of no" in " ".join(collect_warnings(take_snapshot(root)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a:a1,3", "line 2: Expecting value"),
        ('{"id": "a:a1"}', "line 2: Expected an object"),
        ('{"id": "a:a1", "score": 5}', "line 2: score=5 is not an integer from 0 to 4"),
        ('{"id": "a:a1", "score": true}', "line 2: score=True"),
        ('{"id": "a:nowhere", "score": 1}', "line 2: No document with id='a:nowhere'"),
        ('{"id": "unjudged:u0", "score": 1}', "line 2: No document with id='unjudged:u0' was sampled"),
    ],
)
def test_an_invalid_line_is_named_and_the_file_is_unchanged(root, line, message):
    content = json.dumps({"id": "a:a0", "score": 1}) + "\n" + line
    (root / "corrections.jsonl").write_text(content)
    with pytest.raises(KoEduError, match=message):
        build_all(root)
    assert (root / "corrections.jsonl").read_text() == content


@pytest.mark.slow
def test_an_edited_split_is_backed_up_before_it_is_rebuilt(root):
    edited = read_split(root, "train").with_columns(quality_score=4)
    edited.write_parquet(root / "dataset/data/train-00000.parquet")
    assert "`ko-edu correct`" in run_ko_edu("-C", root, "run", "--until", "splits")
    (backup_path,) = root.glob("build/splits/train/modified-*")
    assert pl.read_parquet(backup_path).equals(edited)
