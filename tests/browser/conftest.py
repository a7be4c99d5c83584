import shutil
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright


@dataclass
class Tab:
    page: Page
    errors: list = field(default_factory=list)
    external_requests: list = field(default_factory=list)
    """Requests to any other origin than the tab's. None of them is sent."""


@pytest.fixture(scope="module")
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "These tests need Chromium on PATH."
    with sync_playwright() as playwright:
        # Routes do not see the browser's own traffic, so no name resolves either.
        browser = playwright.chromium.launch(
            executable_path=path, args=["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        yield browser
        browser.close()


@pytest.fixture
def open_tab(chromium):
    def open_url(url, width=1600, token=None):
        tab = Tab(chromium.new_page(viewport={"width": width, "height": 1000}))

        def block_request(route):
            tab.external_requests.append(route.request.url)
            route.abort()

        def dismiss_dialog(dialog):
            tab.errors.append(f"a dialog opened: {dialog.message}")
            dialog.dismiss()

        tab.page.set_default_timeout(120_000)
        tab.page.route(lambda request_url: request_url != url and not request_url.startswith(f"{url}/"), block_request)
        tab.page.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
        tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.page.on("dialog", dismiss_dialog)
        tab.page.goto(f"{url}/?token={token}" if token else url)
        return tab

    yield open_url
    for context in chromium.contexts:
        context.close()
