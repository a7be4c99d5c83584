import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ko_edu_dagster.export.mixture import allocate_tokens, select_documents
from ko_edu_dagster.export.staging import stage_documents
from ko_edu_dagster.export.tokenizer import load_export_tokenizer


@pytest.mark.parametrize(
    ("weights", "budget", "max_epochs", "expected"),
    [
        ({}, None, 3, [100, 300, 600]),
        ({}, 500, 1, [50, 150, 300]),
        ({"a": 0.1}, 400, 1, [40, 120, 240]),
        ({"a": 2, "b": 1, "c": 1}, None, 1, [100, 50, 50]),
        ({"a": 2, "b": 1, "c": 1}, None, 9, [500, 250, 250]),
        ({"a": 0}, None, 1, [0, 300, 600]),
        ({}, 5000, 2, [200, 600, 1200]),
    ],
)
def test_tokens_are_allocated_by_weight_and_the_remainder_by_size(weights, budget, max_epochs, expected):
    allocation = allocate_tokens({"a": 100, "b": 300, "c": 600}, weights, budget, max_epochs)
    assert list(allocation.target_tokens.values()) == expected


@given(st.lists(st.integers(1, 10**14), min_size=1, max_size=12))
def test_without_weights_or_budget_every_token_is_allocated(counts):
    available = {str(index): count for index, count in enumerate(counts)}
    allocation = allocate_tokens(available, {}, None, 1)
    assert (allocation.target_tokens, allocation.total_tokens) == (available, sum(counts))


@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.none() | st.floats(-9, 9, width=32), st.integers(1, 30)),
        min_size=1,
        max_size=40,
    ),
    st.integers(1, 1500),
)
def test_selection_equals_a_greedy_pass_over_the_sorted_documents(rows, budget):
    frame = pl.DataFrame(rows, {"source": pl.String, "score": pl.Float32, "length": pl.Int64}, orient="row")
    table = frame.with_columns(id=pl.lit("id"), text=pl.Series(["x" * row[2] for row in rows])).to_arrow()
    with tempfile.TemporaryDirectory() as directory:
        tables = [table.slice(0, 7), table.slice(7)]
        corpus = stage_documents(tables, Path(directory), load_export_tokenizer("bytes"), seed=0, stores_text=False)
        allocation = allocate_tokens(dict(zip(corpus.source_names, corpus.token_counts, strict=True)), {}, budget, 2)
        records = np.concatenate(list(corpus.read_records()))
        copy_counts = select_documents(corpus, allocation).count_copies(records)
    scores = frame["score"].fill_null(-np.inf).to_numpy()
    for source, name in enumerate(corpus.source_names):
        indices = sorted(np.flatnonzero(records["source"] == source), key=lambda index: records["rank"][index])
        assert scores[indices].tolist() == sorted(scores[indices], reverse=True)
        target = allocation.target_tokens[name]
        epochs, gap = divmod(target, corpus.token_counts[source])
        has_skipped = False
        for index in indices:
            is_taken = records["token_count"][index] <= gap and not (has_skipped and gap <= 0.005 * target)
            has_skipped |= not is_taken
            gap -= is_taken * records["token_count"][index]
            assert copy_counts[index] == epochs + is_taken
