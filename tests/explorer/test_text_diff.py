from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.explorer.text_diff import MAX_COMPARED_WORDS, compare_texts

TEXTS = st.text("가나다 \n", max_size=30)


def get_words(segments, is_marked):
    return [word for segment in segments if segment.is_marked == is_marked for word in segment.text.split()]


@given(TEXTS, TEXTS)
def test_segments_concatenate_to_each_text_and_the_unmarked_words_are_equal(first, second):
    diff = compare_texts(first, second)
    assert ["".join(segment.text for segment in segments) for segments in (diff.first, diff.second)] == [first, second]
    assert get_words(diff.first, False) == get_words(diff.second, False)
    assert diff.is_identical == (first.split() == second.split())


def test_only_the_changed_words_are_marked():
    diff = compare_texts("2023년 매출은 10억 원이다.", "2024년 매출은\n10억 원이다. 끝")
    assert (get_words(diff.first, True), get_words(diff.second, True)) == (["2023년"], ["2024년", "끝"])


def test_a_text_over_the_limit_is_shown_whole_and_reported_as_truncated():
    text = " ".join(map(str, range(MAX_COMPARED_WORDS + 10)))
    diff = compare_texts(text, text + " 끝")
    assert diff.is_truncated
    assert "".join(segment.text for segment in diff.second) == text + " 끝"
