"""After each kind of change in docs/projects.md, an open tab shows what `ko-edu status` reports, with no reload."""

import shutil
from collections import Counter

import pytest
import tomlkit
from playwright.sync_api import expect

from tests.browser.dagster_pages import open_lineage, wait_for_backfill
from tests.command import run_ko_edu
from tests.daemon import start_ui, wait_until
from tests.orchestration.graphql_status import read_command_states, read_ui_states
from tests.projects import build_all, edit_config, make_project, make_rows, write_rows

pytestmark = pytest.mark.browser

SHARD_COUNT = 102
STALE_NODES = "[class*=minimalAssetNodeBox]:has([class*=minimalNodeStaleDot])"


def edit_sources(root, transform):
    config = tomlkit.parse((root / "ko-edu.toml").read_text()).unwrap()
    (root / "ko-edu.toml").write_text(tomlkit.dumps(config | {"source": transform(config["source"])}))


def list_changes(root, judge):
    """Return a name, the change, and the first asset that it leaves not fresh, for each kind of change."""
    new_input = write_rows(root / "inputs" / "new.jsonl", make_rows("new", 1))
    return [
        ("[filter]", lambda: edit_config(root, "filter", min_score=2), "filtered"),
        ("urls", lambda: edit_config(root, "judge", urls=[f"{judge['urls'][0]}/"]), None),
        ("input file", lambda: write_rows(root / "inputs" / "b.jsonl", make_rows("b", 3)), "documents"),
        ("judge's mode", lambda: edit_config(root, "judge", mode="generate"), "judge_audit"),
        ("annotate = 0", lambda: run_ko_edu("-C", root, "add", new_input, "--annotate", 0), "documents"),
        ("raise annotate", lambda: edit_config(root, "source", 1, annotate=2), "truncated"),
        ("shard_size", lambda: edit_config(root, "judge", shard_size=50), "truncated"),
        ("rename", lambda: edit_config(root, "source", 1, name="c"), "documents"),
        ("order", lambda: edit_sources(root, lambda sources: sources[::-1]), "deduplicated"),
        ("remove", lambda: edit_sources(root, lambda sources: sources[:1]), "judge_agreement"),
        ("undo", lambda: None, None),
        ("deleted shard", lambda: shutil.rmtree(root / "build" / "annotations" / "a.0100"), "annotations"),
    ]


def check_agreement(root, ui, page, description):
    """Wait until the open lineage `page`, and the answers that all of Dagster's pages get, equal the command's."""
    states = read_command_states(root)
    wait_until(lambda: read_ui_states(ui.query_graphql) == states, 120, f"the states after: {description}", 1)
    counts = Counter(states.values())
    summary = ", ".join(f"{counts[status]} {status}" for status in ("stale", "failed", "missing") if counts[status])
    expect(page.locator("#ko-edu-status")).to_have_text(
        f"Status: {summary} · Build…" if summary else "Status: all fresh", timeout=60_000
    )
    stale_assets = {asset for (asset, _), status in states.items() if status == "stale"}
    wait_until(
        lambda: {text.strip() for text in page.locator(STALE_NODES).all_text_contents()} == stale_assets,
        120,
        f"the stale marks on {stale_assets} after: {description}",
    )
    return states


def test_the_ui_equals_status_after_every_change_and_builds_exactly_the_rest(tmp_path, fake_judge, open_tab):
    judge = fake_judge.project_config | {"shard_size": 1}
    sources = {"a": (make_rows("a", SHARD_COUNT), {"annotate": SHARD_COUNT}), "b": (make_rows("b", 2), {"annotate": 1})}
    root = make_project(tmp_path / "project", sources, judge)
    build_all(root, None)
    originals = {path: path.read_bytes() for path in (root / "ko-edu.toml", root / "inputs" / "b.jsonl")}
    with start_ui(root) as ui:
        page = open_tab(ui.url, token=ui.token).page
        open_lineage(page)
        lineage_url = page.url
        for description, apply_change, expected_first_asset in list_changes(root, judge):
            for path, content in originals.items():
                path.write_bytes(content)
            apply_change()
            states = check_agreement(root, ui, page, description)
            assert (
                next((asset for (asset, _), status in states.items() if status != "fresh"), None)
                == expected_first_asset
            )

        run_ko_edu("-C", root, "add", root / "inputs" / "new.jsonl")
        states = check_agreement(root, ui, page, "add")
        page.get_by_role("button", name="Materialize all").locator("xpath=following::button[1]").click()
        page.get_by_role("menuitem", name="Materialize unsynced").click()
        dialog = page.get_by_role("dialog").filter(has_text="Materialize unsynced assets")
        unsynced_count = len({asset for (asset, _), status in states.items() if status != "fresh"})
        dialog.get_by_role("button", name=f"Materialize {unsynced_count} assets").wait_for()

        page.goto(ui.url + page.locator("#ko-edu-status").get_attribute("href"))
        assert "1 documents" in page.locator("#cost").inner_text()
        listed = page.locator("[data-partition]").evaluate_all("rows => rows.map(row => ({...row.dataset}))")
        expected = {"/".join(filter(None, name)): status for name, status in states.items() if status != "fresh"}
        assert {row["partition"]: row["status"] for row in listed} == expected
        assert "filtered/a" in expected
        request_count = fake_judge.counts["documents"]
        page.get_by_role("button", name=f"Build {len(expected)} partitions").click()
        page.wait_for_url("**/runs/b/*")
        page.goto(f"{ui.url}/server_info")
        assert wait_for_backfill(ui) == "COMPLETED_SUCCESS"
        assert ui.query_graphql("{ runsOrError { ... on Runs { count } } }")["runsOrError"]["count"] == len(expected)
        assert fake_judge.counts["documents"] == request_count + 1
        page.goto(lineage_url)
        page.locator("foreignObject").get_by_text("report", exact=True).first.wait_for()
        assert set(check_agreement(root, ui, page, "the build").values()) == {"fresh"}
