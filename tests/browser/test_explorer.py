import re

import pytest
from playwright.sync_api import expect

from tests.daemon import start_ui
from tests.explorer.client import INJECTED_ID, LONG_TEXT, build_sample_project
from tests.projects import edit_config
from tests.report.html_injection import DISPLAYED_PAYLOAD

pytestmark = pytest.mark.browser

WIDTH = 1280
TIMEOUT_MS = 120_000
PATHS = ["", "browse", "threshold", "report", "?q=web:long", "?q=news:copy", "?q=적대적인"]


@pytest.fixture(scope="module")
def root(tmp_path_factory, tokenizer_directory, ngram_file):
    return build_sample_project(tmp_path_factory.mktemp("explorer") / "project", tokenizer_directory, ngram_file)


def submit_search(page, query):
    page.get_by_role("searchbox").fill(query)
    with page.expect_navigation():
        page.get_by_role("button", name="Search").click()


def get_brightness(page, style_property):
    colour = page.evaluate(f"getComputedStyle(document.body).{style_property}")
    return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3


def check_workflow_without_javascript(chromium, ui, root):
    page = chromium.new_context(java_script_enabled=False, viewport={"width": WIDTH, "height": 900}).new_page()
    page.set_default_timeout(TIMEOUT_MS)
    assert page.goto(f"{ui.url}/explorer/").status in (401, 403)
    page.goto(f"{ui.url}/explorer/?token={ui.token}")

    submit_search(page, LONG_TEXT[700:730])
    page.get_by_role("link", name="news:copy").click()
    expect(page.locator("#text del")).to_have_text("<b>무단전재</b>")
    page.get_by_role("link", name="web:long").click()
    expect(page.locator("#text .document-text")).to_have_text(LONG_TEXT)
    expect(page.locator("#probabilities table")).to_have_count(3)

    page.get_by_role("link", name="Browse").click()
    page.get_by_label("Outcome").select_option("rejected")
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".documents li")).to_have_count(1)

    page.get_by_role("link", name="Threshold").click()
    page.get_by_label("Threshold").fill("0")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("h1")).to_contain_text("(100.0%)")

    edit_config(root, "filter", min_score=3)
    page.get_by_role("link", name="Report").click()
    expect(page.get_by_role("status")).to_contain_text("This report is stale")


def test_the_explorer_in_the_ui(root, chromium, open_tab):
    with start_ui(root) as ui:
        check_workflow_without_javascript(chromium, ui, root)

        tab = open_tab(ui.url, WIDTH, ui.token)
        page = tab.page
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            for path in PATHS:
                assert page.goto(f"{ui.url}/explorer/{path}").ok
                assert page.evaluate("document.documentElement.scrollWidth") <= WIDTH
                contrast = get_brightness(page, "color") - get_brightness(page, "backgroundColor")
                assert contrast > 150 if scheme == "dark" else contrast < -150
        page.locator(".documents a").first.click()
        assert DISPLAYED_PAYLOAD in page.locator("#text").inner_text()
        assert INJECTED_ID[:6] in page.locator("h1").inner_text()
        assert (tab.errors, tab.external_requests) == ([], [])

        page.locator("#trace").get_by_role("link", name="web/0000").click()
        page.locator('a[href*="/explorer/"]').first.wait_for()
        assert "/assets/annotations" in page.url
