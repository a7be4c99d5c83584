"""A pretrained encoder, trained and used through the asset graph on the CPU."""

import json
import re
import shutil

import pytest

from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.project.publishing import publish
from tests.classifier.examples import make_labelled_rows, read_demo_texts
from tests.command import run_ko_edu
from tests.fakes.hub import TOKEN, USER, serve_fake_hub
from tests.projects import build_all, edit_config, make_project, read_asset_table, read_filtered, write_rows

pytestmark = pytest.mark.encoder

BASE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@pytest.fixture(scope="module")
def built_project(tmp_path_factory):
    texts = [text[:300] for text in read_demo_texts(0, 1, 2, 3, 4)]
    root = make_project(
        tmp_path_factory.mktemp("project"),
        {"web": [{"id": f"d{index}", "text": text} for index, text in enumerate(texts[:: -(-len(texts) // 120)])]},
        classifier={"kinds": [], "base_model": BASE_MODEL},
        filter={"classifier": "encoder", "top": 0.3},
    )
    run_ko_edu("-C", root, "run")
    return root


@pytest.fixture
def project(built_project, tmp_path):
    return shutil.copytree(built_project, tmp_path / "project")


def test_run_trains_a_pinned_encoder_and_filters_with_its_cascade(built_project):
    (version,) = (built_project / "models").iterdir()
    settings, scores = load_classifier(version).settings, read_asset_table(built_project, "scores")
    assert re.fullmatch("[0-9a-f]{40}", settings.revision)
    assert settings.revision in (built_project / "ko-edu.lock").read_text()
    assert json.loads((version / "metrics.json").read_text())["test"]["spearman"] > 0.5
    assert set(scores["decided_by"]) == {"ngram", "encoder"}
    assert "encoder" in read_filtered(built_project)["decided_by"]
    assert "Encoder cascade" in (built_project / "report.html").read_text()
    assert build_all(built_project, "filtered") == []


def test_threshold_makes_the_scores_stale_only_with_the_cascade(project):
    edit_config(project, "filter", top=None, min_score=2)
    assert build_all(project, "filtered") == ["scores/web", "filtered/web"]
    edit_config(project, "filter", cascade=False, model=next((project / "models").iterdir()).name)
    assert build_all(project, "filtered") == ["scores/web", "filtered/web"]
    assert "decided_by" not in read_filtered(project).columns
    edit_config(project, "filter", min_score=1)
    assert build_all(project, "filtered") == ["filtered/web"]


def test_top_keeps_the_same_documents_with_any_number_of_parts(encoder_directory, tmp_path):
    # Sorted, so that each part has its own distribution of scores.
    rows = sorted(make_labelled_rows(300, seed=3), key=lambda row: row["quality_score"])
    records, results = [{"id": f"d{index}", "text": row["text"]} for index, row in enumerate(rows)], []
    for part_count in (1, 3):
        config = {"model": str(encoder_directory), "top": 0.3}
        root = make_project(tmp_path / str(part_count), {"web": ([], {"annotate": 0})}, filter=config)
        for index in range(3):
            write_rows(root / "inputs" / "web" / f"{index}.jsonl", records[100 * index : 100 * (index + 1)])
        edit_config(root, "source", 0, path="inputs/web", parts=part_count)
        build_all(root, "filtered")
        results.append([read_asset_table(root, "scores").sort("id"), read_filtered(root).sort("id")])
    (scores, kept), (part_scores, part_kept) = results
    assert set(scores["decided_by"]) == {"ngram", "encoder"}
    assert scores["decided_by"].to_list() == part_scores["decided_by"].to_list()
    assert scores["score"].to_list() == pytest.approx(part_scores["score"].to_list(), abs=1e-3)
    assert kept["id"].to_list() == part_kept["id"].to_list()

    write_rows(root / "inputs" / "web" / "2.jsonl", records[200:210])
    assert sum(name.startswith("scores/") for name in build_all(root, "filtered")) == 3


def test_published_model_loads_from_a_download(built_project, tmp_path):
    with serve_fake_hub(TOKEN) as hub:
        publish(f"{USER}/encoder", model=True, project=built_project)
        for name, content in hub.repos["model", f"{USER}/encoder"].files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    assert load_classifier(tmp_path).digest == load_classifier(next((built_project / "models").iterdir())).digest
    assert BASE_MODEL in (tmp_path / "README.md").read_text()
