"""Near-duplicate removal: MinHash over MeCab morphemes, matched through LSH bands."""
