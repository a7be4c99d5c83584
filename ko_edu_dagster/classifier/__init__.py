"""Distilling labels into a fast classifier, and scoring and filtering corpora with it."""
