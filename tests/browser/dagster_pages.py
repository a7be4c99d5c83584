"""Operations on Dagster's pages."""

from urllib.parse import quote

from tests.daemon import wait_until

_BACKFILLS = "{ partitionBackfillsOrError { ... on PartitionBackfills { results { status } } } }"


def wait_for_backfill(ui):
    """Return the final status of the latest backfill."""

    def get_final_status():
        backfills = ui.query_graphql(_BACKFILLS)["partitionBackfillsOrError"]["results"]
        return backfills and backfills[0]["status"] != "REQUESTED" and backfills[0]["status"]

    return wait_until(get_final_status, 1200, "the backfill", 2)


def open_lineage(page):
    # Dagster renders only the assets that are in view.
    page.set_viewport_size({"width": 1600, "height": 2000})
    page.get_by_role("link", name="Lineage").first.click()
    page.get_by_role("img", name="unfold_more").first.wait_for()
    page.keyboard.press("Alt+e")
    page.locator("foreignObject").get_by_text("report", exact=True).first.wait_for()


def read_metadata_table(page, known_key, value_index=1):
    """Return the text of each entry in the page's metadata table, which is the one that contains `known_key`."""
    table = page.get_by_role("table").filter(has_text=known_key).first
    table.wait_for()
    rows = table.evaluate("table => [...table.rows].map(row => [...row.cells].map(cell => cell.innerText.trim()))")
    return {row[0]: row[value_index] for row in rows}


def read_partition_metadata(page, ui, asset, key):
    page.goto(f"{ui.url}/assets/{asset}?view=partitions&partition={quote(key, safe='')}")
    return read_metadata_table(page, "outcome")
