import unicodedata

import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.decontamination.index import ItemIndex
from ko_edu_dagster.decontamination.normalization import normalize_texts
from tests.decontamination.items import QUESTION, SHORT_QUESTION, make_page, make_text

MARKS = ["①②③④", ["A.", "B.", "C.", "D."], ["(1)", "(2)", "(3)", "(4)"], ["가)", "나)", "다)", "라)"], ["", "", "", ""]]


def build_index(*items):
    texts = [item if isinstance(item, str) else "\n".join(item) for item in items]
    return ItemIndex(pl.DataFrame({"evaluation_set": "set", "item": map(str, range(len(texts))), "text": texts}))


def find_items(index, page):
    return index.find_matches(pa.array([page]))["item_index"].to_list()


def normalize(text):
    return "".join(map(chr, normalize_texts(pa.array([text]))[0]))


def format_item(question, options, marks, separator=" "):
    return separator.join([question, *(f"{mark} {option}" for mark, option in zip(marks, options, strict=True))])


def test_normalization_keeps_only_letters_and_digits():
    assert normalize("① Ｃ4 식물(植物)은, ㄱ·㉡ 5㎏ é 😀!") == "c4식물植物은5kge"


@given(st.text(st.characters(codec="utf-8") | st.sampled_from("가각힣 ")))
def test_decomposed_text_is_normalized_like_composed_text(text):
    assert normalize(unicodedata.normalize("NFD", text)) == normalize(unicodedata.normalize("NFC", text))


@pytest.mark.parametrize("item", [QUESTION, SHORT_QUESTION], ids=["long", "short"])
@given(rng=st.randoms(use_true_random=False), item_marks=st.sampled_from(MARKS), page_marks=st.sampled_from(MARKS))
def test_an_item_is_found_whatever_its_spacing_marks_and_option_order(item, rng, item_marks, page_marks):
    question, *options = item
    stored = format_item(question, options, item_marks) + " 정답: B" if item_marks[0] else item
    question, *options = ("".join(c + rng.choice(["", "", " ", ","]) for c in line if c not in " .?") for line in item)
    rng.shuffle(options)
    matches = build_index(stored).find_matches(pa.array([make_page(format_item(question, options, page_marks))]))
    assert matches["overlap"].to_list() == [1.0]


def test_an_item_without_a_long_segment_is_found():
    item = ["팥을 수확했다.", "팥을 심었다.", "팥을 끓였다."]
    assert find_items(build_index(item), make_page("팥을수확했다 1) 팥을 끓였다 2) 팥을 심었다")) == [0]


@pytest.mark.parametrize(
    "body",
    [QUESTION[0], QUESTION[2], SHORT_QUESTION[0] + " 개구리 도마뱀 상어 참새", make_text(1, 3000).join(QUESTION)],
    ids=["question", "option", "other options", "scattered"],
)
def test_part_of_an_item_is_no_match(body):
    assert find_items(build_index(QUESTION, SHORT_QUESTION), make_page(body)) == []


@pytest.mark.parametrize(
    "item",
    [
        ["다음 중 옳은 것은?"],
        ["대한민국의 수도는 어디인가?"],
        ["다음 중 옳은 것은 모두 몇 개인가?", "1개", "2개", "3개", "4개"],
        ["다음 글을 읽고 물음에 답하시오. 밑줄 친 부분의 의미로 가장 적절한 것은?", "ㄱ, ㄴ", "ㄴ, ㄷ"],
    ],
)
def test_a_short_or_generic_item_is_counted_and_drops_nothing(item):
    index = build_index(item, QUESTION)
    assert find_items(index, make_page(" ".join(item))) == []
    assert index.count_items().rows() == [("set", 2, 1)]


def test_an_instruction_that_many_items_share_is_neither_required_nor_a_match():
    instruction = "주어진 낱말 풀이를 천천히 살펴본 뒤에 뜻이 통하는 순우리말을 하나만 골라 기호로 적으십시오."
    questions = [make_text(number, 30) for number in range(100)]
    index = build_index(*(f"{instruction}\n### 질문: {question}\n### 정답:" for question in questions))
    assert find_items(index, make_page(instruction)) == []
    assert find_items(index, make_page(questions[77])) == [77]


def test_every_item_that_starts_with_a_stock_phrase_is_found():
    items = [
        ["다음 낱말 가운데 표준어로만 묶인 것을 고르면", make_text(number, 4), make_text(-number, 4)]
        for number in range(1, 200)
    ]
    index = build_index(*items)
    assert [find_items(index, make_page(" ".join(item))) for item in items] == [[row] for row in range(len(items))]


def test_an_edited_passage_is_found_without_its_question():
    passage = make_text("passage", 400)
    index = build_index([passage, make_text("question", 100), make_text("option", 190)])
    matches = index.find_matches(pa.array([make_page(passage[:200] + " 고친 문장 " + passage[260:]), passage[:250]]))
    assert matches["document"].to_list() == [0]
    assert 0.8 < matches["overlap"][0] < 0.95


def test_an_item_does_not_match_across_two_documents():
    text = " ".join(QUESTION)
    assert build_index(QUESTION).find_matches(pa.array([text[:55], text[55:]])).is_empty()


def test_every_match_is_returned_once_however_many_there_are():
    items = [make_text(number, 30) for number in range(300)]
    matches = build_index(*items).find_matches(pa.array([" ".join(items * 2)] * 250).slice(10))
    assert len(matches) == matches.select("document", "item").n_unique() == 240 * 300
