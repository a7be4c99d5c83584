"""Hugging Face Hub data sets as a source."""
