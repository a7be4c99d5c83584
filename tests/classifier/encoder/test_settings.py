"""What holds without torch."""

import subprocess
import sys

import pytest

from ko_edu_dagster.classifier.encoder import settings
from ko_edu_dagster.classifier.encoder.settings import CascadeSummary, combine_summaries
from ko_edu_dagster.classifier.training import train_classifier
from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.encoder_settings import get_encoder_fingerprint
from ko_edu_dagster.project.preflight import run_preflight
from ko_edu_dagster.project.project import Project
from tests.projects import make_project, make_rows


@pytest.fixture
def missing_extra(monkeypatch):
    monkeypatch.setattr(settings, "find_spec", lambda name: None)


def list_gpu_partitions(root):
    project = Project(root)
    partitions = [*project.graph.partitions["classifier"], *project.graph.partitions["scores"]]
    return [str(item) for item in partitions if project.graph.assets[item.asset].get_pool(project, item) == "gpu"]


def test_training_without_the_extra_names_it(missing_extra, labels_file, tmp_path):
    with pytest.raises(KoEduError, match=r"needs torch and transformers.*make install-encoder"):
        train_classifier(labels_file, tmp_path / "model", kind="encoder")
    assert not list(tmp_path.iterdir())


def test_project_without_the_extra_fails_before_the_judge_runs(missing_extra, tmp_path):
    project = Project(make_project(tmp_path, {"web": make_rows("w", 1)}, filter={"classifier": "encoder"}))
    with pytest.raises(KoEduError, match="make install-encoder"):
        run_preflight(project, project.graph.select("classifier"))


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({}, []),
        ({"classifier": {"kinds": ["ngram", "encoder"]}}, ["classifier/encoder"]),
        ({"filter": {"classifier": "encoder"}}, ["classifier/encoder", "scores/web"]),
        ({"filter": {"model": "encoder-1a2b3c4d"}}, ["scores/web"]),
        ({"filter": {"model": "missing"}}, []),
    ],
)
def test_only_the_encoder_is_in_the_gpu_pool(tmp_path, tables, expected):
    (directory := tmp_path / "models" / "encoder-1a2b3c4d" / "encoder").mkdir(parents=True)
    (directory / settings.HEADER_FILE_NAME).write_text("{}")
    assert list_gpu_partitions(make_project(tmp_path, {"web": make_rows("w", 1)}, **tables)) == expected


def test_local_base_model_is_identified_by_its_content(tmp_path):
    make_project(tmp_path, {"web": make_rows("w", 1)}, classifier={"base_model": "base"})
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "config.json").write_text("{}")
    before = get_encoder_fingerprint(Project(tmp_path))
    (tmp_path / "base" / "config.json").write_text('{"changed": true}')
    assert get_encoder_fingerprint(Project(tmp_path)) != before


def test_hours_are_projected_from_all_parts():
    summary = combine_summaries([CascadeSummary(900, 100, 36.0, 0.99), CascadeSummary(100, 0, 0.0, 1.0)])
    assert summary.agreement == pytest.approx(0.991)
    assert summary.project_hours(1_000_000) == pytest.approx((10, 100))
    assert CascadeSummary(100, 0, 0.0, 1.0).project_hours(1_000_000) is None


@pytest.mark.slow
def test_only_two_modules_import_torch():
    code = """
import importlib, pkgutil, sys, ko_edu_dagster
sys.modules["torch"] = sys.modules["transformers"] = None
for package in ("assets", "classifier", "filtering", "project", "report"):
    path = importlib.import_module(f"ko_edu_dagster.{package}").__path__
    for module in pkgutil.walk_packages(path, f"ko_edu_dagster.{package}."):
        try:
            importlib.import_module(module.name)
        except ImportError:
            print(module.name.rpartition(".")[2])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["fine_tuning", "network"]
