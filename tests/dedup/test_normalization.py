import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.dedup.suffixes import SUFFIXES
from ko_edu_dagster.dedup.word_tokenizer import MAX_WORD_LENGTH, split_words

TEXTS = st.text(st.characters(codec="utf-8") | st.sampled_from("가각\u1100\u1161\u11a8\u0301ㄱㅏé1２.,㈜ \x00"))


def tokenize_text(text, fold_numbers=True):
    batch = split_words(pa.array([text], pa.large_string()), fold_numbers)
    return ["".join(map(chr, batch.code_points[start:stop])) for start, stop in batch.spans]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Café, ＫＯＲＥＡ!\r\n한국", "cafe korea 한국"),
        ("『법』·※ ■ ▶ 시ㆍ도", "법 시 도"),
        ("1,234.5원과 2027년. 3", "0원 과 0년 0"),
        ("㈜한국 ① 앞\x00뒤", "주 한국 0 앞 뒤"),
        ("\ufeff한\u200b국 😀 𝐀𠀀", "한국 a𠀀"),
        (unicodedata.normalize("NFD", "값이 닭"), "값이 닭"),
    ],
)
def test_text_is_normalized_to_plain_words(text, expected):
    assert tokenize_text(text) == expected.split()


def test_the_longest_suffix_is_split_off_a_stem_of_two_characters_or_more():
    assert [tokenize_text(f"한국{suffix}") for suffix in SUFFIXES] == [["한국", suffix] for suffix in SUFFIXES]
    assert tokenize_text("마을 회의 에서 집에서") == ["마을", "회의", "에서", "집에서"]


@pytest.mark.parametrize(("unit", "count"), [("a ", 1), ("ab의 ", 2)])
def test_buffers_hold_the_maximum_word_density(unit, count):
    assert len(tokenize_text((unit * 100).strip())) == 100 * count


def test_numbers_can_be_kept():
    assert tokenize_text("제１２조 3.5", fold_numbers=False) == ["제12조", "3", "5"]


@given(TEXTS, st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]), st.booleans())
def test_every_unicode_form_gives_the_same_words(text, form, fold_numbers):
    assert tokenize_text(unicodedata.normalize(form, text), fold_numbers) == tokenize_text(text, fold_numbers)


@given(st.lists(TEXTS, min_size=1))
def test_words_never_span_two_texts(texts):
    batch = split_words(pa.array(["앞", *texts], pa.large_string())[1:], True)
    expected = [split_words(pa.array([text], pa.large_string()), True).keys.tolist() for text in texts]
    assert [
        batch.keys[start:stop].tolist() for start, stop in zip([0, *batch.ends], batch.ends, strict=False)
    ] == expected


def test_text_may_grow_when_normalized():
    assert tokenize_text("\ufdfa " * 300) == unicodedata.normalize("NFKC", "\ufdfa ").split() * 300


def test_text_without_spaces_is_split_into_bounded_chunks_and_none_is_lost():
    text = "나" * 5000 + "".join(chr(0xAC00 + step * 37 % 11172) for step in range(5000))
    chunks = tokenize_text(text)
    assert "".join(chunks) == text
    assert max(map(len, chunks)) == MAX_WORD_LENGTH
