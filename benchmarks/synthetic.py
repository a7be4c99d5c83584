"""Generate any number of Korean documents, with the original set's lengths and a vocabulary that keeps growing."""

import numpy as np
import polars as pl

from ko_edu_dagster.sources.reading import read_inputs
from ko_edu_dagster.writers.tables import open_table_writer

# The original card's share of documents under each length in tokens; Gemma reads about 1.75 Korean characters a token.
TOKENS = [40, 512, 1024, 2048, 4096, 8192, 32768]
SHARE_BELOW = [0, 0.427, 0.700, 0.898, 0.973, 0.993, 1]
CHARS_PER_TOKEN = 1.75
NEW_WORD_SHARE = 0.4
"""The share of sentences that get a new word. About 3% of all words are then absent from the corpus."""
COPY_SHARE = 0.06
BATCH_ROWS = 2000


class TextGenerator:
    """Concatenates runs of sentences from a real corpus."""

    def __init__(self, corpus, seed=0):
        texts = pl.concat([pl.Series(batch.documents["text"]) for batch in read_inputs([corpus])])
        sentences = texts.str.extract_all(r"[^.\n]{10,300}[.\n]?").explode().drop_nulls().str.strip_chars(" ")
        self.sentences = sentences.rechunk()
        self.words = sentences.gather_every(4).str.extract_all("[가-힣]{3,}").explode().drop_nulls().unique().sort()
        self.mean_sentence_chars = sentences.str.len_chars().mean() + 3
        self.rng = np.random.default_rng(seed)

    def _sample_values(self, values, count):
        return values.gather(self.rng.integers(len(values), size=count))

    def generate_texts(self, count):
        rng = self.rng
        tokens = np.exp(np.interp(rng.random(count), SHARE_BELOW, np.log(TOKENS)))
        lengths = np.maximum(np.rint(tokens * CHARS_PER_TOKEN / self.mean_sentence_chars), 1).astype(np.int64)
        total = int(lengths.sum())
        starts = rng.integers(len(self.sentences) - 3, size=total // 3 + 1)
        prefixes, suffixes = self._sample_values(self.words, total), self._sample_values(self.words, total)
        frame = pl.DataFrame(
            {
                "document": np.repeat(np.arange(count), lengths),
                "sentence": self.sentences.gather((starts[:, None] + np.arange(3)).ravel()[:total]),
                "word": prefixes.str.head(2) + suffixes.str.tail(2) + " ",
                "new": rng.random(total) < NEW_WORD_SHARE,
            }
        )
        piece = pl.when("new").then(pl.col("word") + pl.col("sentence")).otherwise("sentence")
        texts = frame.group_by("document", maintain_order=True).agg(text=piece.str.join(" "))["text"]
        copies = pl.Series(rng.random(count) < COPY_SHARE)
        return (self._sample_values(texts, count) + " 출처를 밝힙니다.").zip_with(copies, texts)

    def write(self, path, count):
        """Write `count` documents to `path`, and return the size of their text in bytes."""
        size = 0
        with open_table_writer(path) as write:
            for start in range(0, count, BATCH_ROWS):
                texts = self.generate_texts(min(BATCH_ROWS, count - start))
                size += texts.str.len_bytes().sum()
                write(
                    pl.DataFrame({"id": pl.int_range(start, start + len(texts), eager=True), "text": texts}).to_arrow()
                )
        return size
