"""Mixing, shuffling and tokenizing a corpus into shards that a trainer reads."""
