import json

import pytest

from ko_edu_dagster.project.config_writer import init_project
from tests.projects import build_all, read_asset_table, read_filtered


@pytest.mark.slow
def test_the_demo_drops_its_planted_test_item_and_exports_what_passed(tmp_path):
    build_all(init_project(tmp_path, preset="demo").root, "report")
    dropped = read_asset_table(tmp_path, "decontaminated", "dropped")
    assert dropped.select("id", "evaluation_set", "item").rows() == [("webtext:webtext-023", "exam", "physics-1")]
    manifest = json.loads((tmp_path / "export/manifest.json").read_bytes())
    assert (manifest["warnings"], manifest["documents"]) == ([], len(read_filtered(tmp_path)))
    assert manifest["documents"]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Contamination" in report and f"{manifest['tokens']:,}" in report
