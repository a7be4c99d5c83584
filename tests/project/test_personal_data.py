"""Personal data in any input column reaches no output, and masking moves no document between splits."""

import io
import json

import polars as pl
import pytest
import xxhash

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.publishing import publish
from tests.fakes.hub import TOKEN, USER, serve_fake_hub
from tests.projects import build_all, edit_config, make_project, make_rows, read_filtered, read_split

REPO = f"{USER}/corpus"
SECRETS = ("@example.com", "010-0000-", "900101-1", "110-000-")


def make_record(index, record):
    ids = [f"user{index // 8}@example.com", f"900101-1{index:06d}", None, str(index)]
    text = record["text"] + (f" 입금 계좌 110-000-{index:06d}" if index % 3 else "")
    return {"id": ids[index % 4], "text": text, "url": f"https://a.example/?phone=010-0000-{index:04d}"}


@pytest.fixture
def project(tmp_path):
    records = [make_record(index, record) for index, record in enumerate(make_rows("w", 90))]
    source = (records, {"annotate": 60, "parts": 2, "license": "MIT"})
    make_project(tmp_path, {"web": source}, filter={"model": "builtin", "min_score": 0})
    (tmp_path / "inputs/web.jsonl").rename(tmp_path / "inputs/hong@example.com.jsonl")
    edit_config(tmp_path, "source", 0, path="inputs/hong@example.com.jsonl")
    return tmp_path


@pytest.fixture
def hub():
    with serve_fake_hub(TOKEN) as server:
        yield server


def find_secrets(text):
    return [secret for secret in SECRETS if secret in text.replace("\\", "")]


def read_text_prefixes(project):
    return {split: set(read_split(project, split)["text"].str.head(40)) for split in ("train", "test")}


def test_upload_and_filtered_corpus_hold_no_personal_data(project, hub):
    build_all(project)
    build_all(project, "filtered")
    publish(REPO, public=True, project=project)
    files = hub.repos["dataset", REPO].files
    rows = pl.concat(pl.read_parquet(io.BytesIO(files[name])) for name in files if name.endswith(".parquet"))
    assert len(rows) == 60 and len(read_filtered(project)) == 90
    assert not find_secrets(rows.write_ndjson() + read_filtered(project).write_ndjson() + files["README.md"].decode())
    assert set(rows["url"]) == {"https://a.example/?phone=[전화번호]"}


def test_replaced_id_depends_only_on_the_masked_text(project):
    build_all(project, "filtered")
    for index, (document_id, text) in enumerate(read_filtered(project).select("id", "text").iter_rows()):
        assert document_id == f"web:{index if index % 4 == 3 else xxhash.xxh3_64_hexdigest(text.encode())}"


@pytest.mark.parametrize("first_mask", [False, True])
def test_changing_mask_keeps_the_sample_and_the_test_split(project, first_mask):
    edit_config(project, "documents", mask=first_mask)
    build_all(project)
    expected, first_ids = read_text_prefixes(project), set(read_split(project, "test")["id"])
    edit_config(project, "documents", mask=not first_mask)
    build_all(project)
    assert read_text_prefixes(project) == expected
    assert set(read_split(project, "test")["id"]) != first_ids


@pytest.mark.parametrize("was_recorded", [True, False])
def test_history_with_less_masking_is_not_made_public(project, hub, was_recorded):
    edit_config(project, "documents", mask=False)
    build_all(project)
    publish(REPO, project=project)
    if not was_recorded:
        record = json.loads((path := project / "pins/published.json").read_text())
        del record["masking_versions"]
        path.write_text(json.dumps(record))
    edit_config(project, "documents", mask=True)
    build_all(project)
    publish(REPO, project=project)
    with pytest.raises(KoEduError, match=r"unmasked personal data.*--public would show them"):
        publish(REPO, public=True, project=project)
    assert hub.repos["dataset", REPO].private


def test_source_name_with_personal_data_is_rejected(project, hub):
    edit_config(project, "source", 0, name="kim-01000001234")
    with pytest.raises(KoEduError, match="look like personal data: kim-01000001234"):
        publish(REPO, project=project)
    assert not hub.requests
