"""The product as a user gets it: installed into a new environment, and used outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

import ko_edu_dagster
from ko_edu_dagster.project.project import Project
from tests import command, daemon
from tests.projects import make_rows, write_rows

CHECKOUT = Path(__file__).parents[1]


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def build_wheel(directory):
    run_uv("build", CHECKOUT, "--out-dir", directory / "dist")
    return next((directory / "dist").glob("*.whl"))


def get_git_url(directory):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [build_wheel, get_git_url])
def test_an_installed_package_runs_the_demo_and_the_ui(package, tmp_path, monkeypatch):
    run_uv("venv", tmp_path / "env", "--python", sys.executable)
    run_uv("pip", "install", "--python", tmp_path / "env", "-c", CHECKOUT / "constraints.txt", package(tmp_path))
    monkeypatch.chdir(tmp_path)
    for module in (command, daemon):
        monkeypatch.setattr(module, "COMMAND", [str(tmp_path / "env/bin/ko-edu")])
    command.run_ko_edu("init", "demo", "--preset", "demo")
    assert "report.html" in command.run_ko_edu("-C", "demo", "run")
    with daemon.start_ui(tmp_path / "demo") as ui:
        assets = ui.query_graphql("{ assetNodes { assetMaterializations(limit: 1) { runId } } }")["assetNodes"]
        assert all(ui.send_request(path).ok for path in ("/status", "/explorer/"))
    assert len(assets) == len(Project(tmp_path / "demo").graph.assets)
    assert all(asset["assetMaterializations"] for asset in assets)


def test_python_callers_get_the_commands_as_functions(tmp_path):
    assert all(callable(getattr(ko_edu_dagster, name)) for name in ko_edu_dagster.__all__)
    project = ko_edu_dagster.init(tmp_path / "p", write_rows(tmp_path / "a.jsonl", make_rows("a", 5)), judge="builtin")
    ko_edu_dagster.add(write_rows(tmp_path / "b.jsonl", make_rows("a", 7)), project=project)
    assert "deduplicated/b" in ko_edu_dagster.run(project, until="deduplicated")
    assert ko_edu_dagster.run(project, until="deduplicated") == []
    assert [source["kept"] for source in ko_edu_dagster.status(project)["sources"]] == [5, 2]
