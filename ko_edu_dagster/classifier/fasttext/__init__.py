"""The `fasttext` classifier kind."""
