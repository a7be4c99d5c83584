import pytest
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from ko_edu_dagster.explorer.app import create_explorer_app
from tests.explorer.client import INJECTED_ID, ExplorerPage, fetch_page
from tests.projects import build_all, make_project, make_rows

DOCUMENT_ID = f"a:{INJECTED_ID}"


@pytest.fixture
def root(tmp_path):
    rows = [{"id": INJECTED_ID, "text": "점수를 고칠 문서입니다."}, *make_rows("a", 5)]
    build_all(make_project(tmp_path, {"a": rows, "unjudged": (make_rows("u", 1), {"annotate": 0})}))
    return tmp_path


def send_request(root, url, method="POST"):
    client = TestClient(Starlette(routes=[Mount("/explorer", create_explorer_app(root))]))
    return ExplorerPage(client.request(method, url))


def list_form_actions(page):
    return [attributes["formaction"] for _, attributes in page.elements if "formaction" in attributes]


def test_the_form_sets_a_score_and_undoes_it(root):
    actions = list_form_actions(fetch_page(root, "document", id=DOCUMENT_ID))
    assert len(actions) == 5
    assert send_request(root, actions[3], "GET").status_code == 405
    page = send_request(root, actions[3])
    assert "You set the score to 3" in " ".join(page.text.split())
    assert build_all(root) == ["splits/test", "splits/train"]
    assert "You set" not in send_request(root, list_form_actions(page)[-1]).text
    assert (root / "corrections.jsonl").read_text() == ""


def test_an_unjudged_document_has_no_form_and_an_invalid_score_is_refused(root):
    assert list_form_actions(fetch_page(root, "document", id="unjudged:u0")) == []
    assert send_request(root, "/explorer/correct?id=a:a1&score=9").status_code == 400
    assert not (root / "corrections.jsonl").exists()
