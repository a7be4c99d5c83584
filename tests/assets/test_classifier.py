import shutil

import pyarrow as pa
import pytest

from ko_edu_dagster import status, trace
from ko_edu_dagster.assets.classifier import check_precision
from ko_edu_dagster.build.partition import AssetPartition
from ko_edu_dagster.classifier.evaluation import evaluate_classifier
from ko_edu_dagster.classifier.loading import load_classifier
from ko_edu_dagster.classifier.registry import BUILTIN_MODEL_PATH, CLASSIFIER_KINDS
from ko_edu_dagster.judge import fingerprints
from ko_edu_dagster.metrics.score_range import ScoreRange
from ko_edu_dagster.project import invalidation_guard
from ko_edu_dagster.project.project import Project
from tests.classifier.examples import make_labelled_rows, read_demo_texts
from tests.classifier.length_kind import LENGTH_KIND
from tests.classifier.spam_texts import ADVERTISEMENTS, GOOD
from tests.projects import build_all, edit_config, make_project, read_asset_table, read_filtered, take_snapshot

ROWS = [{"id": f"d{index}", "text": text} for index, text in enumerate(read_demo_texts(0, 1, 2, 3, 4)[::3])]


def test_a_registered_kind_appears_in_the_graph_status_trace_and_report(tmp_path, monkeypatch):
    monkeypatch.setitem(CLASSIFIER_KINDS, "length", LENGTH_KIND)
    root = make_project(tmp_path, {"a": ROWS}, classifier={"kinds": ["length"]}, filter={"classifier": "length"})
    partition = AssetPartition("classifier", "length")
    assert Project(root).graph.partitions["classifier"] == [partition]
    assert ("classifier", "length") in [(row["asset"], row["partition"]) for row in status(root)["partitions"]]
    build_all(root, until="report")
    version = take_snapshot(root).get_metadata(partition)["version"]
    assert version.startswith("length-") and 0 < len(read_filtered(root)) < len(ROWS)
    assert version in str(trace("a:d0", project=root))
    assert version in (root / "report.html").read_text(encoding="utf-8")

    scores = read_asset_table(root, "scores")
    edit_config(root, "filter", model=version)
    assert "scores/a" in build_all(root, until="scores")
    assert read_asset_table(root, "scores").equals(scores)


@pytest.mark.parametrize("detectors", [None, False])
def test_a_project_filters_with_the_detectors_unless_they_are_off(tmp_path, detectors):
    rows = [{"id": "good", "text": GOOD}, {"id": "spam", "text": ADVERTISEMENTS["gambling_spam"][1]}]
    root = make_project(tmp_path, {"a": (rows, {"annotate": 0})}, filter={"model": "builtin", "min_score": 0.5})
    if detectors is not None:
        edit_config(root, "filter", detectors=detectors)
    build_all(root, until="filtered")
    assert read_filtered(root)["id"].to_list() == (["a:good"] if detectors is None else ["a:good", "a:spam"])


def test_a_new_builtin_model_needs_no_rejudge_approval(tmp_path, monkeypatch):
    monkeypatch.setattr(invalidation_guard, "MAX_INVALIDATED_JUDGEMENTS", 5)
    root = make_project(tmp_path / "project", {"a": ROWS[:20]})
    build_all(root, until="annotations")
    new_model_path = shutil.copy(BUILTIN_MODEL_PATH, tmp_path / "model.safetensors")
    new_model_path.write_bytes(new_model_path.read_bytes() + b" ")
    monkeypatch.setattr(fingerprints, "BUILTIN_MODEL_PATH", new_model_path)
    assert "annotations/a/0000" in build_all(root, until="annotations")


@pytest.mark.parametrize(("labels", "has_passed"), [([4] * 4, True), ([4, 0, 0, 0], False), ([0] * 4, False)])
def test_the_precision_check_warns_when_most_kept_documents_are_not_good(ngram_file, labels, has_passed):
    rows = make_labelled_rows(4, seed=9, labels=[4])
    test = pa.table({"text": [row["text"] for row in rows], "quality_score": labels})
    metrics = evaluate_classifier(load_classifier(ngram_file), test, scale=ScoreRange(0, 4))
    assert metrics["natural"]["precision"] == labels.count(4) / 4
    assert check_precision(metrics).passed == has_passed
