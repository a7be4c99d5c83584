import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ko_edu_dagster.dedup.key_index import KeyIndex
from ko_edu_dagster.project.document_ids import assign_document_ids, compute_document_ids


def get_ids(parts):
    """Return the ids of the keys in `parts`, having checked that the indexed and the unindexed lookup agree."""
    with tempfile.TemporaryDirectory() as directory:
        key_index, files, ids = KeyIndex(Path(directory) / "index"), [], []
        for part_index, keys in enumerate(parts):
            files.append(file := Path(directory) / f"{part_index}.parquet")
            pl.DataFrame({"key": keys}, {"key": pl.String}).write_parquet(file)
            assign_document_ids("other", file, key_index, 2 * len(ids))
            part_ids = assign_document_ids("s", file, key_index, 2 * len(ids) + len(keys))
            rows = pl.int_range(len(keys), eager=True).gather_every(2).reverse()
            assert compute_document_ids("s", files, rows).to_list() == part_ids.gather(rows).to_list()
            ids += part_ids.to_list()
        return ids


def test_repeated_keys_are_numbered_from_two():
    assert get_ids([["a", "b", "a"], ["a", "a~2"]]) == ["s:a", "s:b", "s:a~2", "s:a~3", "s:a~2~1"]


@settings(max_examples=30)
@given(st.lists(st.lists(st.text("a~12", max_size=4), max_size=6), min_size=1, max_size=4))
@pytest.mark.slow
def test_ids_are_unique_and_do_not_depend_on_the_parts(parts):
    ids = get_ids(parts)
    assert len(set(ids)) == len(ids)
    assert ids == get_ids([[key for part in parts for key in part]])
