import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ko_edu_dagster.dedup.block_file import BlockFiles, split_into_blocks, write_blocks
from ko_edu_dagster.dedup.key_index import KeyIndex
from ko_edu_dagster.dedup.lsh import KEPT, MAX_BUCKET_SIZE, deduplicate_block, find_near_duplicates
from tests.dedup.documents import (
    compute_expected_drops,
    encode_signatures,
    make_document,
    make_related_signatures,
    make_signature_table,
    share_band,
)


def find_drops(table, directory, boundaries=(), min_similarity=0.6):
    """Return `(row, match_row, similarity)` of each dropped row of `table`, which is split at `boundaries`."""
    buckets, files, drops = KeyIndex(directory / "buckets"), BlockFiles(), []
    for start, stop in zip([0, *boundaries], [*boundaries, len(table)], strict=True):
        for block in split_into_blocks([table[start:stop]]):
            first_index = files.row_count
            decisions = deduplicate_block(block, first_index, min_similarity, buckets, files)
            files.append_file(path := directory / str(first_index), write_blocks(path, block.schema, [block]))
            drops += [
                (first_index + row, decisions.match_indices[row], decisions.similarities[row])
                for row in np.flatnonzero(decisions.match_indices != KEPT)
            ]
    return drops


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.lists(st.integers(0, 40), max_size=12).map(sorted), st.sampled_from([0.6, 0.875, 1]))
def test_drops_follow_the_rule_however_the_rows_are_split(tmp_path_factory, seed, boundaries, min_similarity):
    matrix = make_related_signatures(seed, 40)
    drops = find_drops(encode_signatures(matrix), tmp_path_factory.mktemp("index"), boundaries, min_similarity)
    assert drops == compute_expected_drops(matrix, [min_similarity] * 40)


@pytest.mark.parametrize(("agreement", "is_dropped"), [(67, False), (68, True)])
def test_sixty_percent_of_positions_must_agree(tmp_path, agreement, is_dropped):
    matrix = np.zeros((2, 112), np.uint32)
    matrix[1, agreement:] = 1
    assert bool(find_drops(encode_signatures(matrix), tmp_path)) == is_dropped
    assert find_near_duplicates(matrix[1:], matrix[:1])[0] == is_dropped


def test_every_copy_in_a_large_cluster_names_the_first(tmp_path):
    drops = find_drops(encode_signatures(np.ones((40_000, 112), np.uint32)), tmp_path, [10_000])
    assert drops == [(row, 0, 1.0) for row in range(1, 40_000)]


@pytest.mark.parametrize("boundaries", [[], [7, MAX_BUCKET_SIZE, 150, 250]])
def test_exact_copies_are_found_in_full_buckets(tmp_path, boundaries):
    texts = [make_document(0, 30) + "!" * count for count in range(200)]
    table = make_signature_table(texts * 2)
    assert len(set(table["signature"].to_pylist())) == 1
    assert find_drops(table, tmp_path, boundaries, min_similarity=1) == [(200 + row, row, 1) for row in range(200)]


def test_documents_that_share_a_template_add_a_bounded_number_of_bucket_entries(tmp_path):
    matrix = np.random.default_rng(0).integers(2**32, size=(1000, 112), dtype=np.uint32)
    matrix[:, :56] = 0
    (block,) = split_into_blocks([encode_signatures(matrix)])
    decisions = deduplicate_block(block, 0, 0.6, buckets := KeyIndex(tmp_path), BlockFiles())
    assert (decisions.match_indices == KEPT).all()
    assert sum(run.entry_count for run in buckets.runs) == 8 * 1000 + 7 * MAX_BUCKET_SIZE


@given(st.integers(0, 2**32), st.integers(0, 30))
def test_find_near_duplicates_compares_with_every_reference_in_a_bucket(seed, reference_count):
    references, candidates = np.split(make_related_signatures(seed, 30), [reference_count])
    assert find_near_duplicates(candidates, references).tolist() == [
        any(share_band(candidate, reference) and np.mean(candidate == reference) >= 0.6 for reference in references)
        for candidate in candidates
    ]


@pytest.mark.parametrize(("length", "tolerance"), [(40, 0.01), (70, 0.04), (80, 0.04), (92, 0.01)])
def test_recall_follows_the_lsh_curve(tmp_path, length, tolerance):
    originals = [make_document(seed, 100).split() for seed in range(2000)]
    table = make_signature_table([" ".join(words[:stop]) for stop in (100, length) for words in originals])
    jaccard = (2 * length - 4) / (2 * 100 - 4)  # Two morphemes a word.
    assert len(find_drops(table, tmp_path)) / 2000 == pytest.approx(1 - (1 - jaccard**8) ** 14, abs=tolerance)
