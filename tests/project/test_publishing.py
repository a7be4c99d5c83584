import io
import json
import shutil

import polars as pl
import pytest

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.publishing import publish
from tests.command import run_ko_edu
from tests.fakes.hub import TOKEN, USER, serve_fake_hub
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer
from tests.projects import build_all, edit_config, make_project, make_rows, read_split, take_snapshot, write_rows
from tests.report.html_injection import ParsedPage

REPO = f"{USER}/corpus"
DATA_FILES = ["data/test-00000.parquet", "data/train-00000.parquet"]


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    sources = {
        "web": (make_rows("w", 60), {"license": "MIT"}),
        "secret": (make_rows("secret", 40), {"license": "Confidential"}),
    }
    with serve_fake_judge(write_tiny_tokenizer(tmp_path_factory.mktemp("tokenizer"))) as judge:
        root = make_project(tmp_path_factory.mktemp("publish"), sources, judge.config | {"audit": False})
        build_all(root, "classifier")
    return root


@pytest.fixture
def project(built_project, tmp_path):
    return shutil.copytree(built_project, tmp_path / "project")


@pytest.fixture(autouse=True)
def hub():
    with serve_fake_hub(TOKEN) as server:
        yield server


def get_uploaded_files(hub, kind="dataset"):
    return {name: content for name, content in hub.repos[kind, REPO].files.items() if name != ".gitattributes"}


def find_model_directory(project, kind):
    snapshot = take_snapshot(project)
    return next(snapshot.project.models.glob(f"{kind}-*"))


def test_split_files_and_card_are_uploaded_privately(hub, project):
    (project / "dataset" / "notes.txt").write_text("mine")
    shutil.copyfile(project / "dataset" / DATA_FILES[0], project / "dataset" / "data" / "test-old.parquet")
    assert f"privately at {hub.url}/datasets/{REPO}" in run_ko_edu("-C", project, "publish", REPO)
    files = get_uploaded_files(hub)
    assert sorted(files) == ["README.md", *DATA_FILES] and hub.repos["dataset", REPO].private
    assert all(files[name] == (project / "dataset" / name).read_bytes() for name in DATA_FILES)
    assert str(project.parent).encode() not in files["README.md"] and b"127.0.0.1" not in files["README.md"]
    assert not (project / ".cache" / "publish").exists() and not take_snapshot(project).get_pending(
        take_snapshot(project).graph.select("splits")
    )


def test_public_makes_the_repository_public(hub, project):
    publish(REPO, public=True, project=project)
    assert not hub.repos["dataset", REPO].private


@pytest.mark.parametrize("model", [False, True])
def test_stale_result_is_rejected_before_any_request(hub, project, model):
    write_rows(project / "inputs" / "web.jsonl", make_rows("other", 5))
    with pytest.raises(KoEduError, match=r"not up to date.*stale"):
        publish(REPO, model=model, project=project)
    assert not hub.requests


def test_corrupt_file_is_rejected(project):
    (project / "dataset" / DATA_FILES[1]).write_bytes(b"PAR1")
    with pytest.raises(KoEduError, match="modified or is corrupt"):
        publish(REPO, project=project)


def test_excluded_source_leaves_no_row_count_or_name(hub, project):
    edit_config(project, "source", 1, publish=False)
    publish(REPO, project=project)
    files = get_uploaded_files(hub)
    test, train = (pl.read_parquet(io.BytesIO(files[name])) for name in DATA_FILES)
    assert train.equals(read_split(project, "train").filter(source="web"))
    assert test.equals(read_split(project, "test").filter(source="web"))
    assert not any(word in content for content in files.values() for word in (b"secret", b"Confidential"))
    card = ParsedPage.of_markdown(files["README.md"].decode())
    assert ["Total", str(len(train)), "100.00%", str(len(test)), "100.00%"] in card.rows
    assert "60 Korean documents from 1 source," in card.text
    assert set(read_split(project, "train")["source"]) == {"web", "secret"}


def test_fully_excluded_split_is_omitted_from_the_card(hub, tmp_path):
    sources = {"secret": (make_rows("secret", 40), {"publish": False}), "web": (make_rows("w", 5), {"test": False})}
    build_all(make_project(tmp_path, sources))
    publish(REPO, project=tmp_path)
    assert sorted(get_uploaded_files(hub)) == ["README.md", DATA_FILES[1]]
    assert b"test-*" not in get_uploaded_files(hub)["README.md"]


def test_excluding_every_source_is_an_error(project):
    for source in (0, 1):
        edit_config(project, "source", source, publish=False)
    with pytest.raises(KoEduError, match="nothing to publish"):
        publish(REPO, project=project)


