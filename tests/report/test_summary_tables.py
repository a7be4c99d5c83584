import polars as pl
import pytest

from tests.decontamination.items import QUESTION, make_text
from tests.explorer.client import fetch_page
from tests.projects import build_all, edit_config, make_project, make_rows, read_asset_table, write_rows
from tests.report.html_injection import ParsedPage


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("summaries"), make_rows("a", 20)
    rows[3]["text"] += " ".join(QUESTION)
    rows[5]["text"] += " 깨진\ufffd\ufffd글\ufffd\ufffd" * 200
    write_rows(root / "exam.jsonl", [{"text": " ".join(QUESTION)}, {"text": make_text(0, 80)}])
    tables = {
        "filter": {"model": "builtin", "min_score": 0},
        "evaluation_set": [{"name": "exam", "path": "exam.jsonl", "text": ["text"]}],
        "export": {"tokenizer": "bytes", "format": "parquet"},
    }
    make_project(root, {"a": (rows, {"annotate": 0}), "b": (make_rows("b", 10), {"annotate": 0})}, **tables)
    build_all(root, "report")
    return root


@pytest.fixture(params=["report", "explorer"])
def page(root, request):
    if request.param == "report":
        return ParsedPage((root / "report.html").read_text(encoding="utf-8"))
    return fetch_page(root)


def test_decontamination_drops_and_the_share_found_are_shown(page):
    assert ["decontaminated", "contaminated", "a (1)", "1", "3.3%"] in page.rows
    assert ["exam", "2", "0", "1", "50.0%", "1"] in page.rows
    assert ["a:a3", "exam", "exam.jsonl:1", "100.0%"] in page.rows


def test_capped_scores_are_counted_by_reason(root, page):
    (reason,) = read_asset_table(root, "scores").filter(id="a:a5")["cap_reason"]
    assert [reason, "a (1)", "1", "3.3%"] in page.rows


def test_the_explorer_lists_and_explains_a_capped_score(root):
    capped_ids = read_asset_table(root, "scores").drop_nulls("cap_reason")["id"].to_list()
    assert fetch_page(root, "browse", cap="any").get_listed_ids() == capped_ids
    assert fetch_page(root, "browse", cap="replacement_characters").get_listed_ids() == ["a:a5"]
    assert "capped: replacement_characters" in fetch_page(root, q="a:a5").text


def test_the_exports_documents_and_tokens_are_shown_per_source_and_score(root, page):
    exported = pl.read_parquet(sorted(root.glob("export/*.parquet"))).filter(source="a")
    expected = ["a", "19", f"{exported['token_count'].sum():,}"]
    assert expected in [row[:3] for row in page.rows]
    (score_row,) = [row for row in page.rows if row[0] == "a" and any(" / " in cell for cell in row)]
    cells = [[int(count.replace(",", "")) for count in cell.split(" / ")] for cell in score_row[1:] if cell != "–"]
    assert [sum(counts) for counts in zip(*cells, strict=True)] == [19, exported["token_count"].sum()]


def test_the_explorer_lists_and_explains_a_contaminated_document(root):
    assert fetch_page(root, "browse", outcome="decontaminated").get_listed_ids() == ["a:a3"]
    page = fetch_page(root, q="a:a3")
    assert "dropped by decontaminated" in page.text and "exam" in page.text
    assert "keeps 29 of 29 documents" in fetch_page(root, "threshold").text


def test_the_overview_opens_while_an_evaluation_set_is_stale(root):
    edit_config(root, "evaluation_set", 0, name="renamed")
    try:
        assert "Out of date: decontaminated (2 stale)" in fetch_page(root).text
    finally:
        edit_config(root, "evaluation_set", 0, name="exam")
