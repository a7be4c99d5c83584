import html
import re
from dataclasses import replace
from urllib.parse import urlencode

import pytest

from ko_edu_dagster.classifier.registry import CLASSIFIER_KINDS
from ko_edu_dagster.orchestration.instance.factory import open_instance
from ko_edu_dagster.orchestration.snapshot_cache import SnapshotCache
from ko_edu_dagster.orchestration.ui.status_page import StatusPage
from ko_edu_dagster.project import invalidation_guard
from ko_edu_dagster.project.project import Project
from tests.orchestration.asgi import send_request
from tests.projects import build_all, edit_config, make_project, make_rows


class StatusClient:
    def __init__(self, root, instance):
        self.root, self.instance = root, instance
        self.routes = StatusPage(root, instance, SnapshotCache(root)).routes

    def get_page(self):
        return send_request(self.routes, "/status")[1]

    def click_build(self, page, **options):
        plan = re.search(r'name="plan" value="(\w+)"', page)[1]
        return send_request(self.routes, "/status", urlencode({"plan": plan, **options}))


@pytest.fixture
def client(tmp_path, fake_judge):
    root = make_project(tmp_path / "<b>name", {"a": make_rows("a", 20)}, fake_judge.project_config)
    with open_instance(Project(root)) as instance:
        yield StatusClient(root, instance)


def list_partitions(page):
    return re.findall(r'data-partition="([^"]+)"', page)


def test_the_build_states_its_cost_and_launches_the_listed_partitions_once(client):
    build_all(client.root, "truncated")
    page = client.get_page()
    assert page.index("To judge: 20 documents") < page.index("<button>")
    assert "<b>name" not in page and html.escape("<b>name") in page
    assert "annotations/a/0000" in list_partitions(page) and "truncated/a" not in list_partitions(page)
    assert client.click_build(page)[0] == 303
    status, second_page = client.click_build(page)
    assert status == 409 and "being built by backfill" in second_page and "<button>" not in second_page

    (backfill,) = client.instance.get_backfills()
    targets = backfill.asset_backfill_data.target_subset.iterate_asset_partitions()
    assert {"/".join(filter(None, [*key.path, partition])) for key, partition in targets} == set(list_partitions(page))


def test_gpu_work_other_than_judging_is_named(client, monkeypatch):
    assert "Also on the GPU" not in client.get_page()
    monkeypatch.setitem(CLASSIFIER_KINDS, "fasttext", replace(CLASSIFIER_KINDS["fasttext"], pool="gpu"))
    assert "Also on the GPU: classifier/fasttext." in client.get_page()


def test_a_cost_that_the_user_has_not_seen_is_not_spent(client):
    edit_config(client.root, "source", 0, annotate=5)
    page = client.get_page()
    edit_config(client.root, "source", 0, annotate=15)
    status, new_page = client.click_build(page)
    assert status == 409 and "15 documents" in new_page
    assert not client.instance.get_backfills()


def test_a_failed_preflight_and_an_invalid_config_are_shown(client):
    edit_config(client.root, "source", 0, text="no_such_column", annotate=5)
    status, page = client.click_build(client.get_page())
    assert status == 409 and "no_such_column" in page
    edit_config(client.root, "judge", shard_sise=1)
    assert "shard_sise" in client.get_page()
    assert not client.instance.get_backfills()


def test_judging_again_needs_consent(client, monkeypatch):
    build_all(client.root, "annotations")
    monkeypatch.setattr(invalidation_guard, "MAX_INVALIDATED_JUDGEMENTS", 10)
    edit_config(client.root, "judge", mode="generate")
    page = client.get_page()
    assert 'name="rejudge"' in page
    assert client.click_build(page)[0] == 409
    assert client.click_build(page, rejudge="on")[0] == 303
