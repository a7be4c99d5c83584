"""Split evaluation items into segments, and decide how much of each item a document must contain."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from ko_edu_dagster.decontamination.normalization import Codes, normalize_texts

NGRAM_LENGTH = 8
"""Characters count as present in runs of this many, or as a whole segment if that is shorter."""
SHORT_NGRAM_LENGTH = 5
"""An item needs a segment of this many characters to be searched."""
MIN_OVERLAP = 0.7
"""The share of an item's characters that a document must contain."""
MIN_MATCHED_LENGTH = 50
"""A document must also contain this many of an item's characters, or all of a shorter item."""
PASSAGE_LENGTH = 200
"""A segment of this many characters and a third of its item is a passage: `MIN_OVERLAP` of it alone is a match."""

# Fewer characters than this identify no item. Several segments side by side are rarer than one phrase.
_MIN_LENGTH, _MIN_LENGTH_OF_ONE_SEGMENT = 15, 25
_MIN_SPECIFIC_LENGTH = 8  # outside `_EXAM_WORDING`
_MIN_COUNTED_SEGMENT_LENGTH = 2
_STOCK_ITEM_COUNT, _MAX_STOCK_LENGTH = 5, 80

_LABEL = r"(?:[A-Ea-e1-5ㄱ-ㅁ]|[가나다라마])"
_OPTION_MARK = rf"(?:^|\s)(?:[(\[]{_LABEL}[)\]]|{_LABEL}\)|[A-Ea-e1-5ㄱ-ㅁ]\.\s|[가나다라마]\.\s)|[①-⑩㉠-㉤㉮-㉲ⓐ-ⓔ]"
_HEADING = r"###\s*[^\s:]{1,6}\s*:"
_ANSWER_KEY = r"(?:^|\s)(?:정답|답|Answer)\s*[:：]\s*\(?[A-Ea-e1-5①-⑤]?\)?번?\s*$"
_EXAM_WORDING = (
    "다음|아래|보기|윗글|글을|글의|읽고|물음에|질문에|답하시오|밑줄친|부분의?|빈칸에|괄호안에|들어갈|말로|내용으로|내용과|"
    "에대한|에관한|설명으로|설명중|의미로|것으로|가장|옳은|옳지않은|적절한|적절하지않은|알맞은|알맞지않은|올바른|틀린|맞는|"
    "일치하는|일치하지않는|해당하는|해당하지않는|아닌|것은|것을|것만을|모두|고른|고르시오|고르면|무엇인가요?|무엇입니까|"
    "단어의?|문장의?|어휘의?|표현[의이]?|쓰임이|표기가|주제로|제목으로|중심|문맥상|바르게|거리가먼|몇개인가|\\d개|"
    "다툼이있는경우|판례에의함|중에서|중"
)


class SegmentedItems(NamedTuple):
    """Evaluation items as normalized segments, which a document may contain in any order."""

    codes: Codes
    segment_bounds: NDArray[np.int64]
    """One `(start, end)` in `codes` per segment."""
    item_offsets: NDArray[np.int64]
    """Item `i` has the segments from `item_offsets[i]` to `item_offsets[i + 1]`; none if it is too short or generic."""
    lengths: NDArray[np.int64]
    required_lengths: NDArray[np.int64]
    """The characters of each item that make a match."""


def segment_items(items: pl.DataFrame) -> SegmentedItems:
    """Split each item at its line breaks and option marks, and leave out the stock segments of its evaluation set.

    Args:
        items: One row per item, with the columns `evaluation_set` and `text`.
    """
    pieces = pl.col("text").str.replace_all(f"{_HEADING}|{_ANSWER_KEY}|{_OPTION_MARK}", "\n").str.split("\n")
    segments = items.select(pl.col("evaluation_set").rank("dense"), pieces).with_row_index("item").explode("text")
    codes, offsets = normalize_texts(segments["text"].rechunk().to_arrow())
    buffers = [None, pa.py_buffer(2 * offsets), pa.py_buffer(codes)]
    keys = pl.Series(pa.Array.from_buffers(pa.large_binary(), len(segments), buffers)).hash().to_numpy()
    item_of, lengths = segments["item"].to_numpy(), np.diff(offsets)
    first_segments = np.searchsorted(item_of, np.arange(len(items)))

    def sum_by_item(values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, first_segments)

    # Copies of one item count once, or a set that is listed several times would consist of stock segments.
    keys = keys + segments["evaluation_set"].to_numpy()
    is_first = pl.Series(keys * np.uint64(3) + sum_by_item(keys)[item_of]).is_first_distinct()
    key_counts = pl.DataFrame({"key": keys, "is_first": is_first}).select(pl.sum("is_first").over("key")).to_series()
    is_stock = (lengths <= _MAX_STOCK_LENGTH) & (key_counts.to_numpy() >= _STOCK_ITEM_COUNT)

    # Only a short item can consist of exam wording, so the others skip the search for it.
    is_short = (sum_by_item(lengths * ~is_stock) <= _MAX_STOCK_LENGTH)[item_of]
    compact = segments["text"].filter(is_short).str.replace_all(" ", "", literal=True)
    specific_lengths = lengths.copy()
    specific_lengths[is_short] -= (
        compact.str.len_chars() - compact.str.replace_all(_EXAM_WORDING, "").str.len_chars()
    ).to_numpy()

    def is_identifiable(is_included: NDArray[np.bool_]) -> NDArray[np.bool_]:
        is_counted = is_included & (lengths >= _MIN_COUNTED_SEGMENT_LENGTH)
        min_lengths = np.where(sum_by_item(is_counted) > 1, _MIN_LENGTH, _MIN_LENGTH_OF_ONE_SEGMENT)
        is_specific = sum_by_item(specific_lengths * is_counted) >= _MIN_SPECIFIC_LENGTH
        has_ngram = sum_by_item(is_counted & (lengths >= SHORT_NGRAM_LENGTH)) > 0
        return np.asarray((sum_by_item(lengths * is_counted) >= min_lengths) & is_specific & has_ngram)

    # An item that is identifiable only with its stock segments has to be present whole.
    needs_stock = ~is_identifiable(~is_stock)
    is_searched = (lengths > 0) & np.where(needs_stock[item_of], is_identifiable(lengths > 0)[item_of], ~is_stock)
    item_lengths = sum_by_item(lengths * is_searched)
    required_lengths = np.maximum(np.ceil(MIN_OVERLAP * item_lengths), np.minimum(item_lengths, MIN_MATCHED_LENGTH))
    return SegmentedItems(
        codes,
        np.stack([offsets[:-1][is_searched], offsets[1:][is_searched]], axis=1),
        np.concatenate([[0], np.cumsum(sum_by_item(is_searched))]),
        item_lengths,
        np.where(needs_stock, item_lengths, required_lengths).astype(np.int64),
    )
