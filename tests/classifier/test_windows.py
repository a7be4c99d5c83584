import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ko_edu_dagster.classifier.ngram.features import FEATURE_COUNT, FORMAT_1_FEATURE_COUNT
from ko_edu_dagster.classifier.ngram.kernels import DECODE_BLOCK_BYTES, KEYWORDS, LANE_COUNT, NGRAMS, NOVEL_TRIGRAMS
from ko_edu_dagster.classifier.ngram.windows import compile_keywords, extract_ngrams, pack_weights, scan_windows
from ko_edu_dagster.classifier.text_buffer import normalize_nfc, pack_texts

HASH_BITS = 16
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (1 << HASH_BITS, LANE_COUNT), np.int8)
PACKED_WEIGHTS = pack_weights(WEIGHTS)
TEXTS = st.lists(st.text("가나다 힣aZ7.é\n漢", max_size=60), max_size=5)
seeded = settings(derandomize=True, deadline=None)


def scan(texts, window_size=20, **options):
    return scan_windows(pack_texts(texts), PACKED_WEIGHTS, window_size, **options)


def hash_ngrams(text):
    words = text.lower().replace("7", "0").split()
    points = [0, *map(ord, f" {' '.join(words)} ")] if words else []
    keys = [(a << 32 | b << 16 | c, b << 16 | c) for a, b, c in zip(points, points[1:], points[2:], strict=False)]
    return sorted({(key * 0x9E3779B97F4A7C15) % 2**64 >> 64 - HASH_BITS for pair in keys for key in pair})


@seeded
@given(TEXTS, st.integers(1, 25))
def test_equal_windows_cover_the_whole_text(texts, window_size):
    expected = []
    for text in texts:
        window_count = max(-(-len(text) // window_size), 1)
        length = -(-len(text) // window_count)
        for index in range(window_count):
            expected.append(WEIGHTS[hash_ngrams(text[index * length :][:length])].sum(axis=0).tolist())
    assert scan(texts, window_size).sums.tolist() == expected


@seeded
@given(TEXTS)
def test_training_extracts_the_ngrams_that_scoring_sums(texts):
    windows, ngrams = extract_ngrams(pack_texts(texts), HASH_BITS)
    per_text = np.split(ngrams, windows.counts[:, NGRAMS].cumsum())[:-1]
    assert [sorted(hashes) for hashes in per_text] == [hash_ngrams(text) for text in texts]


@seeded
@given(
    st.text(st.characters(codec="utf-8") | st.sampled_from("각é樂Å≠\u0301\u11a8\uf914\u212b"), max_size=12),
    st.integers(1, 8),
)
def test_every_normal_form_of_a_text_has_the_same_windows(text, window_size):
    forms = [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    original, nfc, nfd = (scan(["앞", form, "뒤"], window_size).sums.tolist() for form in forms)
    assert original == nfc == nfd


def test_a_long_text_is_normalized_across_chunk_boundaries():
    text = "각" * 3000 + " é" * 3000
    assert normalize_nfc(unicodedata.normalize("NFD", text)) == text


@pytest.mark.parametrize("window_count", [1, 7, 300])
def test_counts_do_not_depend_on_the_position_in_a_batch(window_count):
    text = "".join(np.random.default_rng(0).choice(list("가나다라 "), 20 * window_count))
    copy_count = 600 // window_count + 2
    assert scan([text] * copy_count).counts.tolist() == scan([text]).counts.tolist() * copy_count


def test_a_window_that_repeats_an_earlier_one_has_no_novel_trigram():
    assert scan(["가나다라" + "마바사아" + "가나다라"], 4).counts[:, NOVEL_TRIGRAMS].tolist() == [4, 4, 0]


def test_the_largest_weights_of_a_long_window_add_up_exactly():
    text, extremes = "".join(map(chr, range(0xAC00, 0xB400))), [127, -127, 127, 127, -127, -127, 127, 127]
    windows = scan_windows(pack_texts([text]), pack_weights(np.tile(np.int8(extremes), (1 << HASH_BITS, 1))), 2048)
    assert windows.counts[0, NGRAMS] > 3000
    assert windows.sums.tolist() == [[windows.counts[0, NGRAMS] * weight for weight in extremes]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("사과", [1, 0, 0]), ("사과 나무 사과사과", [2, 1, 0]), ("사과 ab12 AB99", [1, 0, 2]), ("ab12 사 과", [0, 0, 0])],
)
def test_the_longest_keyword_is_counted_and_context_only_beside_a_trigger(text, expected):
    keywords = compile_keywords([["사과"], ["사과나무"], ["ab00"]], trigger_group_count=2)
    assert scan([text], keywords=keywords).counts[0, KEYWORDS:].tolist() == expected


def test_the_head_reads_its_features_three_at_a_time():
    assert FEATURE_COUNT % 3 == FORMAT_1_FEATURE_COUNT % 3 == 0


@pytest.mark.parametrize("character", ["é", "가", "😀", "𠀀"])
def test_a_character_that_spans_two_decode_blocks_is_decoded(character):
    texts = [" " * (DECODE_BLOCK_BYTES - overlap) + character + "a" for overlap in range(5)]
    assert scan(texts, 2 * DECODE_BLOCK_BYTES).sums.tolist() == scan([character + "a"]).sums.tolist() * len(texts)
