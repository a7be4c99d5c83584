"""A project that the released version left partly built opens and finishes under the current code.

Both versions are driven through the command line only, so no refactoring needs to change this module.
"""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
import tomlkit

from tests.command import run_ko_edu
from tests.fakes.generated_text import generate_document
from tests.fakes.hub import TOKEN, USER, serve_fake_hub
from tests.fakes.judge import serve_fake_judge
from tests.fakes.judge_tokenizer import write_tiny_tokenizer

pytestmark = pytest.mark.slow

RELEASED_COMMIT = "b4fc584"
REPOSITORY = Path(__file__).parents[2]
MODEL_PATTERNS = {"ngram": "ngram-*/model.safetensors", "fasttext": "fasttext-*/model.bin"}
ACCOUNT_NUMBER = "110-000-123456"
PREFIX_LENGTH = 60
"""The first characters of a text identify its document, whatever is masked in its id or further on."""


def make_record(source_name, index):
    """Source `web` has personal data in ids, URLs and texts; `blog` has no ids."""
    text = generate_document(f"{source_name}{index}", 4 + index % 4)
    if index % 4 == 0 and source_name != "late":
        text += f" 입금 계좌 {ACCOUNT_NUMBER}" if index % 8 else " 문의 010-0000-1234"
    record_id = f"user{index // 4}@example.com" if source_name == "web" and index % 2 == 0 else str(index)
    record = {"text": text, "url": f"https://site.example/{index}?phone=010-0000-1234"}
    return record if source_name == "blog" else record | {"id": record_id}


