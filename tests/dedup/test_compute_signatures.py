import itertools
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from ko_edu_dagster.dedup import compute_signatures as module
from ko_edu_dagster.dedup.compute_signatures import compute_signatures
from ko_edu_dagster.dedup.morpheme_cache import MorphemeCache
from ko_edu_dagster.dedup.signature_file import FORMAT_VERSION
from ko_edu_dagster.dedup.word_tokenizer import split_words
from ko_edu_dagster.utils import parallel
from tests.dedup.documents import compute_signature_matrix, estimate_similarity, make_document, make_signature_table

FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}


@pytest.mark.parametrize(
    "text", [make_document(0) + "\nKorea 12.\n" + make_document(1), "좋아요\nOK 10점!", "1 + 2\n= 3"]
)
@pytest.mark.parametrize("fold_numbers", [True, False])
def test_unicode_form_width_and_line_endings_do_not_change_a_signature(text, fold_numbers):
    for right in (unicodedata.normalize("NFD", text), text.translate(FULL_WIDTH), text.replace("\n", "\r\n")):
        assert estimate_similarity(text, right, fold_numbers=fold_numbers) == 1


def test_text_after_a_nul_counts():
    assert (
        estimate_similarity(
            make_document(0, 10) + "\0" + make_document(1), make_document(0, 10) + "\0" + make_document(2)
        )
        < 0.3
    )


def test_short_texts_symbols_and_digits_match_only_their_copies():
    texts = [
        "",
        "좋아요",
        "좋아요!",
        "영화 10점",
        "영화 1점",
        "ㅋㅋ",
        "ㅋㅋㅋ",
        "!!!",
        "???",
        "😀" * 99,
        "😡" * 99,
        "★" * 500,
    ]
    texts += [" ".join(map(str, range(start, start + 200))) + unit for start in (0, 1) for unit in ("", " 원")]
    for left, right in itertools.combinations(compute_signature_matrix(texts), 2):
        assert not (left == right).any()
    assert (compute_signature_matrix(texts) == compute_signature_matrix([f" {text}\n" for text in texts])).all()


def test_numbers_distinguish_documents_unless_folded():
    left, right = (
        " ".join(f"{word} {start + index}원" for index, word in enumerate(make_document(0).split()))
        for start in (0, 900)
    )
    assert estimate_similarity(left, right) == 1
    assert estimate_similarity(left, right, fold_numbers=False) < 0.1


def test_text_without_spaces_still_matches_after_an_insertion():
    text = make_document(0, 2000).replace(" ", "")
    assert estimate_similarity(text, "새로운" + text) > 0.9


def test_changed_spacing_keeps_most_morphemes():
    assert estimate_similarity(make_document(0), make_document(0).replace(" ", "")) > 0.7


@pytest.mark.parametrize(
    ("cpu_count", "batch_bytes", "capacity"), [(1, 1, 10**6), (8, 3000, 10**6), (8, 3000, 500), (2, 9000, 1)]
)
def test_signatures_do_not_depend_on_cores_batches_or_the_cache_capacity(monkeypatch, cpu_count, batch_bytes, capacity):
    texts = [make_document(seed, seed % 90) for seed in range(200)]
    expected = compute_signature_matrix(texts)
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(module, "get_cpu_count", lambda: cpu_count)
    monkeypatch.setattr(module, "_BATCH_BYTES", batch_bytes)
    assert (compute_signature_matrix(texts, cache=MorphemeCache(capacity)) == expected).all()


def test_each_word_is_analysed_once(monkeypatch):
    word_counts, analyse_words = [], module.analyse_words

    def count_and_analyse_words(words):
        word_counts.append(np.sum(words == 0))
        analyse_words(words)

    monkeypatch.setattr(module, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(module, "analyse_words", count_and_analyse_words)
    texts = [make_document(seed) for seed in range(50)]
    compute_signature_matrix(texts)
    assert len(word_counts) > 10
    assert sum(word_counts) == len(set(split_words(pa.array(texts, pa.large_string()), True).keys)) < 300


def test_cached_words_are_resolved_by_the_parallel_lookup():
    cache = MorphemeCache()
    words = split_words(pa.array([make_document(0), make_document(1)], pa.large_string()), True)
    inserted = cache.insert_misses(cache.look_up_words(words))
    lookup = cache.look_up_words(words)
    assert len(lookup.misses) == 0
    assert lookup.offsets.tolist() == inserted.offsets.tolist()


def test_any_arrow_string_layout_is_accepted_and_null_is_empty():
    texts = [make_document(0), "", make_document(1)]
    arrays = [
        pa.chunked_array([["앞", texts[0]], [], [None]], pa.large_string())[1:],
        pa.array([], pa.string()),
        pa.array(texts[2:], pa.string_view()),
    ]
    assert pa.concat_tables(compute_signatures(arrays, fold_numbers=True)) == make_signature_table(texts)


def test_signatures_change_only_with_the_format_version():
    stored = compute_signature_matrix(
        [make_document(0), "Café 12.5 ㈜한국의 漢字 문서를 읽는다", "짧은 글", make_document(1, 900).replace(" ", "")]
    )
    assert (FORMAT_VERSION, xxhash.xxh3_64_hexdigest(stored.tobytes())) == (2, "5c8c246d1501c660")
