import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models

from ko_edu_dagster.classifier.encoder.windows import MAX_WINDOW_COUNT, select_windows, tokenize_windows


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate("_가나다")}, []))
    tokenizer.enable_truncation(20)
    return tokenizer


def test_windows_of_a_long_text_are_spread_over_it_and_bounded():
    windows = select_windows("".join(character * 1_000_000 for character in "가나다라"))
    assert [set(window) for window in windows] == [{"가"}, {"나"}, {"다"}, {"라"}]
    assert sum(map(len, windows)) < 20_000


@pytest.mark.parametrize("repeat_count", [1, 150, 400])
def test_decomposed_text_has_the_windows_of_composed_text(repeat_count):
    text = "한국어 문장이다. " * repeat_count
    assert select_windows(unicodedata.normalize("NFD", text)) == select_windows(text)


@given(st.lists(st.text("가나다", max_size=200), max_size=12), st.integers(1, 100), st.integers(1, 16))
def test_batches_hold_every_window_once_longest_first(tokenizer, texts, max_tokens, padding_multiple):
    windows = tokenize_windows(texts, tokenizer, 0)
    batches = list(windows.iterate_batches(max_tokens, padding_multiple))
    assert sorted(row for rows, _ in batches for row in rows) == np.flatnonzero(windows.lengths).tolist()
    assert [length for _, length in batches] == sorted((length for _, length in batches), reverse=True)
    for rows, length in batches:
        assert len(rows) == 1 or len(rows) * length <= max_tokens
        assert all(0 <= length - own_length < padding_multiple for own_length in windows.lengths[rows])
    window_counts = np.bincount(windows.text_indices, minlength=len(texts))
    assert all(1 <= count <= MAX_WINDOW_COUNT for count in window_counts)


def test_selected_texts_have_the_windows_that_they_have_alone(tokenizer):
    texts = ["가" * 100, "나", "다" * 50, ""]
    selected, expected = (
        tokenize_windows(texts, tokenizer, 0).select_texts(2, 9),
        tokenize_windows(texts[2:], tokenizer, 0),
    )
    for name, value in vars(expected).items():
        np.testing.assert_array_equal(getattr(selected, name), value)
