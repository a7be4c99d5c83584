"""Inputs for export tests, and a reader for the shards."""

import random

import polars as pl

from tests.decontamination.items import make_text


def write_source(path, document_count, max_length=60, **columns):
    """Write documents with the ids `STEM-0`, `STEM-1`, ..., random lengths and random scores."""
    rng = random.Random(path.stem)
    ids = [f"{path.stem}-{number}" for number in range(document_count)]
    texts = [make_text(id_, rng.randint(1, max_length)) for id_ in ids]
    frame = pl.DataFrame({"id": ids, "text": texts, "score": [rng.randint(0, 16) / 4 for _ in ids], **columns})
    frame.write_parquet(path)
    return frame


def read_shards(directory):
    """Return the documents of a Parquet export, or the id tables of a binary one, in order."""
    return pl.concat(pl.read_parquet(path, glob=False) for path in sorted(directory.glob("shard-*.parquet")))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}
