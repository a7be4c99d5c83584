import re

import pytest
from playwright.sync_api import expect

from tests.browser.dagster_pages import open_lineage, read_metadata_table, read_partition_metadata, wait_for_backfill
from tests.command import run_ko_edu
from tests.daemon import start_ui
from tests.orchestration.graphql_status import read_command_states
from tests.projects import build_all, make_project, make_rows
from tests.report.html_injection import DISPLAYED_PAYLOAD, INJECTION_PAYLOAD

pytestmark = pytest.mark.browser


def open_checked_report(open_tab, root):
    for width in (1280, 360):
        tab = open_tab((root / "report.html").as_uri(), width)
        for summary in tab.page.locator("summary").all():
            summary.click()
        chart_widths = tab.page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(chart_widths) >= 5 and all(chart_widths)
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width
        assert (tab.errors, tab.external_requests) == ([], [])
    return tab.page


def test_the_demos_report_fits_the_window_and_shows_korean(tmp_path, open_tab):
    run_ko_edu("init", tmp_path, "--preset", "demo")
    build_all(tmp_path, "report")
    assert re.search("[가-힣]", open_checked_report(open_tab, tmp_path).locator("article p").first.inner_text())


def check_asset_pages(page, ui):
    for asset, key in (("documents", "web"), ("splits", "train")):
        metadata = read_partition_metadata(page, ui, asset, key)
        assert DISPLAYED_PAYLOAD[:100] in " ".join(metadata["sample"].split())
        assert not page.locator("table img[src], table script, table a[href^=javascript]").count()
    assert (metadata["judge"], metadata["rubric"], metadata["outcome"]) == ("builtin-ngram", "ko-edu", "built")
    page.get_by_role("link", name="annotations/web/0000").click()
    shard = read_metadata_table(page, "cache_hits")
    assert f"annotations/web/0000 {shard['fingerprint']}" in metadata["upstream"]
    assert shard["judged"] == "20" and "█" in shard["scores"]
    page.get_by_role("link", name="Browse the documents").click()
    expect(page).to_have_url(re.compile("/explorer/.*source=web"))

    page.goto(f"{ui.url}/assets/splits")
    assert read_metadata_table(page, "by_partition", 2)["partitions"] == "2 fresh"
    page.goto(f"{ui.url}/assets/report")
    page.get_by_role("link", name="Open the report").click()
    expect(page).to_have_url(f"{ui.url}/explorer/report")


def check_checks_page(page, ui):
    for name, label in (("scores_obey_the_rubric", "blocking"), ("scores_have_not_drifted", "non-blocking")):
        page.goto(f"{ui.url}/assets/annotations?view=checks&checkDetail={name}")
        page.get_by_text(f"This is a {label} asset check").wait_for()
    query = """{ assetNodeOrError(assetKey: {path: ["annotations"]}) { ... on AssetNode { assetChecksOrError {
      ... on AssetChecks { checks { name partitionStatuses {
        ... on AssetCheckDefaultPartitionStatuses { succeededPartitions } } } } } } } }"""
    checks = ui.query_graphql(query)["assetNodeOrError"]["assetChecksOrError"]["checks"]
    passed = {check["name"]: check["partitionStatuses"]["succeededPartitions"] for check in checks}
    assert (passed["scores_obey_the_rubric"], passed["scores_have_not_drifted"]) == (["web/0000"], [])


def test_hostile_documents_are_materialized_and_inspected_as_text(tmp_path, open_tab):
    payload = {"id": INJECTION_PAYLOAD, "url": INJECTION_PAYLOAD}
    rows = [payload | {"text": f"{INJECTION_PAYLOAD} {row['text']}"} for row in make_rows("web", 20)]
    sources = {"web": (rows, {"license": INJECTION_PAYLOAD})}
    root = make_project(tmp_path / "[2026] <i>말뭉치", sources, filter={"model": "builtin"})
    with start_ui(root) as ui:
        tab = open_tab(ui.url, token=ui.token)
        page = tab.page
        open_lineage(page)
        assert ui.token not in page.url
        assert page.locator("#ko-edu strong").inner_text() == root.name and page.title().startswith(root.name)
        page.get_by_role("button", name="Materialize all").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_role("button", name="All", exact=True).click()
        dialog.get_by_role("button", name="Launch backfill").click()
        dialog.wait_for(state="hidden")
        # An open Dagster page polls the server, which slows the runs on a small machine.
        page.goto(f"{ui.url}/server_info")
        assert wait_for_backfill(ui) == "COMPLETED_SUCCESS"
        assert set(read_command_states(root).values()) == {"fresh"}

        check_asset_pages(page, ui)
        check_checks_page(page, ui)
        assert (tab.errors, tab.external_requests) == ([], [])

    report = open_checked_report(open_tab, root)
    assert DISPLAYED_PAYLOAD in report.locator("article p").first.inner_text()
    assert not report.locator("script, a:not([href^='#'])").count()
