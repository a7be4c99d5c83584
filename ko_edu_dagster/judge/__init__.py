"""Scoring documents with a language model against a rubric."""
