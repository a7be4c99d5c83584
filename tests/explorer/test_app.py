import unicodedata
from urllib.parse import quote

import polars as pl
import pytest

from tests.explorer.client import INJECTED_ID, LONG_TEXT, LONG_URL, fetch_page
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, read_filtered, read_split
from tests.report.html_injection import DISPLAYED_PAYLOAD

PAGES = ["", "browse", "browse?sort=disagreement", "threshold", "?q=문서"]


def list_all_ids(root, **parameters):
    page, ids = fetch_page(root, "browse", **parameters), []
    while True:
        ids += page.get_listed_ids()
        next_links = [attributes["href"] for _, attributes in page.elements if attributes.get("rel") == "next"]
        if not next_links:
            return ids
        page = fetch_page(root, next_links[0])


@pytest.mark.parametrize("query", ["web:long", " long ", LONG_URL, quote(LONG_URL, safe=":/"), "web.jsonl:1"])
def test_an_id_or_url_opens_the_document(explorer_project, query):
    assert fetch_page(explorer_project, q=query).get_element_texts("h1")[0].startswith("web:long ")


def test_a_snippet_lists_its_documents_and_is_marked_in_them(explorer_project):
    snippet = " ".join(LONG_TEXT[700:760].split())
    page = fetch_page(explorer_project, q=unicodedata.normalize("NFD", snippet))
    assert page.get_listed_ids() == ["web:long", "news:copy"]
    assert [" ".join(text.split()) for text in page.get_element_texts("mark")] == [snippet, snippet]
    assert "No matches" in fetch_page(explorer_project, q="어디에도 없는 말 .*").text


def test_a_document_shows_its_whole_text_its_judged_part_and_its_trace(explorer_project):
    judgement = read_asset_table(explorer_project, "annotations").filter(id="web:long").row(0, named=True)
    page = fetch_page(explorer_project, "document", id="web:long")
    assert 0 < judgement["judged_chars"] < len(LONG_TEXT)
    assert page.get_element_texts("mark")[-1] == LONG_TEXT[: judgement["judged_chars"]]
    assert " ".join(LONG_TEXT.split()) in page.text
    assert "/assets/annotations?view=partitions&partition=web%2F0000" in page.links
    assert {"documents", "deduplicated", "annotations", "splits", "scores", "filtered"} <= {
        *page.get_element_texts("b")
    }
    content_probabilities = {row[0]: float(row[1].strip("<%")) for row in page.rows[:5]}
    assert max(content_probabilities, key=content_probabilities.get) == str(judgement["content_score"])
    assert sum(content_probabilities.values()) == pytest.approx(100, abs=0.5)


def test_a_duplicate_is_shown_beside_its_match_with_the_differences_marked(explorer_project):
    page = fetch_page(explorer_project, "document", id="news:copy")
    assert page.get_element_texts("del")[0] == "<b>무단전재</b>"
    assert page.text.count(" ".join(LONG_TEXT.split())) == 2
    assert "/explorer/document?id=web%3Along" in page.links
    (link,) = [link for link in fetch_page(explorer_project, q="web:long").links if "duplicate_of" in link]
    assert fetch_page(explorer_project, link).get_listed_ids() == ["news:copy"]


def test_a_rejected_row_is_listed_and_explained(explorer_project):
    (link,) = [link for link in fetch_page(explorer_project, "browse", outcome="rejected").links if "document?" in link]
    assert "row 2 of inputs/web.jsonl" in fetch_page(explorer_project, link).text


def test_paging_lists_each_selected_document_once_in_order(explorer_project):
    scores = read_asset_table(explorer_project, "scores")
    assert list_all_ids(explorer_project, outcome="passed") == scores.filter(pl.col("score") >= 2)["id"].to_list()
    best_first = scores.sort("rank_score", descending=True, maintain_order=True)["id"].to_list()
    assert list_all_ids(explorer_project, sort="highest") == best_first
    in_range = scores.filter(pl.col("score").is_between(1, 3), pl.col("id").str.starts_with("news:"))
    assert list_all_ids(explorer_project, source="news", min_score=1, max_score=3) == in_range["id"].to_list()
    assert list_all_ids(explorer_project, split="test") == read_split(explorer_project, "test")["id"].to_list()


def test_the_home_page_with_a_filter_is_a_list(explorer_project):
    assert fetch_page(explorer_project, split="test").get_listed_ids() == list_all_ids(explorer_project, split="test")


def test_a_random_sample_depends_only_on_its_seed(explorer_project):
    samples = [fetch_page(explorer_project, "browse", sort="random", seed=seed).get_listed_ids() for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]


def test_the_largest_disagreements_come_first(explorer_project):
    judged = read_asset_table(explorer_project, "annotations").join(
        read_asset_table(explorer_project, "scores"), on="id"
    )
    differences = dict(judged.select("id", (pl.col("score") - pl.col("quality_score")).abs()).rows())
    listed = [differences[document_id] for document_id in list_all_ids(explorer_project, sort="disagreement")]
    assert listed == sorted(differences.values(), reverse=True)


