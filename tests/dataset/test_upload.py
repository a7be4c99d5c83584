import pytest

from ko_edu_dagster.dataset.upload import upload_directory
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.sources.hub import client
from ko_edu_dagster.utils.retry import Backoff
from tests.fakes.hub import READ_TOKEN, TOKEN, USER, serve_fake_hub

REPO = f"{USER}/corpus"
FILES = {"README.md": "---\nlanguage: [ko]\n---\n# 말뭉치\n".encode(), "data/train-00000.parquet": b"PAR1" * 1000}


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF", Backoff(max_attempts=3, initial_delay=0.001))
    with serve_fake_hub(TOKEN) as server:
        yield server


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "data").mkdir()
    for name, content in {**FILES, "data/.half-written.tmp": b"x"}.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def get_uploaded_files(repo):
    return {name: content for name, content in repo.files.items() if name != ".gitattributes"}


@pytest.mark.parametrize("name", [REPO, "corpus"])
def test_new_repository_is_private_and_gets_one_commit(hub, directory, name):
    assert upload_directory(name, directory, repo_type="dataset", public=False) == f"{hub.url}/datasets/{REPO}"
    repo = hub.repos["dataset", REPO]
    assert (get_uploaded_files(repo), repo.private, len(repo.commits)) == (FILES, True, 2)


def test_model_is_uploaded_to_a_model_repository(hub, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"weights")
    assert upload_directory(REPO, tmp_path, repo_type="model", public=True) == f"{hub.url}/{REPO}"
    repo = hub.repos["model", REPO]
    assert (get_uploaded_files(repo), repo.private) == ({"model.safetensors": b"weights"}, False)


def test_commit_deletes_stale_shards_and_keeps_other_files(hub, directory):
    existing_files = {"data/train-00000.parquet": b"old", "data/train-00001.parquet": b"old", "NOTES.md": b"mine"}
    repo = hub.add(REPO, existing_files, private=True)
    upload_directory(REPO, directory, repo_type="dataset", public=True)
    assert (get_uploaded_files(repo), repo.private, len(repo.commits)) == (FILES | {"NOTES.md": b"mine"}, False, 2)


def test_private_upload_to_a_public_repository_is_rejected(hub, directory):
    repo = hub.add(REPO, {})
    with pytest.raises(KoEduError, match="exists and is public"):
        upload_directory(REPO, directory, repo_type="dataset", public=False)
    assert (get_uploaded_files(repo), hub.blobs) == ({}, {})


@pytest.mark.parametrize("path_fragment", ["/lfs/objects/batch", "/lfs/", "/commit/"])
def test_failed_upload_leaves_the_repository_private_and_unchanged(hub, directory, path_fragment):
    repo = hub.add(REPO, {"data/old.parquet": b"old"}, private=True)
    hub.inject_fault(403, path_fragment, after=int(path_fragment == "/lfs/"))
    with pytest.raises(KoEduError, match="Cannot upload"):
        upload_directory(REPO, directory, repo_type="dataset", public=True)
    assert (get_uploaded_files(repo), repo.private) == ({"data/old.parquet": b"old"}, True)


@pytest.mark.parametrize("path_fragment", ["/repos/create", "/validate-yaml", "/commit/", "/settings"])
def test_transient_failure_is_retried(hub, directory, path_fragment):
    hub.inject_fault(502, path_fragment)
    upload_directory(REPO, directory, repo_type="dataset", public=True)
    assert get_uploaded_files(hub.repos["dataset", REPO]) == FILES


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        ("", REPO, "needs a token with write access"),
        ("hf_expired", REPO, "does not accept the token"),
        ("hf_토큰", REPO, "token is malformed"),
        (READ_TOKEN, REPO, "may not write there"),
        (TOKEN, "other/corpus", "may not write there"),
        (TOKEN, "other/existing", "may not write there"),
        (TOKEN, "a/b/c", "OWNER/NAME"),
    ],
)
def test_missing_token_or_permission_is_reported(hub, directory, monkeypatch, token, repo, message):
    hub.add("other/existing", {})
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(KoEduError, match=message) as raised:
        upload_directory(repo, directory, repo_type="dataset", public=True)
    assert not token or token not in str(raised.value)


def test_empty_directory_is_rejected_before_any_request(hub, tmp_path):
    with pytest.raises(KoEduError, match="nothing to upload"):
        upload_directory(REPO, tmp_path, repo_type="dataset", public=False)
    assert not hub.requests