def write_source(project, name, row_count, **keys):
    records = [make_record(name, index) for index in range(row_count)]
    (project / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return {"name": name, "path": f"{name}.jsonl", **keys}, [record["text"] for record in records]


def extract_release(directory):
    command = ["git", "-C", REPOSITORY, "archive", RELEASED_COMMIT, "ko_edu_dagster"]
    archive = subprocess.run(command, capture_output=True)
    assert archive.returncode == 0, f"commit {RELEASED_COMMIT} is required (git fetch --unshallow): {archive.stderr}"
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def read_split(project, name):
    return pl.read_parquet(sorted(project.glob(f"dataset/data/{name}-*.parquet")))


def get_prefixes(rows):
    return set(rows["text"].str.head(PREFIX_LENGTH))


def get_request_keys(requests, prefixes):
    """Identify each request for an input document by its protocol, text, JSON key and sampling seed."""
    return {
        (request.mode, request.document, request.key, request.body.get("seed"))
        for request in requests
        if request.document[:PREFIX_LENGTH] in prefixes
    }


def score_with_models(package_root, models, input_path, *options):
    scores = {}
    for kind, pattern in MODEL_PATTERNS.items():
        (model,) = models.glob(pattern)
        output = models.parent / "scores.parquet"
        run_ko_edu("score", input_path, "-o", output, "--model", model, *options, cwd=package_root)
        scores[kind] = pl.read_parquet(output)["score"].to_list()
    return scores


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """Build with the release, add a source of which one shard is partly judged, then finish with the current code.

    `python -m` imports the package from the working directory, so `cwd` selects the version.
    """
    directory = tmp_path_factory.mktemp("upgrade")
    release, project = extract_release(directory / "release"), directory / "project"
    project.mkdir()
    web, web_texts = write_source(project, "web", 140, annotate=100)
    blog, blog_texts = write_source(project, "blog", 80, annotate=60)
    late, late_texts = write_source(project, "late", 120, annotate=120)
    prefixes = {text[:PREFIX_LENGTH] for text in (*web_texts, *blog_texts, *late_texts)}
    assert len(prefixes) == 340
    failing_texts = set(late_texts[5:60:25])

    with serve_fake_judge(write_tiny_tokenizer(directory / "tokenizer"), record=True) as server:
        judge = server.config | {"shard_size": 100, "agreement_sample": 10, "retry_seconds": 0}
        (project / "ko-edu.toml").write_text(tomlkit.dumps({"judge": judge, "source": [web, blog]}))
        run_ko_edu("-C", project, "run", cwd=release)
        before = {name: read_split(project, name) for name in ("train", "test")}
        models = shutil.copytree(project / "models", directory / "models")
        released_project = shutil.copytree(project, directory / "released-project")

        (project / "ko-edu.toml").write_text(tomlkit.dumps({"judge": judge, "source": [web, blog, late]}))
        server.fault = lambda request: 500 if request.document in failing_texts else None
        run_ko_edu("-C", project, "run", "--until", "annotations", "--partition", "late/0000", cwd=release, ok=False)
        server.fault = lambda request: None
        answered = [request for request in server.seen if request.document not in failing_texts]
        released_request_count = len(server.seen)

        status_before = json.loads(run_ko_edu("-C", project, "status", "--json", cwd=REPOSITORY))
        run_ko_edu("-C", project, "run", cwd=REPOSITORY)
        return SimpleNamespace(
            release=release,
            project=project,
            released_project=released_project,
            models=models,
            before=before,
            status_before=status_before,
            late_texts=late_texts,
            released_requests=get_request_keys(answered, prefixes),
            current_requests=get_request_keys(server.seen[released_request_count:], prefixes),
        )


def test_partly_built_project_finishes(upgrade):
    assert {"fresh"} != {partition["status"] for partition in upgrade.status_before["partitions"]}
    status = json.loads(run_ko_edu("-C", upgrade.project, "status", "--json", cwd=REPOSITORY))
    assert {partition["status"] for partition in status["partitions"]} == {"fresh"}
    assert set(read_split(upgrade.project, "train").filter(source="late")["text"]) == set(upgrade.late_texts)


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_keeps_its_documents(upgrade, split):
    before, after = upgrade.before[split], read_split(upgrade.project, split).filter(pl.col("source") != "late")
    assert before["id"].str.contains("@").any() and before["text"].str.contains(ACCOUNT_NUMBER).any()
    assert get_prefixes(after) == get_prefixes(before)
    unchanged = before.join(after, on="text")
    assert len(unchanged) > len(before) // 2
    assert unchanged["quality_score"].to_list() == unchanged["quality_score_right"].to_list()


def test_no_request_is_repeated_for_an_unchanged_text(upgrade):
    assert len(upgrade.released_requests) > 3 * 250
    assert len(upgrade.current_requests) >= 3 * 23
    assert not upgrade.released_requests & upgrade.current_requests


def test_released_model_files_give_the_same_scores_without_detectors(upgrade, tmp_path):
    """The release scored only the model's window, which is about 240 characters here, so the texts fit in it."""
    input_path = tmp_path / "texts.jsonl"
    pl.read_ndjson(upgrade.project / "late.jsonl").with_columns(pl.col("text").str.head(200)).write_ndjson(input_path)
    expected = score_with_models(upgrade.release, upgrade.models, input_path)
    actual = score_with_models(REPOSITORY, upgrade.models, input_path, "--no-detectors")
    for kind in MODEL_PATTERNS:
        assert len(set(expected[kind])) > 1
        assert actual[kind] == pytest.approx(expected[kind], abs=1e-4)


def test_personal_data_that_the_release_missed_is_masked(upgrade):
    rows = pl.concat([read_split(upgrade.project, split) for split in ("train", "test")]).write_ndjson()
    assert not [value for value in ("@example.com", "010-0000-1234", ACCOUNT_NUMBER) if value in rows]


def test_results_of_the_release_are_not_published(upgrade):
    project, command = upgrade.released_project, ["publish", f"{USER}/corpus"]
    with serve_fake_hub(TOKEN) as hub:
        assert "not up to date" in run_ko_edu("-C", project, *command, cwd=REPOSITORY, ok=False)
        (version,) = project.glob("models/fasttext-*")
        with (project / "ko-edu.toml").open("a") as config:
            config.write(f'\n[filter]\nmodel = "{version.name}"\n')
        assert "personal data" in run_ko_edu("-C", project, *command, "--model", cwd=REPOSITORY, ok=False)
        assert not hub.requests
