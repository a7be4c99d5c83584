import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from mecab import MeCab

from ko_edu_dagster.dedup.morphemes import analyse_words
from ko_edu_dagster.dedup.word_tokenizer import MAX_WORD_LENGTH
from tests.dedup.documents import NOUNS, PARTICLES

MECAB = MeCab()
WORD = st.lists(st.sampled_from([*NOUNS, *PARTICLES, "0", "abc", "漢字", "𠀀", "뷁"]), min_size=1, max_size=4).map(
    "".join
)


def compute_morpheme_hashes(words):
    pool = np.array([code for word in words for code in [*map(ord, word), 0]], np.uint32)
    analyse_words(pool)
    starts = np.cumsum([0, *(len(word) + 1 for word in words)])[:-1]
    return [pool[start:][: pool[start:].tolist().index(0)].tolist() for start in starts]


@given(st.lists(WORD, min_size=1, max_size=30))
def test_hashes_map_one_to_one_to_the_morphemes_of_python_mecab_ko(words):
    pairs = {
        pair
        for word, word_hashes in zip(words, compute_morpheme_hashes(words), strict=True)
        for pair in zip(MECAB.morphs(word), word_hashes, strict=True)
    }
    assert len(pairs) == len({morpheme for morpheme, _ in pairs}) == len({value for _, value in pairs})


@given(st.lists(WORD, min_size=2, max_size=10))
def test_a_word_is_analysed_independently_of_adjacent_words(words):
    assert compute_morpheme_hashes(words) == [compute_morpheme_hashes([word])[0] for word in words]


def test_the_longest_word_of_the_widest_characters_is_analysed_whole():
    word = "𠀀" * MAX_WORD_LENGTH
    assert len(compute_morpheme_hashes([word])[0]) == len(MECAB.morphs(word))
