"""Seeded Korean-looking documents, and their signatures."""

import random

import numpy as np
import pyarrow as pa
import xxhash

from ko_edu_dagster.dedup.compute_signatures import SIGNATURE_SCHEMA, compute_signatures, get_signature_matrix

_NOUNS = """
학교 바다 나무 정부 과학 역사 음악 도시 기술 경제 사람 시간 문제 세계 자연 교육 문화 언어 건강 여행
가족 친구 시장 법원 병원 하늘 구름 강물 책상 의자 신문 편지 사진 그림 운동 요리 날씨 계절 우주 행성
"""
NOUNS = _NOUNS.split()
PARTICLES = ["에서", "의", "에는", "도", "까지", "처럼", "보다", "만", "입니다", "부터"]


def make_document(seed, word_count=80):
    rng = random.Random(seed)
    return " ".join(rng.choice(NOUNS) + rng.choice(PARTICLES) for _ in range(word_count))


def make_signature_table(texts, fold_numbers=True, **options):
    return pa.concat_tables(compute_signatures([pa.array(texts, pa.string())], fold_numbers=fold_numbers, **options))


def compute_signature_matrix(texts, **options):
    return get_signature_matrix(make_signature_table(texts, **options)["signature"].combine_chunks())


def encode_signatures(matrix):
    """Return a table in `SIGNATURE_SCHEMA`, in which equal signatures have equal text hashes."""
    rows = [row.tobytes() for row in matrix]
    return pa.table([rows, list(map(xxhash.xxh3_64_intdigest, rows))], schema=SIGNATURE_SCHEMA)


def make_related_signatures(seed, count):
    """Return signatures that each copy a random share of an earlier one."""
    rng = np.random.default_rng(seed)
    matrix = rng.integers(2**32, size=(count, 112), dtype=np.uint32)
    for row in range(1, count):
        is_copied = rng.random(112) < rng.uniform(0.4, 1.1)
        matrix[row, is_copied] = matrix[rng.integers(row), is_copied]
    return matrix


def share_band(left, right):
    return (left == right).reshape(14, 8).all(axis=1).any()


def compute_expected_drops(matrix, min_similarities):
    """The drop rule by brute force: `(row, match_row, similarity)` of each dropped row."""
    kept_rows, drops = [], []
    for row, signature in enumerate(matrix):
        candidates = [kept_row for kept_row in kept_rows if share_band(signature, matrix[kept_row])]
        best_row = max(candidates, key=lambda kept_row: np.sum(matrix[kept_row] == signature), default=None)
        if best_row is not None and (similarity := np.mean(matrix[best_row] == signature)) >= min_similarities[row]:
            drops.append((row, best_row, similarity))
        else:
            kept_rows.append(row)
    return drops


def estimate_similarity(left_text, right_text, **options):
    first, second = compute_signature_matrix([left_text, right_text], **options)
    return np.mean(first == second)
