"""The `ngram` classifier kind."""
