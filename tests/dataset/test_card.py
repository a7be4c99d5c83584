import polars as pl
import pytest
from huggingface_hub import DatasetCard
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.dataset.card import CardJudge, CardSource, render_card
from ko_edu_dagster.dataset.card_markdown import escape_markdown, format_code_block, format_table
from ko_edu_dagster.judge.rubric import load_rubric
from ko_edu_dagster.judge.settings import JudgeSettings
from ko_edu_dagster.sources.pii.kinds import PLACEHOLDERS
from tests.report.html_injection import DISPLAYED_PAYLOAD, INJECTION_PAYLOAD, ParsedPage

JUDGE = CardJudge("org/judge", "abc123", load_rubric(JudgeSettings()), 2048)
SOURCES = [CardSource("law", "org/law", None, "CC BY 4.0"), CardSource("kci", "org/kci", "f" * 40, "CC BY-NC 4.0")]
TRAIN = pl.DataFrame(
    {
        "source": ["law", "law", "law", "kci"],
        "quality_score": [0, 2, 2, 4],
        "token_count": [511, 512, 3000, 9000],
        "critical_error": [False, True, False, False],
        "noncritical_error": [False] * 4,
    }
)
MARKDOWN = st.lists(st.sampled_from([*"\\`*_[]()<>|&!#~$:/.-+ \n가a1", "```", "&lt;", "http://"]), min_size=1).map(
    "".join
)


def parse_card(text):
    return ParsedPage.of_markdown(DatasetCard(text).text)


def test_card_has_the_count_tables_the_judge_and_the_rubric():
    page = parse_card(render_card({"train": TRAIN, "test": TRAIN.head(2)}, SOURCES, JUDGE, masked=True))
    assert ["2", "2", "50.00%", "1", "50.00%"] in page.rows
    assert ["3", "0", "0.00%", "0", "0.00%"] in page.rows
    assert ["Total", "4", "100.00%", "2", "100.00%"] in page.rows
    assert ["critical_error", "1", "25.00%", "1", "50.00%"] in page.rows
    assert ["under 512", "1", "25.00%", "1", "50.00%"] in page.rows
    assert ["law", "org/law", "CC BY 4.0", "3", "2"] in page.rows
    assert ["kci", "org/kci at ffffffffffff", "CC BY-NC 4.0 (non-commercial)", "1", "0"] in page.rows
    assert "org/judge at revision abc123" in page.text and "model-labelled" in page.text
    assert " ".join(JUDGE.rubric.prompt.split()) in page.text


@pytest.mark.parametrize(("train", "test", "expected"), [(4, 1, ["train", "test"]), (4, 0, ["train"]), (0, 0, [])])
def test_front_matter_lists_only_splits_with_rows(train, test, expected):
    data = DatasetCard(
        render_card({"train": TRAIN.head(train), "test": TRAIN.head(test)}, SOURCES, JUDGE, masked=True)
    ).data
    files = [file for config in data.to_dict().get("configs", []) for file in config["data_files"]]
    assert files == [{"split": split, "path": f"data/{split}-*.parquet"} for split in expected]
    assert data.size_categories == ["n<1K"]


@pytest.mark.parametrize(
    ("license", "commercial", "expected"),
    [
        ("cc-by-nc-sa-4.0", None, True),
        ("CC BY-NC 4.0", True, True),
        ("PolyForm Noncommercial", None, True),
        (None, False, True),
        ("NCSA", None, False),
        ("Open Licence, Acme Inc.", None, False),
        (None, None, False),
    ],
)
def test_non_commercial_licences_are_recognised(license, commercial, expected):
    assert CardSource("a", "a", None, license, commercial).non_commercial == expected


def test_null_flags_are_not_counted_as_false():
    rows = TRAIN.with_columns(critical_error=pl.lit(None, pl.Boolean), noncritical_error=pl.lit(None, pl.Boolean))
    page = parse_card(render_card({"train": rows}, SOURCES, JUDGE, masked=False))
    assert "the flags are null" in page.text and "masked" not in page.text
    assert not [row for row in page.rows if row[:2] == ["critical_error", "0"]]


def test_card_lists_every_placeholder_or_says_that_nothing_was_removed():
    masked, unmasked = (parse_card(render_card({"train": TRAIN}, SOURCES, JUDGE, masked=on)) for on in (True, False))
    assert all([description, placeholder] in masked.rows for placeholder, description in PLACEHOLDERS.items())
    assert "None was removed" in unmasked.text and "None was removed" not in masked.text


def test_markup_in_names_and_prompts_is_escaped():
    rubric = JUDGE.rubric.model_copy(
        update={"name": INJECTION_PAYLOAD, "prompt": f"```\n{INJECTION_PAYLOAD}\n````\n{INJECTION_PAYLOAD}"}
    )
    sources = [CardSource("law", INJECTION_PAYLOAD, None, f"MIT\n\n{INJECTION_PAYLOAD}")]
    text = render_card(
        {"train": TRAIN}, sources, CardJudge(INJECTION_PAYLOAD, INJECTION_PAYLOAD, rubric, 2048), masked=True
    )
    page = parse_card(text)
    assert not page.tags & {"script", "img", "a"} and "\x1b" not in text
    assert ["law", DISPLAYED_PAYLOAD, f"MIT {DISPLAYED_PAYLOAD}", "3"] in page.rows


@given(MARKDOWN)
def test_escaped_text_round_trips_through_markdown(text):
    collapsed = " ".join(text.split())
    assert ParsedPage.of_markdown(format_table(["a", "b"], [[escape_markdown(text), "1"]])).rows[1] == [collapsed, "1"]
    block = ParsedPage.of_markdown(format_code_block(text))
    assert (block.tags, block.text) == ({"pre", "code"}, collapsed)
