import base64
import re
from dataclasses import replace

import polars as pl
import pytest

from ko_edu_dagster.filtering.rule import FilterRule
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.report import reference_metrics, sections
from ko_edu_dagster.report.data import ExampleDocument, FilterReport, ReportData, SourceReport
from ko_edu_dagster.report.html import render_report
from tests.report.html_injection import DISPLAYED_PAYLOAD, INJECTION_PAYLOAD, ParsedPage

COUNTS = {"read": 10, "rejected": 1, "dropped": 3, "kept": 6, "passed": 2}
COUNTS |= {"judged": 4, "failed": 0, "truncated": 1, "train": 4, "test": 0}
SOURCE = SourceReport("web", COUNTS, {"empty text": 1}, {"web": 3}, {1: 3, 4: 1})
TRAIN = pl.DataFrame(
    {
        "source": ["web"] * 4,
        "quality_score": [1, 1, 1, 4],
        "token_count": [511, 512, 3000, 9000],
        "critical_error": [True, False, False, False],
        "noncritical_error": [False, True, True, False],
    }
)
REPORT_DATA = ReportData(
    title="corpus",
    judge="org/judge",
    revision=None,
    rubric=load_rubric(JudgeSettings()),
    window=2048,
    sources=[SOURCE],
    splits={"train": TRAIN},
    audit={"skipped": "it was skipped"},
    agreement=[],
    classifiers={"ngram": {"skipped": "Too few labels."}},
    filtering=FilterReport("builtin", FilterRule(min_score=3), {49: 1, 50: 1, 299: 2, 300: 1, 400: 1}, [], []),
    examples={},
    notes=[],
)


@pytest.fixture(scope="module")
def default_page():
    return ParsedPage(render_report(REPORT_DATA))


def test_the_tables_show_the_counts_beside_the_reference_counts(default_page):
    assert ["web", "10", "1", "3", "6", "4", "0", "4", "0", "2", "33.3%"] in default_page.rows
    assert ["web", "4", "1.75", "25.0%"] in default_page.rows
    assert ["Original train", "500,000", "1.36", "11.9%"] in default_page.rows
    assert ["under 512", "1", "25.0%", "42.7%"] in default_page.rows
    assert ["train", "1 (25.0%)", "2 (50.0%)"] in default_page.rows
    assert ["original test", "123 (3.0%)", "1,067 (26.0%)"] in default_page.rows


def test_the_reference_score_counts_sum_to_the_row_counts():
    assert {split: sum(scores.values()) for split, scores in reference_metrics.SCORES.items()} == reference_metrics.ROWS


def test_a_threshold_keeps_the_scores_equal_to_it(default_page):
    assert [row for row in default_page.rows if row[0] in ("0.5", "3", "4")] == [
        ["0.5", "5", "83.3%"],
        ["3", "2", "33.3%"],
        ["4", "1", "16.7%"],
    ]


def test_a_threshold_above_every_score_is_still_shown():
    data = replace(REPORT_DATA, filtering=replace(REPORT_DATA.filtering, histogram={120: 6}))
    table = sections.build_threshold_table(data)
    assert [row[0] for row in table.rows] == ["1.5", "2", "2.5", "3"]
    assert table.highlighted_row == 3


def test_a_maximum_keeps_the_scores_up_to_it():
    data = replace(REPORT_DATA, filtering=replace(REPORT_DATA.filtering, rule=FilterRule(max_score=0.5)))
    rows = sections.build_threshold_table(data).rows
    assert [row[1] for row in rows if row[0] in ("0.5", "3", "4")] == ["2", "5", "6"]


def test_the_funnel_has_a_column_and_a_segment_for_each_row_filter():
    source = replace(SOURCE, counts=COUNTS | {"dropped_by_short": 3})
    data = replace(REPORT_DATA, sources=[source], row_filters=["short"])
    table = sections.build_funnel_table(data)
    assert table.rows[0][table.header.index("Dropped by short")] == "3"
    assert "dropped by short" in sections.render_funnel_chart(data)


