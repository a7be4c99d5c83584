import random

import numpy as np
import pyarrow as pa
import pytest

from ko_edu_dagster.dedup import block_file, persistent_index
from ko_edu_dagster.dedup.block_file import split_into_blocks, write_blocks
from ko_edu_dagster.dedup.persistent_index import PartInput, deduplicate_last_part
from ko_edu_dagster.dedup.signature_file import FORMAT_VERSION
from tests.dedup.documents import compute_expected_drops, encode_signatures, make_related_signatures

MATRIX = make_related_signatures(0, 60)


class Corpus:
    """Parts that hold rows of `MATRIX`. A document's id is its row in `MATRIX`."""

    def __init__(self, directory, part_rows):
        self.directory, self.index_directory = directory, directory / "index"
        self.parts = [(list(rows), 0.6) for rows in part_rows]
        self.computed_parts = []

    def make_input(self, part_index):
        rows, min_similarity = self.parts[part_index]
        table, path = encode_signatures(MATRIX[rows]), self.directory / f"{part_index}.arrow"
        schema = table.schema.with_metadata({"ko_edu.signatures": str(FORMAT_VERSION)})
        write_blocks(path, schema, split_into_blocks([table]))

        def assign_ids(id_keys, first_index):
            self.computed_parts.append(part_index)
            return pa.array(map(str, rows), pa.large_string())

        return PartInput(str(self.parts[part_index]), path, min_similarity, list, assign_ids)

    def check_part(self, part_index):
        parts = list(map(self.make_input, range(part_index + 1)))
        ids, dropped = deduplicate_last_part(self.index_directory, parts, lambda: None)
        documents = [
            (index, row, matrix_row, min_similarity)
            for index, (rows, min_similarity) in enumerate(self.parts)
            for row, matrix_row in enumerate(rows)
        ]
        drops = compute_expected_drops(MATRIX[[it[2] for it in documents]], [it[3] for it in documents])
        assert ids.to_pylist() == list(map(str, self.parts[part_index][0]))
        assert [tuple(row.values()) for row in dropped.to_pylist()] == [
            (documents[index][1], str(documents[match_index][2]), similarity, *documents[match_index][:2])
            for index, match_index, similarity in drops
            if documents[index][0] == part_index
        ]


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path, np.array_split(np.arange(60), 4))


@pytest.mark.parametrize("seed", range(4))
def test_decisions_follow_the_rule_through_edits_in_any_order(corpus, monkeypatch, seed):
    monkeypatch.setattr(block_file, "BLOCK_ROW_COUNT", 4)
    rng = random.Random(seed)
    for _ in range(12):
        part = rng.sample(range(60), rng.randrange(16)), rng.choice([0.6, 0.6, 0.9, 1])
        start = rng.randrange(len(corpus.parts))
        corpus.parts[start : start + rng.randrange(2)] = [part]
        corpus.check_part(rng.randrange(len(corpus.parts)))


def test_each_part_is_computed_once_until_an_earlier_one_changes(corpus):
    for part_index in (2, 0, 3, 1):
        corpus.check_part(part_index)
    assert corpus.computed_parts == [0, 1, 2, 3]
    corpus.parts[2] = (corpus.parts[2][0], 0.9)
    for part_index in (1, 3):
        corpus.check_part(part_index)
    assert corpus.computed_parts == [0, 1, 2, 3, 2, 3]
    assert len(list(corpus.index_directory.glob("decisions/*"))) == 4


@pytest.mark.parametrize("pattern", ["state.json", "*/*.keys", "*/*.values", "*/*.filter", "decisions/*"])
@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_missing_or_corrupt_file_rebuilds_the_index(corpus, pattern, is_deleted):
    corpus.check_part(2)
    path = next(corpus.index_directory.glob(pattern))
    if is_deleted:
        path.unlink()
    else:
        path.write_bytes(bytes(path.stat().st_size // 2))
    corpus.check_part(3)
    assert corpus.computed_parts == [0, 1, 2, 0, 1, 2, 3]


def test_an_interrupted_update_keeps_the_committed_parts(corpus, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    corpus.check_part(2)
    original_part, corpus.parts[1] = corpus.parts[1], ([5, 6], 0.6)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(persistent_index, "write_record", raise_interrupt)
        corpus.check_part(1)
    corpus.parts[1] = original_part
    corpus.check_part(3)
    assert corpus.computed_parts == [0, 1, 2, 1, 3]
