"""A sample project with every outcome, and a client that parses the explorer's pages."""

import html
import re
from urllib.parse import parse_qs, urlsplit

from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from ko_edu_dagster.explorer.app import create_explorer_app
from tests.classifier.examples import make_labelled_rows
from tests.fakes.generated_text import generate_document
from tests.fakes.judge import serve_fake_judge
from tests.projects import build_all, make_project
from tests.report.html_injection import INJECTION_PAYLOAD, ParsedPage

LONG_TEXT = generate_document("long", 60)
LONG_URL = "https://example.com/위키/광합성"
INJECTED_ID = f"x&y=1#{INJECTION_PAYLOAD}"


def build_sample_project(root, tokenizer_directory, model_path):
    rows = make_labelled_rows(70, seed=7)
    web_rows = [
        {"id": "long", "text": LONG_TEXT, "url": LONG_URL},
        {"id": "blank", "text": " "},
        {"id": INJECTED_ID, "text": f"적대적인 문서 {INJECTION_PAYLOAD}", "url": "javascript:alert(1)"},
        *rows[:45],
    ]
    news_rows = [{"id": "copy", "text": f"{LONG_TEXT} <b>무단전재</b>"}, *rows[45:]]
    sources = {"web": web_rows, "news": (news_rows, {"annotate": 0, "parts": 2})}
    with serve_fake_judge(tokenizer_directory) as server:
        judge = server.config | {"audit": False, "agreement_sample": 0, "document_tokens": 256}
        tables = {"filter": {"model": str(model_path), "min_score": 2}, "classifier": {"kinds": ["ngram"]}}
        make_project(root, sources, judge, **tables)
        build_all(root, "report")
    return root


class ExplorerPage(ParsedPage):
    def __init__(self, response):
        super().__init__(response.text)
        self.html, self.status_code, self.headers = response.text, response.status_code, response.headers

    @property
    def links(self):
        return [attributes["href"] for tag, attributes in self.elements if tag == "a"]

    def get_listed_ids(self, section_id=None):
        markup = self.html.partition(f'id="{section_id}"')[2].partition("</section>")[0] if section_id else self.html
        links = map(html.unescape, re.findall(r'<li><header>\s*<a href="([^"]+)"', markup))
        return [parse_qs(urlsplit(link).query).get("id", [None])[0] for link in links]

    def get_element_texts(self, tag):
        return [html.unescape(text) for text in re.findall(rf"<{tag}\b[^>]*>(.*?)</{tag}>", self.html, re.DOTALL)]


def fetch_page(root, path="", **parameters):
    """Request `path`, which is relative to /explorer/ unless it is absolute."""
    client = TestClient(Starlette(routes=[Mount("/explorer", create_explorer_app(root))]))
    return ExplorerPage(client.get(path if path.startswith("/") else f"/explorer/{path}", params=parameters or None))