def test_a_project_that_only_filters_names_no_judge():
    page = ParsedPage(render_report(replace(REPORT_DATA, judge=None, splits={})))
    assert "Filtered by builtin" in page.text
    assert not any(word in page.text for word in ("Model-labelled", "The judge", "Judged"))


def test_the_report_states_when_it_was_built(default_page):
    assert re.search(r"Built at \d{4}-\d\d-\d\d \d\d:\d\d UTC", default_page.text)


def test_empty_sections_are_explained(default_page):
    for message in (
        "This split is empty",
        "Not run: it was skipped",
        "Not trained. Too few labels",
        "Nothing was compared",
    ):
        assert message in default_page.text


def test_charts_are_deterministic():
    assert sections.render_funnel_chart(REPORT_DATA) == sections.render_funnel_chart(REPORT_DATA)


def test_injected_markup_is_escaped_and_nothing_is_fetched():
    example = ExampleDocument(INJECTION_PAYLOAD, INJECTION_PAYLOAD, INJECTION_PAYLOAD, len(INJECTION_PAYLOAD), 3.0)
    pair = {"first": INJECTION_PAYLOAD, "second": INJECTION_PAYLOAD, "documents": 1, "confusion": [[1]]}
    injected_data = replace(
        REPORT_DATA,
        title=INJECTION_PAYLOAD,
        judge=INJECTION_PAYLOAD,
        sources=[replace(SOURCE, rejection_reasons={INJECTION_PAYLOAD: 1}, license=INJECTION_PAYLOAD)],
        audit={"skipped": "it was skipped", "failure": INJECTION_PAYLOAD},
        agreement=[pair | dict.fromkeys(("spearman", "weighted_kappa", "equal"))],
        filtering=replace(REPORT_DATA.filtering, version=INJECTION_PAYLOAD, just_passed=[example]),
        examples={3: [example]},
        notes=[INJECTION_PAYLOAD],
    )
    html = render_report(injected_data)
    page = ParsedPage(html)
    assert "script" not in page.tags
    assert not {"\x1b", "\x07", "\u202e"} & set(html)
    assert ["web", DISPLAYED_PAYLOAD, "1"] in page.rows
    assert page.text.count(DISPLAYED_PAYLOAD) >= 12
    for tag, attributes in page.elements:
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("href", attributes.get("src", "#")).startswith(("#", "data:")), tag
    policy = next(attributes["content"] for _, attributes in page.elements if "http-equiv" in attributes)
    assert "default-src 'none'" in policy and "script" not in policy


def test_another_rubric_is_not_compared_with_the_reference():
    rubric = load_rubric(JudgeSettings(rubric="three-axis"))
    page = ParsedPage(render_report(replace(REPORT_DATA, rubric=rubric, splits={"train": TRAIN[:, :3]})))
    charts = [
        base64.b64decode(attributes["src"].partition(",")[2]).decode()
        for tag, attributes in page.elements
        if tag == "img"
    ]
    assert len(charts) == 6 and not any("500K" in chart or "original" in chart for chart in charts)
    assert "has no error flags" in page.text


def test_a_project_without_documents_has_a_report():
    empty = SourceReport("web", dict.fromkeys(COUNTS, 0), {}, {}, {})
    data = replace(REPORT_DATA, sources=[empty], splits={}, filtering=replace(REPORT_DATA.filtering, histogram={}))
    assert "No document was left to filter" in ParsedPage(render_report(data)).text


def test_the_overlap_of_sixty_sources_shows_the_largest():
    sources = [replace(SOURCE, name=f"dump{n:02d}", duplicates_of={"dump00": n}) for n in range(60)]
    chart = sections.render_overlap_chart(replace(REPORT_DATA, sources=sources))
    assert [n for n in range(60) if f"dump{n:02d}" in chart] == [0, *range(48, 60)]