@pytest.mark.parametrize(("first_repo", "second_repo"), [("corpus", REPO), (REPO, "corpus")])
def test_history_with_an_excluded_source_is_not_made_public(hub, project, caplog, first_repo, second_repo):
    publish(first_repo, project=project)
    edit_config(project, "source", 1, publish=False)
    publish(REPO, project=project)
    assert "Earlier commits" in caplog.text
    with pytest.raises(KoEduError, match="--public would show them"):
        publish(second_repo, public=True, project=project)
    assert hub.repos.pop(("dataset", REPO)).private
    publish(REPO, public=True, project=project)
    assert not hub.repos["dataset", REPO].private


@pytest.mark.parametrize("change", [{"name": "hidden", "publish": False}, {"annotate": 0}])
def test_history_is_checked_however_a_source_left_the_upload(hub, project, change):
    publish(REPO, project=project)
    edit_config(project, "source", 1, **change)
    build_all(project)
    with pytest.raises(KoEduError, match=r"hold secret.*--public would show them"):
        publish(REPO, public=True, project=project)


def test_renamed_source_does_not_count_as_omitted(hub, project):
    publish(REPO, project=project)
    edit_config(project, "source", 1, name="open")
    build_all(project)
    publish(REPO, public=True, project=project)
    assert not hub.repos["dataset", REPO].private


def test_classifier_replaces_one_of_another_kind(hub, project):
    for kind in ("fasttext", "ngram"):
        edit_config(project, "filter", classifier=kind)
        publish(REPO, model=True, project=project)
    assert set(get_uploaded_files(hub, "model")) == {"README.md", "metrics.json", "model.safetensors"}


def test_corrupt_pinned_version_is_rejected(hub, project):
    directory = find_model_directory(project, "ngram")
    edit_config(project, "filter", model=directory.name)
    (directory / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(KoEduError, match="changed or damaged"):
        publish(REPO, model=True, project=project)


@pytest.mark.parametrize("kind", ["ngram", "fasttext"])
def test_selected_classifier_is_uploaded_with_its_card(hub, project, kind):
    edit_config(project, "filter", classifier=kind)
    publish(REPO, model=True, project=project)
    assert get_uploaded_files(hub, "model") == {
        path.name: path.read_bytes() for path in find_model_directory(project, kind).iterdir()
    }
    assert hub.repos["model", REPO].private


def test_pinned_version_is_uploaded_only_if_the_project_trained_it(hub, project):
    edit_config(project, "filter", model=find_model_directory(project, "fasttext").name)
    publish(REPO, model=True, project=project)
    assert "model.bin" in get_uploaded_files(hub, "model")
    edit_config(project, "filter", model="builtin")
    with pytest.raises(KoEduError, match="did not train"):
        publish(REPO, model=True, project=project)


def test_untrained_classifier_is_rejected(tmp_path):
    build_all(make_project(tmp_path, {"web": make_rows("w", 1)}, filter={"classifier": "fasttext"}), "classifier")
    with pytest.raises(KoEduError, match="no fasttext classifier to publish"):
        publish(REPO, model=True, project=tmp_path)


def test_classifier_is_reevaluated_without_an_excluded_source(hub, project):
    assert "secret" in (find_model_directory(project, "ngram") / "README.md").read_text()
    edit_config(project, "source", 1, publish=False)
    publish(REPO, model=True, project=project)
    files = get_uploaded_files(hub, "model")
    assert not any(b"secret" in content for content in files.values())
    assert json.loads(files["metrics.json"])["documents"] == len(read_split(project, "test").filter(source="web"))


def test_fasttext_vocabulary_from_an_excluded_source_is_rejected(hub, project):
    edit_config(project, "source", 1, publish=False)
    edit_config(project, "filter", classifier="fasttext")
    with pytest.raises(KoEduError, match="lists the words"):
        publish(REPO, model=True, project=project)
    assert not hub.repos


@pytest.mark.parametrize("model", [False, True])
@pytest.mark.parametrize("license", [None, " ", "Unknown", "None stated"])
def test_public_upload_names_every_unlicensed_source_before_any_request(hub, project, license, model):
    for index in (0, 1):
        edit_config(project, "source", index, license=license)
    with pytest.raises(KoEduError, match="none is stated for web, secret"):
        publish(REPO, model=model, public=True, project=project)
    assert not hub.requests


def test_unlicensed_source_is_allowed_privately_or_with_an_explicit_publish_key(hub, project):
    for index in (0, 1):
        edit_config(project, "source", index, license=None)
    publish(f"{USER}/private", project=project)
    edit_config(project, "source", 0, publish=True)
    edit_config(project, "source", 1, publish=False)
    publish(REPO, public=True, project=project)
    assert not hub.repos["dataset", REPO].private
