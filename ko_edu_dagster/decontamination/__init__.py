"""Finding the items of evaluation sets in a corpus."""
