"""The index of evaluation items, against which documents are scanned."""

import numpy as np
import polars as pl
import pyarrow as pa

from ko_edu_dagster.decontamination.items import NGRAM_LENGTH, segment_items
from ko_edu_dagster.decontamination.kernels import (
    AnchorTable,
    build_anchor_table,
    find_candidates,
    get_item_span,
    verify_candidates,
)
from ko_edu_dagster.decontamination.normalization import normalize_texts

EXCERPT_LENGTH = 200


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << max(value - 1, 1).bit_length()


class ItemIndex:
    """Finds evaluation items in documents. `find_matches` may be called from several threads.

    Args:
        items: One row per item, with the columns `evaluation_set`, `item` (its id) and `text`.
    """

    def __init__(self, items: pl.DataFrame) -> None:
        self._names = items.select("evaluation_set", "item", excerpt=pl.col("text").str.head(EXCERPT_LENGTH))
        self._items = segment_items(items)
        max_anchor_count = int(self._items.lengths.sum()) // NGRAM_LENGTH + len(self._items.segment_bounds)
        slot_count = _round_up_to_power_of_two(max_anchor_count)
        self._table = AnchorTable(
            np.zeros(max(slot_count // 8, 4096), np.uint64),
            np.zeros(4096, np.uint64),
            np.zeros(slot_count, np.int32),
            np.zeros((max_anchor_count + 1, 3), np.int32),
            np.zeros(len(items), np.int32),
        )
        build_anchor_table(self._items, self._table)
        self._max_window_length = 3 * get_item_span(int(self._items.lengths.max(initial=0)))

    def count_items(self) -> pl.DataFrame:
        """Return, for each `evaluation_set`, its `items` and those of them that are `too_short` to be searched."""
        sets = self._names.select("evaluation_set", too_short=pl.Series(self._items.lengths == 0))
        return sets.group_by("evaluation_set", maintain_order=True).agg(pl.len().alias("items"), pl.sum("too_short"))

    def find_matches(self, texts: pa.Array) -> pl.DataFrame:
        """Return one row per item that a text contains, ordered by text and then from the highest overlap down.

        Returns:
            The columns `document` (an index into `texts`), `item_index` (a row of `items`), `evaluation_set`, `item`,
            `overlap` (the share of the item, or of a passage of it, that is present) and `excerpt` (the item's start).
        """
        codes, offsets = normalize_texts(texts)
        # Only the few pages of these arrays that candidates reach are ever allocated.
        positions, keys = np.empty(2 * len(codes) + 1, np.int64), np.empty(2 * len(codes) + 1, np.uint64)
        candidate_count = find_candidates(codes, self._table, positions, keys)
        positions, keys = positions[:candidate_count], keys[:candidate_count]
        ngram_set = np.empty(_round_up_to_power_of_two(2 * self._max_window_length), np.uint64)
        match_count, matches = 1 << 16, np.empty((0, 3))
        while match_count > len(matches):
            matches = np.empty((match_count, 3))
            item_states = np.zeros((len(self._names), 3), np.int64)
            match_count = verify_candidates(
                self._items, self._table, codes, offsets, positions, keys, item_states, ngram_set, matches
            )
        documents, item_indices, overlaps = matches[:match_count].T
        order = np.lexsort((item_indices, -overlaps, documents))
        item_indices = item_indices[order].astype(np.int64)
        names: pl.DataFrame = self._names[item_indices]
        return names.select(
            pl.Series("document", documents[order].astype(np.int64)),
            pl.Series("item_index", item_indices),
            "evaluation_set",
            "item",
            pl.Series("overlap", overlaps[order].round(4)),
            "excerpt",
        )

    def find_contaminated(self, texts: pa.Array) -> pl.DataFrame:
        """Return the best row of `find_matches` for each text that has one, with all of its items as `matches`."""
        best = pl.exclude("item_index").first()
        all_items = pl.struct("evaluation_set", "item").alias("matches")
        return self.find_matches(texts).group_by("document", maintain_order=True).agg(best, all_items)