def test_each_overview_count_is_the_length_of_the_list_that_it_links_to(explorer_project):
    page = fetch_page(explorer_project)
    (total,) = [row for row in page.rows if row[0] == "All"]
    links = [link for link in page.links if "browse?" in link and "source=" not in link and "sort=" not in link]
    headings = [fetch_page(explorer_project, link).get_element_texts("h1")[0] for link in links]
    assert [heading.split()[0] for heading in headings] == [count for count in total[2:] if count != "0"]
    assert total[1:3] == ["74", str(len(read_filtered(explorer_project)))]


@pytest.mark.parametrize(("key", "threshold"), [("min_score", 4), ("min_score", 1.25), ("max_score", 1.25)])
def test_the_threshold_preview_equals_a_rebuild(project_copy, key, threshold):
    edit_config(project_copy, "filter", **{"min_score": None, key: 2})
    build_all(project_copy, "scores")
    page = fetch_page(project_copy, "threshold", threshold=threshold)
    edit_config(project_copy, "filter", **{key: threshold})
    build_all(project_copy, "filtered")
    passed = read_filtered(project_copy)
    assert {row[0]: int(row[2]) for row in page.rows[1:3]} == dict(passed["source"].value_counts().rows())
    ranked = read_asset_table(project_copy, "scores").sort("rank_score", descending=key == "min_score")
    ranks = dict(ranked.select("id", "rank_score").rows())
    nearest = [ranks[page.get_listed_ids(side)[0]] for side in ("just-passed", "just-missed")]
    assert nearest == ranked["rank_score"][len(passed) - 1 : len(passed) + 1].to_list()


def test_a_stale_step_says_so_until_it_is_rebuilt(project_copy):
    assert "This report is up to date" in fetch_page(project_copy, "report").text
    assert "Out of date" not in fetch_page(project_copy, "browse").text
    edit_config(project_copy, "filter", min_score=4)
    assert "This report is stale" in fetch_page(project_copy, "report").text
    assert "Out of date: filtered (3 stale)" in fetch_page(project_copy, "browse").text
    assert "stale: min_score changed; shown as last built" in fetch_page(project_copy, q="web:long").text
    build_all(project_copy, "filtered")
    assert set(list_all_ids(project_copy, outcome="passed")) == set(read_filtered(project_copy)["id"])


@pytest.mark.parametrize("until", [None, "documents", "deduplicated"])
def test_every_page_of_an_unfinished_project_says_what_is_not_built(tmp_path, until):
    root = make_project(tmp_path, {"web": make_rows("w", 3)})
    if until:
        build_all(root, until)
    for path in PAGES:
        page = fetch_page(root, path)
        assert page.status_code == 200 and "filtered (1 not built)" in page.text
    assert "not built yet" in fetch_page(root, "report").text
    assert ("not built yet" in fetch_page(root, "document", id="web:w1").text) == bool(until)


def test_documents_and_queries_stay_text(explorer_project):
    assert f"web:{INJECTED_ID}" in list_all_ids(explorer_project, source="web")
    pages = [fetch_page(explorer_project, path) for path in ("browse", "report")]
    pages += [fetch_page(explorer_project, "document", id=f"{source}:{INJECTED_ID}") for source in ("web", "none")]
    pages += [fetch_page(explorer_project, q='<script>alert(1)</script><img src="http')]
    assert DISPLAYED_PAYLOAD in pages[2].text
    for page in pages:
        assert "script" not in page.tags and "default-src 'none'" in page.headers["content-security-policy"]
        assert not {"\x1b", "\u202e"} & set(page.html)
        for _, attributes in page.elements:
            assert not any(name.startswith("on") for name in attributes)
            assert attributes.get("href", attributes.get("src", "/")).startswith(("/", "#", "data:"))


@pytest.mark.parametrize(
    ("path", "status_code", "message"),
    [
        ("browse?page=0", 400, "page='0'"),
        ("browse?min_score=nan", 400, "min_score='nan'"),
        ("browse?source=nowhere", 400, "no source 'nowhere'"),
        ("browse?page=99999999999999999999", 200, "Page 4 of 4"),
        ("threshold?threshold=9", 400, "outside the model's range, 0 to 4"),
        ("document?id=web:nothing", 404, "No document has the id"),
        ("document?partition=../web", 404, "no rejected row"),
        ("document?partition=web&rejected_row=1", 404, "no rejected row"),
        ("?q=%00%FF", 200, "No matches"),
    ],
)
def test_an_invalid_request_gets_a_message(explorer_project, path, status_code, message):
    page = fetch_page(explorer_project, path)
    assert page.status_code == status_code and message in page.text


def test_an_invalid_config_is_reported_on_the_page(project_copy):
    edit_config(project_copy, "filter", min_scor=3)
    page = fetch_page(project_copy)
    assert page.status_code == 503 and "did you mean `min_score`" in page.text
